//! Exact tracking.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

use crate::common::{folded_total, get, in_own_process, post};
use crate::pprof::Profile;
use crate::{blocks, server};

const THRESHOLD: usize = 4096;

fn tracked(focus: &str) -> Value {
    get(server(), &format!("/tracking?format=json&focus={focus}")).json()
}

fn totals(listing: &Value) -> (usize, usize) {
    (listing["objects"].as_u64().unwrap() as usize, listing["bytes"].as_u64().unwrap() as usize)
}

/// A block, and whether the model says that it is tracked.
#[derive(Default)]
struct Modelled {
    block: Vec<u8>,
    is_tracked: bool,
}

impl Modelled {
    /// Allocates, reallocates or frees.
    #[inline(never)]
    fn change_block(&mut self, random: &mut fastrand::Rng) {
        let (old, new) = (
            self.block.capacity(),
            [THRESHOLD - 1, THRESHOLD, random.usize(1..3 * THRESHOLD), random.usize(1..1 << 20)]
                [random.usize(..4)],
        );
        let has_grown = match random.u8(..5) {
            0 => std::mem::take(&mut self.block).capacity() == 0,
            1 => {
                self.block = if random.bool() { Vec::with_capacity(new) } else { vec![0; new] };
                self.block.clear();
                true
            }
            _ => {
                self.block.reserve_exact(new);
                self.block.shrink_to(new);
                new > old
            }
        };
        self.is_tracked = self.block.capacity() >= THRESHOLD && (has_grown || self.is_tracked);
    }
}

/// Threads change the same blocks, so most are freed by another thread than made them.
fn change_at_random(pool: &[Mutex<Modelled>], seed: u64, meanwhile: impl FnOnce()) {
    let (is_over, start) = (AtomicBool::new(false), Barrier::new(5));
    thread::scope(|scope| {
        for worker in 0..4 {
            let (is_over, start, mut random) =
                (&is_over, &start, fastrand::Rng::with_seed(seed * 4 + worker));
            scope.spawn(move || {
                start.wait();
                for _ in (0..).take_while(|step| *step < 300 || !is_over.load(Ordering::Relaxed)) {
                    pool[random.usize(..pool.len())].lock().unwrap().change_block(&mut random);
                }
            });
        }
        start.wait();
        meanwhile();
        is_over.store(true, Ordering::Relaxed);
    });
}

#[test]
fn it_matches_a_model_byte_for_byte_with_starts_and_stops_racing() {
    in_own_process(&[], || {
        let pool: Vec<Mutex<Modelled>> = (0..1000).map(|_| Mutex::default()).collect();
        let start = |smallest: usize| {
            drop(post(server(), &format!("/tracking/start?min_alloc_size={smallest}")).ok())
        };
        let stop = || drop(post(server(), "/tracking/stop").ok());
        let assert_model = || {
            let blocks = pool.iter().map(|one| one.lock().unwrap());
            let sizes: Vec<usize> =
                blocks.filter(|one| one.is_tracked).map(|one| one.block.capacity()).collect();
            assert_eq!(totals(&tracked("change_block")), (sizes.len(), sizes.iter().sum()));
        };
        for seed in 0..3 {
            change_at_random(&pool, seed, || {
                for smallest in [1, 1 << 16, THRESHOLD].repeat(2) {
                    start(smallest);
                    stop();
                }
                start(THRESHOLD);
            });
            // Which side of the start a racing change fell on is unknown, but once each block has been
            // replaced, any record that the races left behind or lost would show.
            for one in &pool {
                *one.lock().unwrap() = Modelled::default();
            }
            assert_model();
            change_at_random(&pool, 10 + seed, || drop(tracked("")));
            assert_model();
            stop();
            assert_model();

            // Now every block is older than the start.
            pool.iter().for_each(|one| one.lock().unwrap().is_tracked = false);
            start(THRESHOLD);
            change_at_random(&pool, 20 + seed, || {});
            assert_model();
            stop();
        }
    });
}

#[inline(never)]
fn hold_tracked(count: usize, size: usize) -> Vec<Vec<u8>> {
    blocks(count, size)
}

