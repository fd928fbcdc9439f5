//! The tower service in an application's router.

use std::net::SocketAddr;

use axum::Router;
use heaplens::Config;

use crate::common::{get, in_own_process, request, wait_for};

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
        get(address, &format!("{prefix}/holders?at=peak")).assert_refusal(400, "only the present");
        let asked = format!("{:#x}", application as *const () as usize);
        let named = request(address, "POST", &format!("{prefix}/pprof/symbol"), &[], asked.as_bytes());
        assert!(named.text().contains("mounted::application"));
        assert_eq!(get(address, &format!("{prefix}/nothing")).status, 404);
    }
    get(address, "/debug/heap").ok();
}

#[test]
fn a_browser_gets_the_page_at_a_mount_that_is_spelled_like_a_route() {
    let address = application(Router::new().fallback_service(Config::new().service()));
    let browse = |path: &str| request(address, "GET", path, &["Accept: text/html,*/*;q=0.8"], b"").text();
    assert!(browse("/debug/memory/").contains("<html"));
    assert!(browse("/debug/memory/?holders=false").contains("<html"));
    assert!(browse("/debug/memory/status").starts_with('{'));
    assert!(get(address, "/debug/status/").text().starts_with('{'));
}

#[test]
#[cfg(feature = "cli")]
fn every_command_finds_a_mount_that_is_spelled_like_a_route() {
    in_own_process(&[], || {
        let mounts = ["/debug/memory", "/status", "/a/flamegraph", "/b/tracking", "/c/debug/pprof/heap"];
        let service = Config::new().service();
        // The application answers every other path, and not with an error.
        let router = Router::new().fallback(|| async { r#"{"ok": true}"# });
        let address = application(
            mounts.iter().fold(router, |router, mount| router.nest_service(mount, service.clone())),
        );
        let _held = crate::blocks(1, 64 << 20);
        let heaplens = |command: &str, path: &str| {
            let mut heaplens = std::process::Command::new(env!("CARGO_BIN_EXE_heaplens"));
            heaplens.args(command.split(' ')).arg(format!("http://{address}{path}")).output().unwrap()
        };
        for path in mounts.into_iter().chain(["/debug/memory/", "/debug/memory/leaks", "/status/memory"]) {
            for (command, expected) in [
                ("top", "support::blocks"),
                ("leaks -o -", "support::blocks"),
                ("doctor", "service: heaplens"),
                ("track --for 0", "still live"),
            ] {
                let output = heaplens(command, path);
                assert!(
                    String::from_utf8_lossy(&output.stdout).contains(expected),
                    "{command} {path}: {output:?}"
                );
            }
        }
        // A route's own refusal is not taken for a sign of a mount.
        let refused = heaplens("top", "/debug/memory/flamegraph?since=never");
        assert!(String::from_utf8_lossy(&refused.stderr).contains("HTTP 400"), "{refused:?}");
    });
}

#[test]
fn a_client_that_hangs_up_ends_its_profile() {
    in_own_process(&[], || {
        let address = application(Router::new().fallback_service(Config::new().service()));
        let mut client = std::net::TcpStream::connect(address).unwrap();
        std::io::Write::write_all(&mut client, b"GET /flamegraph/cpu?seconds=300 HTTP/1.1\r\n\r\n").unwrap();
        let has = |count: usize| (get(address, "/status").json()["cpu_profiles"] == count).then_some(());
        wait_for("the start", || has(1));
        drop(client);
        wait_for("the end", || has(0));
    });
}

#[test]
fn a_token_that_cannot_be_used_closes_every_route() {
    let address = application(Router::new().fallback_service(Config::new().token("").service()));
    get(address, "/hprof").assert_refusal(500, "token must be");
}
