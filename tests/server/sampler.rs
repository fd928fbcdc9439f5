//! Estimates are unbiased, however threads and blocks live. This runs on every allocator.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use heaplens_recorder::ledger;

use crate::common::{folded_total, get, in_own_process, output_of, own_process, post};
use crate::{USABLE_OF_100, assert_within_sampling_error, blocks, folded, server};

const MIB: usize = 1 << 20;
/// A sample for every 4 KiB. jemalloc's own sampler would only slow the test.
const DENSE: (&str, &str) = ("_RJEM_MALLOC_CONF", "lg_prof_sample:12,prof_thread_active_init:false");

#[inline(never)]
fn leak_pages(bytes: usize) {
    (0..bytes / 8192).for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(8192))));
}

#[inline(never)]
fn small_block() -> Vec<u8> {
    black_box(Vec::with_capacity(100))
}

/// Live objects and bytes. It allocates nothing, and is quick enough to ask thousands of times.
fn ledger_total() -> [f64; 2] {
    let mut total = [0.0; 2];
    ledger::for_each_entry(&ledger::reader(), |_, [_, _, objects, bytes]| {
        total = [total[0] + objects as f64, total[1] + bytes as f64];
    });
    total
}

#[test]
fn a_leak_is_seen_with_a_thread_for_each_request() {
    in_own_process(&[], || {
        (0..2048).for_each(|_| thread::spawn(|| leak_pages(64 << 10)).join().unwrap());
        assert_within_sampling_error(folded_total(&folded(""), "leak_pages"), 128 * MIB);
    });
}

#[test]
fn a_new_interval_reaches_threads_that_were_waiting() {
    in_own_process(&[], || {
        for (before, after, mebibytes) in [("512KiB", "2MiB", 2), ("64MiB", "512KiB", 0)] {
            post(server(), &format!("/sampling/start?interval={before}")).ok();
            let barrier = Barrier::new(257);
            thread::scope(|scope| {
                for _ in 0..256 {
                    scope.spawn(|| {
                        small_block();
                        barrier.wait();
                        barrier.wait();
                        leak_pages(MIB / 2);
                    });
                }
                barrier.wait();
                post(server(), &format!("/sampling/start?interval={after}")).ok();
                barrier.wait();
            });
            let error = folded_total(&folded(""), "leak_pages") as f64 / MIB as f64 - 128.0;
            assert!(
                error.abs() < 5.5 * (128.0 * f64::from(mebibytes).max(0.5)).sqrt(),
                "{after}: {error} MiB"
            );
        }
    });
}

#[test]
fn no_block_is_sampled_at_every_start() {
    let Some(mut child) = own_process(|| println!("objects {} ", ledger_total()[0])) else { return };
    // The test harness allocates a tenth of this.
    child.env("_RJEM_MALLOC_CONF", "lg_prof_sample:23");
    assert!((0..20).any(|_| output_of(&mut child).contains("objects 0 ")));
}

#[test]
fn a_thread_that_starts_after_a_thousand_others_keeps_its_name() {
    in_own_process(&[], || {
        let run =
            |name: String, work: fn()| thread::Builder::new().name(name).spawn(work).unwrap().join().unwrap();
        (0..1100).for_each(|nth| run(format!("early-{nth}"), || drop(blocks(1, 8 * MIB))));
        run("late".to_owned(), || std::mem::forget(blocks(1, 32 * MIB)));
        assert_eq!(folded_total(&folded("group_by=thread"), "late") >> 24, 2);
    });
}

