//! The public items and the features. Most of this is checked by the compiler.

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::hint::black_box;
use std::net::{SocketAddr, TcpListener};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use heaplens::{Config, Error, ErrorKind, FlamegraphOptions, Server, Service, Snapshot, SpanLayer};
use http_body_util::{BodyExt, Empty, Full};
use hyper::{Request, Response};
use tower_service::Service as _;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::support::http::{Client, TEXT};
use crate::support::pprof::Profile;
use crate::support::{MIB, assert_contains};

type Options = FlamegraphOptions;

#[test]
fn signatures() {
    let _: fn(SocketAddr) -> Result<Server, Error> = heaplens::serve;
    let _: fn((&'static str, u16)) -> Result<Server, Error> = heaplens::serve;
    let _: fn() -> Result<Snapshot, Error> = heaplens::snapshot;

    let _: fn() -> Config = Config::new;
    let _: fn(Config, &'static str) -> Config = Config::token;
    let _: fn(Config, Box<str>) -> Config = Config::token;
    let _: fn(Config, Duration) -> Config = Config::snapshot_interval;
    let _: fn(Config, PathBuf) -> Config = Config::dump_dir;
    let _: fn(Config, &'static Path) -> Config = Config::dump_dir;
    let _: fn(Config, u64) -> Config = Config::memory_limit;
    let _: fn(Config, String) -> Result<Server, Error> = Config::serve;
    let _: fn(Config) -> Service = Config::service;

    let _: fn(&Server) -> SocketAddr = Server::local_addr;
    let _: fn(&Server) = Server::shutdown;

    let _: fn(&Snapshot, &Options) -> Result<String, Error> = Snapshot::svg;
    let _: [fn(&Snapshot) -> Vec<u8>; 2] = [Snapshot::pprof, Snapshot::folded];

    let _: fn() -> Options = Options::new;
    let _: [fn(Options, String) -> Options; 5] =
        [Options::metric, Options::focus, Options::ignore, Options::group_by, Options::title];
    let _: [fn(Options, bool) -> Options; 2] = [Options::all_frames, Options::reverse];

    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _ = [
        ErrorKind::InvalidOption,
        ErrorKind::InvalidData,
        ErrorKind::Unavailable,
        ErrorKind::Busy,
        ErrorKind::Io,
    ];

    let _: fn() -> SpanLayer = SpanLayer::new;
    let SpanLayer = SpanLayer;
}

#[test]
fn traits() {
    macro_rules! assert_impl {
        ($type:ty: $($bounds:tt)+) => {{
            fn check<T: Debug + Send + Sync + Unpin + 'static + $($bounds)+>() {}
            check::<$type>();
        }};
    }
    assert_impl!(Config: Clone + Default + UnwindSafe + RefUnwindSafe);
    assert_impl!(Error: Clone + Display + std::error::Error + UnwindSafe + RefUnwindSafe);
    assert_impl!(ErrorKind: Copy + Eq + UnwindSafe + RefUnwindSafe);
    assert_impl!(Options: Clone + Default + UnwindSafe + RefUnwindSafe);
    assert_impl!(Server: UnwindSafe + RefUnwindSafe);
    assert_impl!(Service: Clone);
    assert_impl!(Snapshot: Clone + UnwindSafe + RefUnwindSafe);
    assert_impl!(SpanLayer: Copy + Default + UnwindSafe + RefUnwindSafe);

    // These are generic so that a narrower impl does not compile.
    fn layer_on<S: tracing::Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
        SpanLayer
    }
    type Answer = Response<Full<Bytes>>;
    type Pending = Pin<Box<dyn Future<Output = Result<Answer, Infallible>> + Send>>;
    fn service_for<B: hyper::body::Body + Send + 'static>(
        service: Service,
    ) -> impl tower_service::Service<Request<B>, Response = Answer, Error = Infallible, Future = Pending>
    {
        service
    }
    let _ = (layer_on::<tracing_subscriber::Registry>, service_for::<String>);
}

#[test]
fn features() {
    let manifest = include_str!("../../Cargo.toml");
    let table = manifest.split("\n[features]\n").nth(1).unwrap().split("\n[").next().unwrap();
    let feature = |name: &str| {
        let start = table.lines().position(|line| line.starts_with(&format!("{name} = [")));
        let rest: String = table.lines().skip(start.unwrap_or_else(|| panic!("no feature {name}"))).collect();
        rest.split(']').next().unwrap().to_owned()
    };
    assert_contains(&feature("default"), "\"cli\"");
    assert_contains(&feature("default"), "\"jemalloc_pprof\"");
    assert_contains(&feature("cli"), "\"tracing\"");
    for name in ["jemalloc_pprof", "tracing", "unprefixed"] {
        feature(name);
    }
}

#[inline(never)]
fn hold_block() -> Vec<u8> {
    black_box(Vec::with_capacity(32 * MIB as usize))
}

#[test]
fn a_snapshot_takes_every_option() {
    let _block = hold_block();
    let snapshot = heaplens::snapshot().unwrap();
    assert_contains(&String::from_utf8(snapshot.folded()).unwrap(), "hold_block");
    assert!(Profile::parse(&snapshot.pprof()).strings.iter().any(|name| name.contains("hold_block")));

    let focused = || Options::new().focus("hold_block");
    let svg = |options: Options| snapshot.svg(&options).unwrap();
    let plain = svg(focused());
    assert!(plain.starts_with("<svg") && plain.contains("hold_block"));
    assert_contains(&svg(focused().title("Held")), "Held");
    assert!(!svg(Options::new().ignore("hold_bloc.")).contains("hold_block"));
    for options in [
        focused().metric("inuse_objects"),
        focused().metric("alloc_space"),
        focused().metric("alloc_objects"),
        focused().group_by("thread"),
        focused().group_by("span"),
        focused().all_frames(true),
        focused().reverse(true),
    ] {
        assert!(svg(options.clone()) != plain, "{options:?} changes nothing");
    }
    for options in [Options::new().metric("none"), Options::new().focus("("), Options::new().group_by("none")]
    {
        assert_eq!(snapshot.svg(&options).unwrap_err().kind(), ErrorKind::InvalidOption);
    }
}

#[test]
fn a_server_runs_until_it_is_shut_down() {
    let server = heaplens::serve("127.0.0.1:0").unwrap();
    let address = server.local_addr();
    assert_eq!(Client(address.to_string()).get("/healthz").text(TEXT), "ok\n");
    assert_eq!(heaplens::serve(address).unwrap_err().kind(), ErrorKind::Io);
    server.shutdown();

    let dropped = heaplens::serve("127.0.0.1:0").unwrap().local_addr();
    assert_eq!(Client(dropped.to_string()).get("/healthz").status, 200);
    assert!(TcpListener::bind(dropped).is_err());

    assert_eq!(heaplens::serve("no port").unwrap_err().kind(), ErrorKind::InvalidOption);
    assert_eq!(Config::new().token("").serve("127.0.0.1:0").unwrap_err().kind(), ErrorKind::InvalidOption);
}

#[tokio::test]
async fn the_service_answers_under_any_prefix() {
    let request = |path: &str| Request::get(path).body(Empty::<Bytes>::new()).unwrap();
    let mut service = Config::new().token("word").service();
    let health = service.call(request("/debug/heap/healthz")).await.unwrap();
    assert_eq!(health.into_body().collect().await.unwrap().to_bytes(), "ok\n");
    assert_eq!(service.call(request("/debug/heap/status")).await.unwrap().status(), 401);
    let _: axum::Router = axum::Router::new().nest_service("/debug/heap", service);

    let mut misconfigured = Config::new().token("").service();
    assert_eq!(misconfigured.call(request("/status")).await.unwrap().status(), 500);
}
