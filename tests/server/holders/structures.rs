//! The path and the bytes of each common structure, from one scan of them all.

use std::ops::RangeInclusive;
use std::thread;

use super::report::{Holder, Report};
use super::shop::{self, COUNT, FEW, SIZE};
use crate::common::in_own_process;
use crate::server;

/// What the items of one structure take.
const BYTES: usize = COUNT * SIZE;
/// The most that a container and the allocator add for each item.
const OVERHEAD: usize = COUNT * 128;
const ALL: RangeInclusive<usize> = COUNT..=COUNT;
const STRUCTURES: usize = 12;
/// Any stale word may hold a lost block, but only a few are held so.
const MIN_LOST: usize = COUNT * 95 / 100;
/// A few lost blocks of the same size are not the test's.
const MAX_LOST: usize = COUNT + 20;

/// The one entry of what `function` allocated. Each of `hops` is a part of one hop, from the root on.
#[track_caller]
fn held<'a>(report: &'a Report, function: &str, hops: &[&str], entries: RangeInclusive<usize>) -> &'a Holder {
    let found: Vec<&Holder> = report.holders_of(function).collect();
    let [holder] = found[..] else { panic!("{function} has {} entries", found.len()) };
    let is_its_path = holder.path.len() == hops.len()
        && holder.path.iter().zip(hops).all(|(hop, words)| hop.name.contains(words));
    assert!(holder.reachable && is_its_path, "{function} is not held through {hops:?}: {holder:#?}");
    assert!((BYTES..BYTES + OVERHEAD).contains(&holder.bytes), "{holder:#?}");
    assert!(entries.contains(&holder.entries) && holder.objects > *entries.end(), "{holder:#?}");
    holder
}

#[track_caller]
fn assert_ends_at_line(holder: &Holder, line: u32) {
    let location = holder.path.last().unwrap().location.as_deref().unwrap_or_default();
    assert!(location.ends_with(&format!("shop.rs:{line}")), "not line {line}: {holder:#?}");
}

/// Each item is one of `blocks`.
#[track_caller]
fn lost<'a>(report: &'a Report, function: &str, blocks: usize) -> &'a Holder {
    let found: Vec<&Holder> = report.holders_of(function).collect();
    let [holder] = found[..] else { panic!("{function} has {} entries", found.len()) };
    assert!(!holder.reachable && (MIN_LOST..MAX_LOST).contains(&holder.entries), "{holder:#?}");
    assert!((MIN_LOST * blocks..MAX_LOST * blocks).contains(&holder.objects), "{holder:#?}");
    assert!((MIN_LOST * SIZE..BYTES + OVERHEAD).contains(&holder.bytes), "{holder:#?}");
    holder
}

/// Either unreachable or undecided will do, since a pointer to each item is left in the container.
#[track_caller]
fn assert_not_held(report: &Report, function: &str, container: &str) {
    let is_held = |it: &&Holder| it.reachable && it.function.contains(function);
    let by_container = |it: &&Holder| is_held(it) || it.path_in_words().contains(container);
    let held: usize = report.holders.iter().filter(by_container).map(|it| it.bytes).sum();
    assert!(held < OVERHEAD, "{held} bytes from {function} are shown as held");
    let lost = report.holders_of(function).filter(|it| !it.reachable).map(|it| it.bytes);
    let bytes: usize = lost.chain(report.undecided_of(function).map(|it| it.bytes)).sum();
    assert!((MIN_LOST * SIZE..BYTES + OVERHEAD).contains(&bytes), "{bytes} bytes from {function}");
}

/// Gives the lines of the small container and of the static map.
fn build() -> (u32, u32) {
    let lines = (shop::fill_small_container(), shop::fill_static_map());
    shop::on_blocked_thread("worker", shop::fill_thread_local);
    shop::on_blocked_thread("reader", shop::fill_local_variable);
    shop::fill_trait_object();
    shop::fill_list();
    shop::fill_tree();
    shop::fill_shards();
    shop::lose_in_cycles();
    shop::lose_by_forgetting();
    shop::lose_from_map();
    shop::lose_from_vector();
    lines
}

#[test]
fn each_structure_has_its_path_and_its_bytes() {
    // Each structure has some 30 samples, and the small container has one in 300 runs.
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:16")], || {
        server();
        // A thread that has ended leaves no copy of a pointer on a stack that is in use.
        let (small_line, map_line) = thread::spawn(build).join().unwrap();
        let report = &Report::fetch();

        assert_ends_at_line(held(report, "fill_static_map", &["shop::SESSIONS", "table"], ALL), map_line);
        held(report, "fill_thread_local", &["BUFFERS of worker", "fill_thread_local"], ALL);
        held(report, "fill_local_variable", &["thread reader", "fill_local_variable"], ALL);
        held(report, "fill_trait_object", &["shop::MAILER", "Mailer", "fill_trait_object"], ALL);
        held(report, "fill_list", &["shop::JOBS", "fill_list"], COUNT - 10..=COUNT);
        held(report, "fill_tree", &["shop::PRICES", "fill_tree"], COUNT - 10..=COUNT);
        held(report, "fill_shards", &["shop::SHARDED", "", "tables"], ALL);
        let small =
            held(report, "fill_small_container", &["shop::IMAGES", "fill_small_container"], FEW..=FEW);
        assert_ends_at_line(small, small_line);

        let cycle = lost(report, "lose_in_cycles", 3);
        assert!(cycle.cycle && cycle.path.len() == 2, "{cycle:#?}");
        assert!(!lost(report, "lose_by_forgetting", 1).cycle);
        assert_not_held(report, "lose_from_map", "PENDING");
        assert_not_held(report, "lose_from_vector", "BATCH");

        // A structure that was counted twice would not fit under the total.
        let entries = report.holders.iter().map(|it| it.bytes);
        let listed: usize = entries.chain(report.undecided.iter().map(|it| it.bytes)).sum();
        assert!(listed <= report.total, "{listed} bytes are listed");
        assert!((STRUCTURES * BYTES..(STRUCTURES + 1) * BYTES).contains(&report.total));
    });
}
