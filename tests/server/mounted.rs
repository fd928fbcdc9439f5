//! The tower service in an application's router.

use std::net::SocketAddr;

use axum::Router;
use heaplens::Config;

use crate::common::{eventually, get, in_own_process, request};

fn application(router: Router) -> SocketAddr {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, router).await }));
    address
}

#[test]
fn it_serves_under_a_prefix_that_is_stripped_or_not() {
    let service = Config::new().service();
    let address = application(
        Router::new().nest_service("/debug/heap", service.clone()).route_service("/raw/{*rest}", service),
    );
    for prefix in ["/debug/heap", "/raw/a"] {
        assert!(get(address, &format!("{prefix}/flamegraph?title=Mounted")).text().contains("Mounted"));
        assert!(get(address, &format!("{prefix}/debug/pprof/heap")).ok().body.starts_with(b"\x1f\x8b"));
        assert!(get(address, &format!("{prefix}/pprof/heap")).text().starts_with("heap_v2/"));
        get(address, &format!("{prefix}/")).ok();
        let asked = format!("{:#x}", application as *const () as usize);
        let named = request(address, "POST", &format!("{prefix}/pprof/symbol"), &[], asked.as_bytes());
        assert!(named.text().contains("mounted::application"));
        assert_eq!(get(address, &format!("{prefix}/nothing")).status, 404);
    }
    get(address, "/debug/heap").ok();
}

#[test]
fn a_client_that_hangs_up_ends_its_profile() {
    in_own_process(&[], || {
        let address = application(Router::new().fallback_service(Config::new().service()));
        let mut client = std::net::TcpStream::connect(address).unwrap();
        std::io::Write::write_all(&mut client, b"GET /flamegraph/cpu?seconds=300 HTTP/1.1\r\n\r\n").unwrap();
        let has = |count: usize| (get(address, "/status").json()["cpu_profiles"] == count).then_some(());
        eventually("the start", || has(1));
        drop(client);
        eventually("the end", || has(0));
    });
}

#[test]
fn a_token_that_cannot_be_used_closes_every_route() {
    let address = application(Router::new().fallback_service(Config::new().token("").service()));
    get(address, "/hprof").assert_refusal(500, "token must be");
}