#[test]
fn the_result_has_every_format_with_ages_and_reports() {
    in_own_process(&[], || {
        get(server(), "/tracking").assert_refusal(409, "POST /tracking/start");
        let defaults = post(server(), "/tracking/start").json();
        assert!(defaults["min_alloc_size"] == 1 << 16 && defaults["backtrace_every"] == 1 << 30);
        post(server(), "/tracking/start?backtrace_every=1MiB").assert_refusal(409, "/tracking/stop first");
        post(server(), "/tracking/stop").ok();
        post(server(), "/tracking/start?backtrace_every=1MiB").ok();
        let before = Instant::now();
        let held = hold_tracked(35, 100_001);
        let after = Instant::now();
        let _too_small = hold_tracked(5, 65_535);
        get(server(), "/tracking").ok();
        let least = after.elapsed().as_secs_f64();
        post(server(), "/tracking/stop").ok();
        let most = before.elapsed().as_secs_f64();
        drop(held);

        let (listing, bytes) = (tracked("hold_tracked"), 3_500_035);
        assert_eq!(totals(&listing), (35, bytes));
        let age = listing["sites"][0]["newest_seconds"].as_f64().unwrap();
        assert!(listing["active"] == false && (least - 0.001..=most).contains(&age), "{least} {age} {most}");
        let reports = listing["reports"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|report| report["stack"].to_string().contains("hold_tracked"));
        assert_eq!(
            reports.map(|report| &report["bytes"]).collect::<Vec<_>>(),
            [1_100_011, 2_200_022, 3_300_033]
        );
        let by_age = get(server(), "/tracking?format=folded&group_by=age&focus=hold_tracked").text();
        assert_eq!(folded_total(&by_age, "[age "), bytes as i64);
        assert_eq!(Profile::fetch("/tracking?format=pprof").sum(1, "hold_tracked"), bytes as i64);
        assert!(get(server(), "/tracking?focus=hold_tracked").text().contains("data-total=\"3500035\""));
    });
}

#[test]
fn the_table_holds_its_promised_blocks_and_then_says_what_it_missed() {
    in_own_process(&[], || {
        post(server(), "/tracking/start?min_alloc_size=100").ok();
        let _fitting = hold_tracked(262_144, 100);
        assert_eq!(tracked("hold_tracked")["missed_objects"], 0);
        let _too_many = hold_tracked(100_000, 100);
        let listing = tracked("hold_tracked");
        let missed = listing["missed_objects"].as_u64().unwrap() as usize;
        // The lists, and this client's own buffers, are blocks too.
        assert!(missed > 0 && (362_144..362_200).contains(&(totals(&listing).0 + missed)), "{missed}");
        assert!(listing["notes"].to_string().contains("were missed"));
    });
}

#[test]
fn near_the_limit_the_smallest_sites_merge_and_the_total_is_kept() {
    in_own_process(&[("HEAPLENS_MEMORY_LIMIT", "8MiB")], || {
        post(server(), "/tracking/start?min_alloc_size=1024").ok();
        let held: Vec<Vec<u8>> = (0..1_500).map(|path| crate::scrapers::along(path, 6)).collect();
        let folded = get(server(), "/tracking?format=folded").text();
        assert!(folded.lines().count() <= 1_000 + 6 && folded.contains("[smaller stacks]"));
        let total = folded_total(&folded, "along") + folded_total(&folded, "[smaller stacks]");
        assert_eq!(total as usize, held.iter().map(Vec::capacity).sum::<usize>());
        assert!(tracked("along")["notes"].to_string().contains("Memory is short"));
    });
}

#[test]
fn a_lease_belongs_to_the_request_that_began_tracking() {
    in_own_process(&[], || {
        let start = |query: &str| post(server(), &format!("/tracking/start?{query}"));
        let leased = || start("lease=1h").json()["lease_id"].as_str().map(|id| format!("renew={id}"));
        let first = leased().unwrap();
        assert_eq!(leased(), None);
        assert_eq!(start(&first).json()["active"], true);
        start(&format!("{first}&lease=2h")).assert_refusal(400, "give renew alone");

        post(server(), "/tracking/stop").ok();
        start(&first).assert_refusal(409, "lease has ended");
        let stopped = tracked("nothing");
        assert!(stopped["active"] == false && !stopped["notes"].to_string().contains("lease"), "{stopped}");
        let second = leased().unwrap();
        start(&first).assert_refusal(409, "lease has ended");

        assert_eq!(start("").json().get("lease_id"), None);
        start(&second).assert_refusal(409, "taken over");
        assert_eq!(leased(), None);
        start("lease=0").assert_refusal(400, "out of range");
    });
}
