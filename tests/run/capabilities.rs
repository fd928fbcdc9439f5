//! What the library gives beside the heap: the peak, CPU profiles, tracking and holders.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn steps() -> String {
    build("steps.c", &["-pthread", "-ldl"])
}

fn json(running: &Running, path: &str) -> Value {
    serde_json::from_str(&running.get(path)).unwrap()
}

#[test]
fn a_spike_between_two_looks_is_the_peak_and_can_be_the_profile_at_exit() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("peak.folded");
    let mut running =
        Running::start(&mut run_with(&["-o", file.to_str().unwrap(), "--at", "peak"], &[steps()]));
    running.step("p");
    assert_eq!(
        [running.folded(), running.get("/flamegraph?format=folded&at=peak")].map(|it| mib_of(&it, "spike")),
        [0.0, 256.0]
    );
    running.finish();
    assert_eq!(mib_of(&fs::read_to_string(file).unwrap(), "spike"), 256.0);
}

#[test]
fn a_thread_that_never_allocates_is_in_the_cpu_profile_and_its_timer_goes() {
    let mut running = Running::start(&mut run(&[steps()]));
    running.step("s");
    let folded = running.get("/flamegraph/cpu?seconds=2&format=folded");
    assert!(mib_of(&folded, "spin") > 0.7 * mib_where(&folded, |_| true), "{folded}");
    let timers = || fs::read_to_string(format!("/proc/{}/timers", running.child.id())).unwrap_or_default();
    wait_for("the timer's end", || timers().is_empty().then_some(()));
}

#[test]
fn tracking_is_exact_from_its_first_block() {
    let mut running = Running::start(&mut run(&[steps()]));
    running.step("o");
    assert_eq!(running.request("POST", "/tracking/start?min_alloc_size=4000&backtrace_every=1MiB").0, 200);
    running.step("oco");
    assert_eq!(running.request("POST", "/tracking/stop").0, 200);
    running.step("o");
    let tracked = json(&running, "/tracking?format=json&focus=take_orders");
    assert!(
        tracked["sites"][0]["objects"] == 2000 && tracked["sites"][0]["bytes"] == 2000 * 4008,
        "{tracked:#}"
    );
    assert!(tracked["reports"].to_string().contains("take_orders"), "{tracked:#}");
}

#[test]
fn the_static_that_holds_a_list_is_named_on_either_allocator() {
    for allocator in ["jemalloc", "keep"] {
        let mut running = Running::start(&mut run_with(&["--allocator", allocator], &[steps()]));
        running.step("O");
        let holder = &json(&running, "/holders?format=json")["holders"][0];
        assert!(holder["path"][0]["name"].to_string().contains("open_orders"), "{holder:#}");
        assert!(holder["function"] == "take_orders" && holder["reachable"] == true, "{holder:#}");
        assert!((60.0..66.0).contains(&(holder["bytes"].as_f64().unwrap() / MIB)), "{holder:#}");
    }
}
