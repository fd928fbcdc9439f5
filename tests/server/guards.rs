//! Who may ask, and what a wrong request is told.

use crate::common::{get, in_own_process, post, request};
use crate::server;

#[test]
fn the_token_guards_all_but_the_health_check() {
    let server = heaplens::Config::new().token("s3:cret").serve("127.0.0.1:0").unwrap();
    let address = server.local_addr();
    get(address, "/healthz").ok();
    for path in ["/", "/hprof", "/holders", "/status", "/metrics", "/pprof/cmdline", "/nothing/healthz"] {
        let answer = get(address, path);
        answer.assert_refusal(401, "Bearer");
        assert!(answer.header("www-authenticate").unwrap().starts_with("Basic"));
    }
    let status = |credentials: &str| {
        request(address, "GET", "/status", &[&format!("Authorization: {credentials}")], b"").status
    };
    assert_eq!(
        ["Bearer s3:cret", "bearer  s3:cret", "Basic bWU6czM6Y3JldA==", "Basic OnMzOmNyZXQ="].map(status),
        [200; 4]
    );
    assert_eq!(
        ["Bearer s3:cre", "Bearer s3:crets", "Bearer ", "Basic czM6Y3JldA==", "s3:cret"].map(status),
        [401; 5]
    );
    server.shutdown();
}

#[test]
fn state_changes_only_by_post_and_never_from_another_site() {
    in_own_process(&[], || {
        let stop = |headers: &[&str]| request(server(), "POST", "/sampling/stop", headers, b"").status;
        let own_origin = format!("Origin: http://{}", server());
        get(server(), "/sampling/stop").assert_refusal(405, "curl -X POST");
        for headers in [
            &["Origin: http://elsewhere.example"][..],
            &["Origin: null"],
            &["Origin: http://127.0.0.1:1"],
            &["Sec-Fetch-Site: cross-site", &own_origin],
            &["Sec-Fetch-Site: same-site"],
        ] {
            assert_eq!(stop(headers), 403, "{headers:?}");
        }
        assert_eq!(get(server(), "/status").json()["sampling"]["active"], true);
        let behind_a_proxy = ["Sec-Fetch-Site: same-origin", "Origin: https://proxy.example"];
        assert_eq!([stop(&[]), stop(&[&own_origin]), stop(&behind_a_proxy)], [200; 3]);
        assert_eq!(
            request(server(), "POST", "/sampling/start", &[], b"interval=64KiB").json()["interval"],
            65_536
        );
    });
}

#[test]
fn a_bad_parameter_is_named_with_its_fix_and_listed_in_the_status() {
    let long = format!("/flamegraph?title={}", "x".repeat(2000));
    for (path, words) in [
        ("/flamegraph?format=png", "choose svg, folded or pprof"),
        ("/flamegraph?metric=size", "alloc_objects, alloc_space, inuse_objects, inuse_space"),
        ("/flamegraph?focus=a(", "not a regular expression"),
        ("/flamegraph?focus=a&focus=b", "given twice"),
        ("/flamegraph?reverse=maybe", "neither true nor false"),
        ("/flamegraph?since=soon", "like 90, 30s"),
        ("/flamegraph?group_by=colour", "choose span, thread or process"),
        ("/flamegraph/cpu?seconds=301", "to 5 min"),
        ("/flamegraph/cpu?seconds=300&metric=inuse_space", "samples, cpu"),
        ("/debug/pprof/profile?frequency=1001", "1 to 1000"),
        ("/debug/pprof/heap?seconds=-1", "not a time"),
        (&long, "1024 bytes"),
        ("/flamegraph?fokus=a", "this route takes format, metric, focus"),
    ] {
        let answer = get(server(), path);
        answer.assert_refusal(400, words);
        assert!(
            answer.header("x-go-pprof").is_some()
                && answer.header("content-type").unwrap().starts_with("text/plain")
        );
    }
    post(server(), "/sampling/start?interval=1").assert_refusal(400, "1.0 KiB");
    get(server(), "/flamegrpah").assert_refusal(404, "/flamegraph");
    assert!(get(server(), "/status").json()["recent_errors"].to_string().contains("fokus"));
    get(server(), "/flamegraph?focus=&metric=&_=123&timeout=5s").ok();
}
