//! Memory is credited to the route that allocated it, though no frame names the route.

use std::convert::Infallible;
use std::future::{Ready, ready};

use axum::extract::{MatchedPath, Request};
use axum::middleware::{self, Next};
use axum::routing::post as on_post;
use heaplens::SpanLayer;
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tracing::field::Empty;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::common::{folded_total, get, in_own_process, post, request};
use crate::{folded, server};

const MIB: usize = 1 << 20;

/// In whole mebibytes: the large blocks that are live under each of these paths of spans.
fn tracked<const N: usize>(paths: [&str; N]) -> [usize; N] {
    let stacks = get(server(), "/tracking?format=folded&group_by=span").text();
    println!("{stacks}");
    paths.map(|path| {
        folded_total(&stacks, &format!("[span {}];", path.replace(" > ", "];[span "))) as usize / MIB
    })
}

fn start_tracking_routes() -> (Runtime, TcpListener) {
    registry().with(SpanLayer::new().with_fields(["route"])).init();
    post(server(), "/tracking/start?min_alloc_size=1MiB").ok();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    (runtime, listener)
}

#[test]
fn what_an_axum_extractor_allocates_has_its_route() {
    async fn name_the_route(route: MatchedPath, request: Request, next: Next) -> axum::response::Response {
        next.run(request).instrument(info_span!("request", route = route.as_str())).await
    }
    async fn keep(body: String) {
        std::mem::forget(body);
    }
    in_own_process(&[], || {
        let (runtime, listener) = start_tracking_routes();
        let address = listener.local_addr().unwrap();
        let app = axum::Router::new().route("/notes/{id}", on_post(keep)).route("/login", on_post(keep));
        runtime
            .spawn(axum::serve(listener, app.route_layer(middleware::from_fn(name_the_route))).into_future());
        for path in ["/notes/1", "/login", "/notes/2", "/notes/3"] {
            request(address, "POST", path, &[], &[b'n'; MIB]).ok();
        }
        assert_eq!(tracked(["request > route=/notes/{id}", "request > route=/login"]), [3, 1]);
    });
}

#[derive(Message)]
struct Note {
    #[prost(bytes, tag = "1")]
    text: Vec<u8>,
}

/// What tonic's generator writes for a service, with one handler for every method.
#[derive(Clone)]
struct Notes;

impl tonic::server::UnaryService<Note> for Notes {
    type Response = ();
    type Future = Ready<tonic::Result<tonic::Response<()>>>;

    fn call(&mut self, request: tonic::Request<Note>) -> Self::Future {
        std::mem::forget(request.into_inner());
        ready(Ok(tonic::Response::new(())))
    }
}

#[test]
fn what_tonic_decodes_has_its_method() {
    in_own_process(&[], || {
        let (runtime, listener) = start_tracking_routes();
        let address = listener.local_addr().unwrap();
        let service = tower::service_fn(|request: Request<tonic::body::Body>| async {
            let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
            Ok::<_, Infallible>(grpc.unary(Notes, request).await)
        });
        let server = tonic::transport::Server::builder()
            .trace_fn(|request| info_span!("rpc", route = request.uri().path()));
        runtime.spawn(
            server.serve_with_incoming(service, tonic::transport::server::TcpIncoming::from(listener)),
        );

        runtime.block_on(async {
            let (client, connection) =
                h2::client::handshake(TcpStream::connect(address).await.unwrap()).await.unwrap();
            tokio::spawn(connection);
            let note = Note { text: vec![b'n'; MIB] }.encode_to_vec();
            let frame = bytes::Bytes::from([&[0][..], &(note.len() as u32).to_be_bytes(), &note].concat());
            for method in ["Add", "Replace", "Add"] {
                let head = axum::http::Request::post(format!("http://{address}/shop.Notes/{method}"));
                let head = head.header("content-type", "application/grpc").body(()).unwrap();
                let (answer, mut body) =
                    client.clone().ready().await.unwrap().send_request(head, false).unwrap();
                body.send_data(frame.clone(), true).unwrap();
                let mut answer = answer.await.unwrap().into_body();
                while answer.data().await.is_some() {}
                assert_eq!(answer.trailers().await.unwrap().unwrap()["grpc-status"], "0");
            }
        });
        assert_eq!(tracked(["rpc > route=/shop.Notes/Add", "rpc > route=/shop.Notes/Replace"]), [2, 1]);
    });
}

/// So large that it is always sampled.
#[inline(never)]
fn leak_a_block() {
    std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(16 * MIB)));
}

#[test]
fn only_listed_fields_are_shown_and_only_so_many_values_of_each() {
    in_own_process(&[], || {
        registry().with(SpanLayer::new().with_fields(["route", "tenant"]).max_values(2)).init();
        for tenant in [1, 2, 3, 4, 1] {
            let request = info_span!("request", tenant = Empty, user = "secret", route = %"/cart");
            let _entered = request.enter();
            leak_a_block();
            request.record("tenant", tenant);
            leak_a_block();
            info_span!("query").in_scope(leak_a_block);
        }
        leak_a_block();

        let stacks = folded("group_by=span&focus=leak_a_block");
        let blocks = |spans: &str| folded_total(&stacks, spans) as usize / (16 * MIB);
        let spans = [
            "[span request];[span route=/cart];",
            "[span route=/cart];[span tenant=1];",
            "[span tenant=1];[span query];",
            "[span tenant=2];",
            "[span tenant=[other]];",
            "[no span];",
        ];
        assert_eq!(spans.map(blocks), [15, 4, 2, 2, 4, 1], "{stacks}");
        assert!(!stacks.contains("secret"));
        assert_eq!(folded_total(&folded("focus=tenant%3D2"), "leak_a_block") as usize, 32 * MIB);
    });
}
