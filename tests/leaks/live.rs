//! The verdict and `since`, from a running service.

use std::net::SocketAddr;
use std::time::Duration;

use heaplens::Config;
use serde_json::Value;

use crate::common::{
    Demo, folded_total, gauge, get, in_own_process, post, wait_for_history, wait_for_snapshots,
};
use crate::{MIB, functions, heaplens, serve, size};

/// The demo, sped up, with enough history for a verdict. Sampling is dense, because over so few seconds
/// the default's noise would now and then undo the verdict.
pub fn demo_with_history(variables: &[(&str, &str)]) -> Demo {
    let demo = Demo::start(
        &["--leak-rate", "2MiB"],
        &[variables, &[("HEAPLENS_SNAPSHOT_INTERVAL", "700ms"), ("_RJEM_MALLOC_CONF", "lg_prof_sample:15")]]
            .concat(),
    );
    wait_for_history(demo.address, 16.0);
    // A busy machine takes few, and among eight points a backlog of pages can look like a climb.
    wait_for_snapshots(demo.address, 16);
    demo
}

fn verdict(address: SocketAddr) -> Value {
    get(address, "/leaks").json()
}

#[test]
#[ignore = "needs over a minute"]
fn at_default_settings_the_demos_leak_is_the_only_suspect() {
    let demo = Demo::start(&[], &[]);
    assert_eq!(verdict(demo.address)["verdict"], "too-early");
    // In two steps, since one wait would pass its limit.
    wait_for_history(demo.address, 45.0);
    wait_for_history(demo.address, 85.0);
    let report = verdict(demo.address);
    assert_eq!(functions(&report["suspects"]), ["leak_receipt"], "{report}");
    assert!((0.5..1.6).contains(&size(&report["suspects"][0]["bytes_per_second"])), "{report}");
}

#[test]
fn a_suspect_has_its_place_rate_and_deadline_by_route_by_gauge_and_by_command() {
    let demo = demo_with_history(&[("HEAPLENS_MEMORY_LIMIT", "1Gi")]);
    let report = heaplens(&["leaks", &demo.url, "--json"]).json();
    assert_eq!(functions(&report["suspects"]), ["leak_receipt"], "{report}");
    let suspect = &report["suspects"][0];
    assert!(suspect["location"].as_str().unwrap().contains("demo/checkout.rs:"), "{suspect}");
    assert_eq!(suspect["span"], "request > checkout");
    assert!(suspect["stack"].to_string().contains("leak_receipt"), "{suspect}");
    let (rate, margin) = (size(&suspect["bytes_per_second"]), size(&suspect["margin"]));
    assert!((rate - 2.0).abs() < 2.5 * margin && margin < 2.0, "{suspect}");
    assert!((200.0..1_200.0).contains(&report["seconds_to_limit"].as_f64().unwrap()), "{report}");

    let labels = format!("function={},location={}", suspect["function"], suspect["location"]);
    let metrics = get(demo.address, "/metrics").text();
    let scraped =
        metrics.split_once(&format!("heaplens_leak_bytes_per_second{{{labels}}} ")).expect(&metrics).1;
    let scraped = scraped.lines().next().unwrap().parse::<f64>().unwrap() / MIB as f64;
    assert!((scraped - rate).abs() < rate / 2.0 && metrics.contains("{verdict=\"leak\"} 1\n"), "{metrics}");
    assert!((200..1_200).contains(&gauge(demo.address, "heaplens_seconds_to_limit")), "{metrics}");

    let text = heaplens(&["leaks", &demo.url]);
    assert!(text.code == 0 && text.stdout.contains("leak_receipt is leaking"), "{}", text.stdout);
    assert_eq!(heaplens(&["leaks", &demo.url, "--fail-on-leak"]).code, 1);
}

