//! The heap at its peak and at earlier times: by route, by command and on the page.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use heaplens::Config;

use crate::common::{folded_total, gauge, get, in_own_process, post, wait_for_snapshots};
use crate::{MIB, heaplens, serve};

/// Blocks this large are all sampled. They are never touched, so they take no memory.
fn large_blocks(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| black_box(Vec::with_capacity(32 * MIB))).collect()
}

#[inline(never)]
fn export_everything() -> Vec<Vec<u8>> {
    large_blocks(16)
}

#[inline(never)]
fn fill_cache() -> Vec<Vec<u8>> {
    large_blocks(2)
}

#[inline(never)]
fn load_late() -> Vec<Vec<u8>> {
    large_blocks(1)
}

/// In whole blocks, since a sample of the list that holds them may come on top.
fn blocks_at(address: SocketAddr, at: &str) -> [i64; 3] {
    let folded = get(address, &format!("/flamegraph?format=folded&at={at}")).text();
    ["export_everything", "fill_cache", "load_late"].map(|name| folded_total(&folded, name) >> 25)
}

/// Has this process spike, and saves its page as spike.html and its peak as spike.svg.
pub fn save_a_spike(dir: &Path) {
    let _cache = [fill_cache(), fill_cache()];
    drop(export_everything());
    let address = serve(Config::new().snapshot_interval(Duration::from_millis(300)));
    wait_for_snapshots(address, 3);
    for (command, name) in [(&["leaks"][..], "spike.html"), (&["flame", "--at", "peak"], "spike.svg")] {
        let (url, file) = (address.to_string(), dir.join(name));
        let written =
            heaplens(&[command, &[&url, "--skip", "large_blocks", "-o", file.to_str().unwrap()]].concat());
        assert_eq!(written.code, 0, "{}", written.stderr);
    }
}

