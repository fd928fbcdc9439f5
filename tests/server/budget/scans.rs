//! Scans for holders in a container that is nearly full, of a host that writes to all its pages.

use std::collections::HashSet;

use super::host::{self, Host};
use super::{MIB, clients};
use crate::common::{Container, gauge, get, own_process, wait_for};

const MIN_REQUESTS: u64 = 100;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[derive(Default)]
struct Tally {
    requests: u64,
    refusals: u64,
    /// When each began. Two are seconds apart, since a result is given again for that long.
    scans: HashSet<u64>,
    longest_seconds: f64,
}

impl Tally {
    /// Says whether the answer came from a new scan.
    fn ask(&mut self, host: &Host, limit: u64) -> bool {
        let answer = get(host.address, "/holders?format=json");
        self.requests += 1;
        if answer.status != 200 {
            println!("refused: {}", String::from_utf8_lossy(&answer.body).trim());
            clients::check("/holders", answer);
            self.refusals += 1;
            return false;
        }
        let report = answer.json();
        assert!((limit / 4..limit).contains(&report["total"].as_u64().unwrap()), "{report:#}");
        let is_wrong = |it: &serde_json::Value| {
            it["reachable"] == false && it["function"].as_str().unwrap().contains("rewriters::")
        };
        assert!(!report["holders"].as_array().unwrap().iter().any(is_wrong), "{report:#}");
        self.longest_seconds = self.longest_seconds.max(report["scan_seconds"].as_f64().unwrap());
        self.scans.insert(report["time"].as_u64().unwrap())
    }
}

#[test]
#[ignore = "needs Docker"]
fn at_90_percent_a_host_that_keeps_rewriting_its_heap_survives_every_scan() {
    let Some(mut child) = own_process(|| host::run()) else { return };
    let (scans, limit) = (setting("HOLDER_SCANS", 2), setting("HOLDER_LIMIT_MIB", 192) * MIB);
    // With an arena for each thread, replacing the chains would by itself take the host past its limit.
    child.env("_RJEM_MALLOC_CONF", "narenas:1");
    let container = Container::with_libraries_of("budget-scans", child.get_program());
    let mut host = Host::start(&mut container.command(&child, limit, &["--network=host"]), 1);
    host.serve();
    assert_eq!(gauge(host.address, "heaplens_limit_bytes") as u64, limit);
    host.grow_to("link", limit / 2);
    host.ask("rewrite", 2);
    host.grow_to("link", limit / 10 * 9);
    let used = host.ask("reset_peak", 0);

    let mut tally = Tally::default();
    for _ in 0..scans {
        // Again each time, since what heaplens was using at the last filling may have been freed.
        host.grow_to("link", limit / 10 * 9);
        let before = host.ask("rewrites", 0);
        wait_for("a new scan", || tally.ask(&host, limit).then_some(()));
        assert_ne!(host.ask("rewrites", 0), before);
    }
    while tally.requests < MIN_REQUESTS {
        tally.ask(&host, limit);
    }
    let Tally { requests, refusals, scans, longest_seconds } = tally;
    println!("{requests} requests, {refusals} refused; {} scans of up to {longest_seconds} s", scans.len());
    let (peak, rewrites) = (host.ask("peak", 0), host.ask("rewrites", 0));
    println!("{used} of {limit} bytes rose to {peak}; {rewrites} chains were replaced");
}