#[test]
#[ignore = "needs objcopy"]
fn a_suspect_without_a_line_says_how_to_get_one() {
    let dir = tempfile::tempdir().unwrap();
    let (program, mut objcopy) = (dir.path().join("no_dwarf"), std::process::Command::new("objcopy"));
    assert!(
        objcopy
            .args(["--strip-debug", env!("CARGO_BIN_EXE_heaplens")])
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let demo = Demo::of(&program, &["--leak-rate", "8MiB"], &[("HEAPLENS_SNAPSHOT_INTERVAL", "300ms")]);
    wait_for_history(demo.address, 8.0);
    let report = verdict(demo.address);
    assert!(report["notes"].to_string().contains("line-tables-only"), "{report}");
}

#[inline(never)]
fn allocate_before() -> Vec<u8> {
    vec![1; 64 * MIB]
}

#[inline(never)]
fn allocate_after() -> Vec<u8> {
    vec![1; 32 * MIB]
}

#[test]
fn since_draws_only_what_changed_and_says_how_far_back_it_reaches() {
    in_own_process(&[], || {
        let (kept, released) = (allocate_before(), allocate_before());
        let address = serve(Config::new());
        assert_eq!(verdict(address)["verdict"], "too-early");
        let added = allocate_after();
        drop(released);

        let folded = get(address, "/flamegraph?since=10m&format=folded").text();
        assert_eq!(folded_total(&folded, "allocate_after"), added.len() as i64);
        assert_eq!(folded_total(&folded, "allocate_before"), -(kept.len() as i64));
        assert!(get(address, "/flamegraph?since=10m").text().contains("not 10 min: the history begins then"));
        get(address, "/flamegraph?since=lately").assert_refusal(400, "is not a time");
    });
}

#[test]
fn a_heap_that_filled_once_passes_the_gate_but_not_before_there_is_evidence() {
    in_own_process(&[], || {
        let address = serve(Config::new());
        let gate = || heaplens(&["leaks", &address.to_string(), "--fail-on-leak"]);
        gate().assert_failure(1, "cannot be ruled out");
        let _cache = std::hint::black_box(allocate_before());

        // The two servers share one history, at the shorter interval.
        serve(Config::new().snapshot_interval(Duration::from_millis(300)));
        wait_for_snapshots(address, 20);
        assert_eq!(functions(&verdict(address)["levelled_off"]), ["allocate_before"]);
        let passed = gate();
        assert!(passed.code == 0 && passed.stdout.starts_with("No leak in "), "{}", passed.stdout);
    });
}

#[test]
fn a_site_has_its_line_even_if_nobody_asks_until_memory_is_short() {
    in_own_process(&[], || {
        let config = Config::new().snapshot_interval(Duration::from_millis(300));
        let address = serve(config.memory_limit(640 * MIB as u64));
        verdict(address);
        let mut held = Vec::new();
        (0..9).for_each(|_| held.push(allocate_before()));
        wait_for_snapshots(address, gauge(address, "heaplens_history_snapshots") + 16);
        let report = verdict(address);
        let site = report["levelled_off"].get(0).unwrap_or(&report["suspects"][0]);
        assert!(site["location"].as_str().is_some_and(|place| place.contains("leaks/live.rs:")), "{site}");
    });
}

#[test]
fn the_history_ends_when_sampling_stops_and_starts_afresh_with_it() {
    in_own_process(&[], || {
        let address = serve(Config::new().snapshot_interval(Duration::from_millis(300)));
        let observed = || verdict(address)["observed"].as_f64().unwrap();
        wait_for_history(address, 2.0);
        post(address, "/sampling/stop").ok();
        assert!(verdict(address)["notes"].to_string().contains("The history ended"));
        get(address, "/flamegraph?since=1s").assert_refusal(409, "Sampling is off");
        let before = observed();
        post(address, "/sampling/start").ok();
        assert!(observed() < before && verdict(address)["notes"].to_string().contains("Sampling began"));
    });
}

#[test]
fn without_history_the_routes_say_why_and_the_page_still_draws() {
    let demo = Demo::start(&[], &[("HEAPLENS_SNAPSHOT_INTERVAL", "off")]);
    for route in ["/leaks", "/flamegraph?since=1m"] {
        get(demo.address, route).assert_refusal(409, "HEAPLENS_SNAPSHOT_INTERVAL");
    }
    heaplens(&["leaks", &demo.url]).assert_failure(1, "HEAPLENS_SNAPSHOT_INTERVAL");
    let page = get(demo.address, "/").text();
    assert!(
        page.contains("No verdict") && page.contains(r#"id="frames""#) && page.contains(r#"id="memory""#)
    );
}
