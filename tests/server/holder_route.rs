//! The parameters and formats of `/holders`.

use crate::common::{get, in_own_process, post};
use crate::server;

#[test]
fn a_wrong_request_is_told_why() {
    for (query, words) in [
        ("since=10m", "since: a scan for holders sees only the present"),
        ("format=json&at=peak", "at: a scan for holders sees only the present"),
        ("format=png", "choose svg, folded, pprof or json"),
        ("format=json&focus=a(", "not a regular expression"),
        ("fokus=a", "this route takes format, metric, focus"),
    ] {
        get(server(), &format!("/holders?{query}")).assert_refusal(400, words);
    }
    for path in ["/", "/leaks"] {
        get(server(), &format!("{path}?holders=maybe")).assert_refusal(400, "neither true nor false");
    }
    post(server(), "/holders").assert_refusal(405, "takes GET");
}

#[test]
fn every_format_is_served() {
    in_own_process(&[], || {
        let _held = crate::blocks(1, 64 << 20);
        let ask = |query: &str| get(server(), &format!("/holders?{query}"));
        assert!(ask("").text().contains(">Holders of the live heap<"));
        assert!(ask("title=Mine").text().contains(">Mine<"));
        assert!(ask("format=folded").text().contains("support::blocks"));
        assert!(!ask("format=folded&ignore=support::blocks").text().contains("support::blocks"));
        assert!(ask("format=pprof").ok().body.starts_with(b"\x1f\x8b"));
        assert!(ask("format=json").json()["holders"].is_array());
    });
}