#[test]
fn the_dump_has_the_ledgers_total_and_threads() {
    in_own_process(&[], || {
        let hold = || [blocks(1 << 18, 17), blocks(1 << 12, 5000), blocks(8, (8 << 20) + 1)];
        let _held = thread::Builder::new().name("holder".to_owned()).spawn(hold).unwrap().join().unwrap();
        let dump = get(server(), "/hprof").text();
        let holder = dump.lines().find_map(|line| line.strip_suffix(" holder")?.split(':').next()).unwrap();
        let (_, stacks) = dump.split_once("\n@").unwrap();
        // As jeprof scales them.
        let scaled =
            stacks.lines().filter_map(|line| line.strip_prefix(holder)?.strip_prefix(": ")).map(|counts| {
                let mut numbers = counts.split([':', ' ']).filter_map(|word| word.parse::<f64>().ok());
                let (objects, bytes) = (numbers.next().unwrap(), numbers.next().unwrap());
                bytes / (1.0 - (-bytes / objects / 524_288.0).exp())
            });
        let ratio = scaled.sum::<f64>() / folded_total(&folded("group_by=thread"), "holder") as f64;
        assert!((ratio - 1.0).abs() < 1e-3, "{ratio}");
    });
}

const BLOCKS: usize = 2000;

/// Gives an estimate of that many small blocks.
type Case = fn() -> f64;

fn on_short_threads(held: &mut Vec<Vec<u8>>) {
    for _ in 0..20 {
        thread::scope(|scope| {
            scope.spawn(|| held.extend((0..BLOCKS / 20).map(|_| small_block()))).join().unwrap()
        });
    }
}

fn by_realloc(held: &mut Vec<Vec<u8>>) {
    held.extend((0..BLOCKS).map(|nth| {
        let mut block = black_box(Vec::with_capacity(if nth % 2 == 0 { 10 } else { 3000 }));
        block.reserve_exact(100);
        block.shrink_to(100);
        block
    }));
}

fn with_frees_on_another_thread(held: &mut Vec<Vec<u8>>) {
    let passing: Vec<_> = (0..BLOCKS).map(|_| (held.push(small_block()), small_block())).collect();
    thread::spawn(|| drop(passing)).join().unwrap();
}

/// How much more the ledger shows while `allocate` holds its blocks.
fn estimate(allocate: fn(&mut Vec<Vec<u8>>)) -> f64 {
    let mut held = Vec::with_capacity(BLOCKS);
    allocate(&mut held);
    let with_blocks = ledger_total()[1];
    held.clear();
    with_blocks - ledger_total()[1]
}

fn estimate_in_a_forked_child() -> f64 {
    let mut status = 0;
    // SAFETY: the child only allocates, which every allocator here allows, and leaves at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let bytes = estimate(|held| held.extend((0..BLOCKS).map(|_| small_block())));
            libc::_exit((bytes / 2048.0).round() as i32);
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    f64::from(libc::WEXITSTATUS(status)) * 2048.0
}

/// The sampler seeds itself, so the bounds are wide enough to fail less than once in a million runs.
/// `SAMPLER_RUNS=5000` is the long form.
#[test]
fn the_margin_holds_about_nineteen_times_in_twenty() {
    in_own_process(&[DENSE], || {
        let runs = std::env::var("SAMPLER_RUNS").map_or(200, |runs| runs.parse().unwrap());
        let cases: [(&str, Case); 4] = [
            ("short threads", || estimate(on_short_threads)),
            ("realloc", || estimate(by_realloc)),
            ("frees on another thread", || estimate(with_frees_on_another_thread)),
            ("forks", estimate_in_a_forked_child),
        ];
        let truth = (BLOCKS * USABLE_OF_100) as f64;
        for (name, case) in cases {
            let estimates: Vec<f64> = (0..runs).map(|_| case()).collect();
            let is_within = |bytes: &&f64| (**bytes - truth).abs() <= 1.96 * (**bytes * 4096.0).sqrt();
            let within = estimates.iter().filter(is_within).count() as f64 / f64::from(runs);
            let mean = estimates.iter().sum::<f64>() / f64::from(runs) / truth;
            let spread =
                estimates.iter().map(|bytes| (bytes / truth - mean).abs()).sum::<f64>() / f64::from(runs);
            println!("{name}: {mean:.4} of the truth on average, and {within:.3} within the margin");
            assert!((mean - 1.0).abs() < 0.06 && within > 0.82 && spread > 0.05, "{name}: {spread}");
        }
    });
}
