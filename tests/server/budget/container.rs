//! In a container, where the kernel kills at the limit.

use std::process::Command;

use super::host::{self, Host};
use super::{MIB, clients};
use crate::common::{Container, folded_total, gauge, get, own_process, post, wait_for, wait_for_snapshots};

/// Runs `child` with a memory limit and a dump directory.
fn start(name: &str, mut child: Command, limit: u64, stacks: u32) -> (Container, Host) {
    let container = Container::with_libraries_of(&format!("budget-{name}"), child.get_program());
    child.envs([Host::SAMPLING, Host::HISTORY, ("HEAPLENS_DUMP_DIR", "/dumps")]);
    let host = Host::start(&mut container.command(&child, limit, &["--network=host"]), stacks);
    (container, host)
}

/// Gives the requests that were refused when they came one at a time.
fn survive_every_route(host: &mut Host, limit: u64) -> Vec<String> {
    assert_eq!(gauge(host.address, "heaplens_limit_bytes") as u64, limit);
    host.fill_to(limit / 100 * 95);
    let used = host.ask("reset_peak", 0);
    let refused = clients::ask_for_everything(host);
    let alone = host.ask("peak", 0);
    host.ask("busy", 0);
    clients::start_tracking(host.address);
    clients::ask_for_everything(host);
    clients::ask_all_at_once(host);
    host.ask("snapshot", 0);
    clients::switch_everything(host.address);
    clients::start_tracking(host.address);
    host.ask("replace", 0);
    println!(
        "{used} bytes rose to {alone}, and with all at once to {}; refused: {refused:?}",
        host.ask("peak", 0)
    );
    refused
}

#[test]
#[ignore = "needs Docker"]
fn at_95_percent_of_48_mib_every_route_leaves_the_host_alive() {
    let Some(child) = own_process(|| host::run()) else { return };
    let (_container, mut host) = start("small", child, 48 * MIB, 1_000);
    host.serve();
    host.fill_to(39 * MIB);
    clients::symbols(host.address, &clients::addresses(&host, 199_000)).assert_refusal(503, "the cgroup's");
    assert!(clients::symbols(host.address, &clients::addresses(&host, 2_000)).text().lines().count() > 1_500);

    survive_every_route(&mut host, 48 * MIB);
    get(host.address, "/flamegraph").assert_refusal(503, "under the cgroup's memory limit; raise");
    assert!(get(host.address, "/").text().contains("can be spared"));
}

#[test]
#[ignore = "needs Docker"]
fn the_history_of_20_000_deep_stacks_fits_beside_440_of_512_mib() {
    let Some(child) = own_process(|| host::run()) else { return };
    let (_container, mut host) = start("idle", child, 512 * MIB, 20_000);
    let used: u64 = host.ask("reset_peak", 0).parse().unwrap();
    host.ask("fill", 440 * MIB - used);
    host.serve();
    wait_for_snapshots(host.address, 2);
    let peak: u64 = host.ask("peak", 0).parse().unwrap();
    println!("the peak was {peak} bytes");
    assert!(peak < (440 + 36) * MIB && gauge(host.address, "heaplens_history_bytes") < 6 << 20);
}

#[test]
#[ignore = "needs Docker"]
fn at_95_percent_of_512_mib_with_deep_stacks_every_route_leaves_the_host_alive() {
    let Some(child) = own_process(|| host::run()) else { return };
    let (_container, mut host) = start("large", child, 512 * MIB, 15_000);
    host.serve();
    post(host.address, "/tracking/start?min_alloc_size=1&backtrace_every=1").ok();
    host.ask("replace", 0);
    wait_for_snapshots(host.address, 2);
    assert!(folded_total(&get(host.address, "/flamegraph?format=folded").text(), "") > 15_000 * 8_000);

    // No budget allows for a host that takes all the rest while a profile is being saved.
    let is_saved = |list: String| ["-80pct-", "-90pct-"].iter().any(|mark| list.contains(mark)).then_some(());
    wait_for("a saved profile", || {
        // Again each time, since what heaplens was using at the last filling may have been freed.
        host.fill_to(512 * MIB / 100 * 81);
        is_saved(get(host.address, "/saved").text())
    });
    let refused = survive_every_route(&mut host, 512 * MIB);
    for path in [
        "/flamegraph",
        "/flamegraph?since=10m",
        "/leaks",
        "/debug/pprof/heap",
        "/tracking?format=json",
        "1000 symbols",
    ] {
        assert!(!refused.iter().any(|it| it == path), "{refused:?}");
    }
}
