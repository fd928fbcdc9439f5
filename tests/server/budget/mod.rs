//! Near a memory limit, what does not fit is made smaller or refused, and the host lives.
#![allow(clippy::redundant_closure, reason = "`own_process` finds a test by the name of its closure")]

mod clients;
mod container;
mod host;
mod rewriters;
mod scans;

use self::host::Host;
use crate::common::{folded_total, gauge, get, own_process, wait_for_snapshots};

const MIB: u64 = 1 << 20;
/// The MiB of address space that everything needs more where jemalloc's pages are 64 KiB.
const SLABS: u64 = if cfg!(target_arch = "x86_64") { 0 } else { 20 };

#[test]
fn with_any_address_space_to_spare_every_route_leaves_the_host_alive() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    let dir = tempfile::tempdir().unwrap();
    // A snapshot that began before the limit was set could not know of it.
    child.env("HEAPLENS_DUMP_DIR", dir.path()).env("HEAPLENS_SNAPSHOT_INTERVAL", "off");
    let limits = [0, 4, 8, 16 + SLABS, 24 + SLABS, 40 + SLABS].map(|spare| ("spare_as", "RLIMIT_AS", spare));
    for (command, limit, spare) in limits.into_iter().chain([("spare_data", "RLIMIT_DATA", 4)]) {
        println!("{spare} MiB under {limit}");
        let mut host = Host::start(&mut child, 5_000);
        host.serve();
        host.ask(command, spare * MIB);
        match spare {
            ..=8 => get(host.address, "/flamegraph").assert_refusal(503, limit),
            _ if spare >= 24 + SLABS => {
                assert!(get(host.address, "/flamegraph").text().contains("Memory is short"))
            }
            _ => {}
        }
        ask_for_everything_in_every_way(&mut host);
    }
}

fn ask_for_everything_in_every_way(host: &mut Host) {
    clients::start_tracking(host.address);
    clients::ask_for_everything(host);
    clients::ask_all_at_once(host);
    host.ask("snapshot", 0);
    clients::switch_everything(host.address);
    host.ask("live", 0);
}

#[test]
fn so_do_a_first_snapshot_and_the_start_of_a_server_with_its_history() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    let dir = tempfile::tempdir().unwrap();
    child.env("HEAPLENS_DUMP_DIR", dir.path()).envs([Host::HISTORY]);
    for spare in [0, 2, 4, 6, 8].into_iter().chain([12, 16, 24, 40, 55].map(|spare| spare + SLABS)) {
        for command in ["snapshot", "serve"] {
            let mut host = Host::start(&mut child, 2_000);
            host.ask("spare_as", spare * MIB);
            let reply = host.ask(command, 0);
            let is_refused = reply.contains("RLIMIT_AS");
            assert!(if is_refused { spare < 55 + SLABS } else { spare > 8 }, "{spare} MiB: {reply}");
            if command == "serve" && !is_refused {
                host.address = reply.parse().unwrap();
                ask_for_everything_in_every_way(&mut host);
            }
        }
    }
}

#[test]
fn a_refusal_needs_no_memory_where_none_is_left() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    for (command, limit) in [("spare_as", "RLIMIT_AS"), ("spare_data", "RLIMIT_DATA")] {
        let mut host = Host::start(&mut child, 1);
        host.ask(command, 0);
        host.ask("exhaust", 0);
        for call in ["snapshot", "serve"] {
            let reply = host.ask(call, 0);
            assert!(reply.ends_with(&format!("is left under {limit}; raise that limit")), "{reply}");
        }
    }
}

#[test]
fn a_server_starts_wherever_glibcs_arenas_would_just_fit() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    for spare in (56 + SLABS..240).step_by(5) {
        println!("{spare} MiB");
        let mut host = Host::start(&mut child, 1);
        host.ask("spare_as", spare * MIB);
        host.serve();
        get(host.address, "/memory").ok();
        host.ask("live", 0);
    }
}

#[test]
fn a_server_leaves_the_application_its_address_space() {
    crate::common::in_own_process(&[], || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB")).unwrap();
        let bytes = (size.trim().parse::<u64>().unwrap() << 10) + 320 * MIB;
        #[allow(unsafe_code)]
        // SAFETY: the call only reads the limit.
        let outcome =
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) };
        get(crate::server(), "/memory").ok();
        assert_eq!((outcome, Vec::<u8>::new().try_reserve_exact(192 << 20)), (0, Ok(())));
    });
}

#[test]
fn past_a_limit_that_kills_nothing_routes_answer_within_the_reserve() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    let dir = tempfile::tempdir().unwrap();
    child.env("HEAPLENS_DUMP_DIR", dir.path()).env("HEAPLENS_MEMORY_LIMIT", "8MiB").envs([Host::HISTORY]);
    let mut host = Host::start(&mut child, 10_000);
    host.serve();
    let before: u64 = host.ask("reset_peak", 0).parse().unwrap();
    wait_for_snapshots(host.address, 2);
    clients::start_tracking(host.address);
    let mut refused = clients::ask_for_everything(&host);
    // A dump cannot be made smaller, nor can a list of names.
    refused.retain(|path| !["/hprof", "/pprof/heap", "200000 symbols"].contains(&path.as_str()));
    assert_eq!(refused, [""; 0]);
    let total = folded_total(&get(host.address, "/flamegraph?format=folded").text(), "");
    assert!((10_000 * 8_000..10_000 * 8_500).contains(&total), "{total}");

    clients::ask_all_at_once(&host);
    let growth = host.ask("peak", 0).parse::<u64>().unwrap().saturating_sub(before);
    println!("the peak was {growth} bytes higher");
    assert!(growth < 16 * MIB && gauge(host.address, "heaplens_history_bytes") < 2 << 20);
}

#[test]
fn addresses_that_are_named_in_batches_all_get_their_names() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    let [whole, in_batches] = ["64GiB", "8MiB"].map(|limit| {
        let mut host = Host::start(child.env("HEAPLENS_MEMORY_LIMIT", limit), 1);
        host.serve();
        let page = clients::symbols(host.address, &clients::addresses(&host, 2_000)).text();
        let offset = |line: &str| u64::from_str_radix(&line[2..18], 16).unwrap() - host.code.start;
        page.lines().map(offset).collect::<Vec<_>>()
    });
    // On AArch64, constants and unwind tables are mapped with the code.
    let least = if cfg!(target_arch = "x86_64") { 1_500 } else { 1_000 };
    assert!(whole.len() > least && whole == in_batches, "{} and {}", whole.len(), in_batches.len());
}