#[test]
fn a_spike_that_no_snapshot_saw_is_named_dated_and_on_the_page() {
    in_own_process(&[], || {
        let _cache = fill_cache();
        drop(export_everything());
        let _late = load_late();
        let address = serve(Config::new().snapshot_interval(Duration::from_millis(300)));
        wait_for_snapshots(address, 2);

        assert_eq!(blocks_at(address, "peak"), [16, 2, 0]);
        let folded = get(address, "/flamegraph?at=peak&format=folded").text();
        assert_eq!(folded_total(&folded, ""), gauge(address, "heaplens_peak_bytes") as i64);
        let svg = get(address, "/flamegraph?at=peak&group_by=thread").text();
        for words in ["The heap at its highest", "The heap peaked at 57", "s ago (20", "[thread "] {
            assert!(svg.contains(words), "{words}");
        }

        let url = address.to_string();
        let top = heaplens(&["top", &url, "--at", "peak", "--skip", "large_blocks", "--json"]).json();
        assert!(top["sites"][0]["function"].as_str().unwrap().ends_with("export_everything"), "{top}");
        assert!(top["notes"][0].as_str().unwrap().starts_with("The heap peaked at"), "{top}");
        assert!(heaplens(&["flame", &url, "--at", "peak"]).stdout.contains("The heap at its highest"));
        let converted = heaplens(&["convert", &format!("{url}/hprof"), "--at", "peak", "--to", "folded"]);
        assert_eq!(folded_total(&converted.stdout, "export_everything") >> 25, 16);

        let saved = heaplens(&["leaks", &url, "--skip", "large_blocks", "-o", "-"]).stdout;
        for page in [get(address, "/?skip=large_blocks").text(), saved] {
            let words = page.split_once(r#"<p id="peak""#).unwrap().1.split_once("</p>").unwrap().0;
            assert!(words.contains("No snapshot saw it") && words.contains("export_everything"), "{words}");
        }
    });
}

#[test]
fn an_earlier_heap_comes_from_the_history_and_says_how_old_it_is() {
    in_own_process(&[], || {
        let cache = fill_cache();
        let address = serve(Config::new().snapshot_interval(Duration::from_millis(300)));
        wait_for_snapshots(address, 1);
        drop(cache);
        let _late = load_late();
        wait_for_snapshots(address, gauge(address, "heaplens_history_snapshots") + 2);
        assert_eq!((blocks_at(address, "1h"), blocks_at(address, "0")), ([0, 2, 0], [0, 0, 1]));
        let old = heaplens(&["convert", &address.to_string(), "--at", "1h", "--to", "folded"]);
        assert!(
            old.stdout.contains("fill_cache") && old.stderr.contains("not 1 h ago: the history begins then")
        );

        for (query, words) in [
            ("at=lately", "write `peak`, or how long ago"),
            ("at=peak&since=1m", "do not go together"),
            ("at=peak&metric=alloc_space", "choose inuse_space"),
            ("at=1m&group_by=thread", "does not keep threads"),
        ] {
            get(address, &format!("/flamegraph?{query}")).assert_refusal(400, words);
        }
        heaplens(&["top", "Cargo.toml", "--at", "peak"]).assert_failure(2, "a file holds only one moment");
        heaplens(&["top", &format!("{address}/flamegraph?since=1m"), "--at", "peak"])
            .assert_failure(2, "give the service's URL alone");
    });
}

#[test]
fn the_peak_needs_no_history_and_is_cleared_with_the_samples() {
    in_own_process(&[("HEAPLENS_SNAPSHOT_INTERVAL", "off")], || {
        let address = serve(Config::new());
        drop(export_everything());
        assert_eq!(blocks_at(address, "peak"), [16, 0, 0]);
        assert!(get(address, "/").text().contains("The heap peaked at 51"));
        get(address, "/flamegraph?at=1m").assert_refusal(409, "HEAPLENS_SNAPSHOT_INTERVAL");
        post(address, "/sampling/stop").ok();
        get(address, "/flamegraph?at=peak").assert_refusal(409, "Only snapshots can show a peak");
        post(address, "/sampling/start").ok();
        drop(load_late());
        assert_eq!(blocks_at(address, "peak"), [0, 0, 1]);
    });
}

#[test]
fn a_forked_child_has_a_peak_of_its_own() {
    in_own_process(&[], || {
        drop(export_everything());
        let (_cache, mut status) = (fill_cache(), 0);
        // SAFETY: the child only allocates and reads the ledger, which is safe after a fork, and leaves at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop(load_late());
                libc::_exit((heaplens_recorder::ledger::peak().bytes >> 25) as i32);
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!((libc::WEXITSTATUS(status), heaplens_recorder::ledger::peak().bytes >> 25), (3, 16));
    });
}

/// A stack of its own for each `path`.
#[inline(never)]
fn allocate_along(path: u32, depth: u32) -> Vec<u8> {
    match (depth, path & 1) {
        (0, _) => Vec::with_capacity(16 << 10),
        (_, 0) => black_box(allocate_along(path >> 1, depth - 1)),
        _ => black_box(black_box(allocate_along)(path >> 1, depth - 1)),
    }
}

#[test]
fn the_sites_add_up_to_the_peak_while_other_threads_raise_it() {
    use heaplens_recorder::ledger;
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:10")], || {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 0..30 {
                    drop(
                        (0..1_000 + 100 * round)
                            .map(|nth| allocate_along(nth * (round + 1), 11))
                            .collect::<Vec<_>>(),
                    );
                }
                is_done.store(true, Ordering::Relaxed);
            });
            while !is_done.load(Ordering::Relaxed) {
                let mut sum = 0;
                let peak = ledger::for_each_at_peak(&ledger::reader(), |_, [_, bytes]| sum += bytes as u64);
                assert_eq!(Some(sum), peak.map(|peak| peak.bytes));
            }
        });
        assert!(ledger::peak().bytes > 60 * MIB as u64);
    });
}
