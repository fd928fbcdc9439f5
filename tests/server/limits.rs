//! Clients cannot make the server grow or stall.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::common::{get, in_own_process, request, wait_for};
use crate::server;

pub fn begin(request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server()).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

fn rest(mut socket: TcpStream) -> String {
    socket.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn clients_that_stall_are_dropped() {
    let in_head = begin("GET /flamegraph HT");
    let in_body = begin("POST /pprof/symbol HTTP/1.1\r\nContent-Length: 100\r\n\r\n0x1");
    assert!(rest(in_body).starts_with("HTTP/1.1 408"));
    assert_eq!(rest(in_head), "");
}

#[test]
fn large_bodies_and_heads_are_refused() {
    let declared = begin("POST /pprof/symbol HTTP/1.1\r\nContent-Length: 5000000\r\n\r\n");
    assert!(rest(declared).contains("may be 4.0 MiB"));
    let chunk = "a".repeat(0x2001);
    let chunked =
        begin(&format!("POST /sampling/start HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2001\r\n{chunk}"));
    assert!(rest(chunked).starts_with("HTTP/1.1 413"));
    assert_eq!(
        request(server(), "GET", "/", &[&format!("Cookie: {}", "a".repeat(100_000))], b"").status,
        431
    );
}

#[test]
fn idle_connections_make_way_and_take_few_descriptors() {
    in_own_process(&[], || {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        get(server(), "/healthz").ok();
        let before = descriptors();
        let idle: Vec<TcpStream> = (0..200).map(|_| begin("")).collect();
        get(server(), "/healthz").ok();
        assert!(descriptors() - before - idle.len() <= 130);
    });
}

#[test]
fn past_the_bound_clients_are_told_to_retry() {
    in_own_process(&[], || {
        let recording = |_| begin("GET /debug/pprof/profile?seconds=300 HTTP/1.1\r\n\r\n");
        let clients: Vec<TcpStream> = (0..16).map(recording).collect();
        let await_recordings = |count: usize| {
            wait_for("recordings", || {
                (get(server(), "/status").json()["cpu_profiles"] == count).then_some(())
            });
        };
        await_recordings(16);
        let refused = get(server(), "/debug/pprof/profile?seconds=1");
        refused.assert_refusal(503, "try again");
        assert_eq!(refused.header("retry-after"), Some("2"));

        drop(clients);
        await_recordings(0);
        get(server(), "/debug/pprof/profile?seconds=0.1").ok();
    });
}
