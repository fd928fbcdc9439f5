//! The rules of Grafana Alloy, Pyroscope and Parca.

use std::collections::HashMap;

use prost::Message;

use crate::common::{Answer, get, in_own_process, post};
use crate::pprof::Profile;
use crate::{assert_within_sampling_error, blocks, folded, server};

const HEAP_TYPES: [&str; 5] =
    ["space/bytes", "alloc_objects/count", "alloc_space/bytes", "inuse_objects/count", "inuse_space/bytes"];

/// One scrape, held to the rules that apply to every profile.
fn scrape(name: &str) -> Profile {
    open(&fetch(name))
}

fn fetch(name: &str) -> Answer {
    get(server(), &format!("/debug/pprof/{name}")).ok()
}

fn open(answer: &Answer) -> Profile {
    assert!(answer.header("content-type").unwrap().starts_with("application/octet-stream"));
    let profile = Profile::open(&answer.body);
    assert!(profile.text(0).is_empty() && profile.time_nanos > 0 && profile.period > 0);
    assert!((1..=4).contains(&profile.sample_type.len()));
    assert!(profile.sample.len() <= 16_000 && profile.encoded_len() <= 2 << 20);
    assert!(profile.sample.iter().all(|sample| sample.value.len() == profile.sample_type.len()));
    for location in &profile.location {
        assert!(profile.mapping[location.mapping_id as usize - 1].has_functions && !location.line.is_empty());
    }
    profile
}

/// Alloy tells stacks apart by their addresses and labels.
fn allocated_by_stack(profile: &Profile) -> HashMap<String, i64> {
    let key = |sample: &crate::pprof::Sample| {
        let addresses: Vec<u64> =
            sample.location_id.iter().map(|&id| profile.location[id as usize - 1].address).collect();
        let labels = sample.label.iter().map(|one| (profile.text(one.key), profile.text(one.str), one.num));
        format!("{addresses:?} {:?}", Vec::from_iter(labels))
    };
    let stacks: HashMap<_, _> = profile.sample.iter().map(|sample| (key(sample), sample.value[1])).collect();
    assert_eq!(stacks.len(), profile.sample.len(), "two samples look the same");
    stacks
}

#[inline(never)]
fn churn(count: usize) {
    (0..count).for_each(|_| drop(blocks(1, 1 << 16)));
}

#[test]
fn alloys_subtraction_gives_what_was_allocated_between_scrapes() {
    in_own_process(&[], || {
        let [first, second] = [4096, 16_384].map(|count| {
            churn(count);
            scrape("allocs")
        });
        assert_eq!(second.types(), HEAP_TYPES);
        assert_eq!(second.text(second.default_sample_type), "alloc_space");
        let (before, after) = (allocated_by_stack(&first), allocated_by_stack(&second));
        assert!(before.iter().all(|(stack, bytes)| after[stack] >= *bytes));
        assert_within_sampling_error(second.sum(1, "churn") - first.sum(1, "churn"), 1 << 30);
        assert_eq!(second.sum(3, "churn"), 0);
    });
}

#[test]
fn every_default_target_answers() {
    assert_eq!(scrape("heap?gc=1").types(), HEAP_TYPES);
    assert_eq!(scrape("profile?seconds=1").types(), ["cpu/nanoseconds", "samples/count", "cpu/nanoseconds"]);
    assert_eq!(scrape("goroutine").types(), ["goroutine/count"; 2]);
    for name in ["block", "mutex?seconds=10"] {
        assert_eq!(scrape(name).types(), ["contentions/count", "contentions/count", "delay/nanoseconds"]);
    }
}

#[test]
fn seconds_gives_a_delta() {
    in_own_process(&[], || {
        let _steady = blocks(8, 32 << 20);
        let client = std::thread::spawn(|| scrape("heap?seconds=1"));
        while !client.is_finished() {
            churn(1000);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let delta = client.join().unwrap();
        assert_eq!(delta.types(), HEAP_TYPES);
        assert!(delta.duration_nanos >= 1_000_000_000 && delta.sum(1, "churn") > 0);
        assert!(delta.sum(3, "").abs() < 16 << 20);
    });
}

const EVERY_BLOCK: (&str, &str) = ("_RJEM_MALLOC_CONF", "lg_prof_sample:0");
const NO_HISTORY: (&str, &str) = ("HEAPLENS_SNAPSHOT_INTERVAL", "off");

#[test]
fn past_pyroscopes_limits_alloy_books_what_was_allocated() {
    in_own_process(&[EVERY_BLOCK, NO_HISTORY], || {
        const STACKS: u32 = 40_000;
        server();
        // First every stack, and then a half, another half, and the first again. Opening an answer allocates
        // too, so that is done later, with few samples.
        let answers = [(0, 1), (0, 2), (1, 2), (0, 2)].map(|(first, step)| {
            (first..STACKS).step_by(step).for_each(|path| drop(along(path, 8)));
            fetch("allocs")
        });
        post(server(), "/sampling/start?interval=1GiB").ok();
        let scrapes = answers.each_ref().map(|answer| allocated_by_stack(&open(answer)));
        // Alloy remembers a stack that a scrape lacked. One that has just started does not.
        for remembers in [true, false] {
            let mut seen = scrapes[0].clone();
            for (rows, earlier) in scrapes[1..].iter().zip(&answers) {
                let deltas = rows.iter().map(|(key, bytes)| bytes - seen.get(key).unwrap_or(&0));
                assert!(deltas.clone().all(|delta| delta >= 0), "Pyroscope would drop a sample");
                let others = deltas.sum::<i64>() - i64::from(STACKS / 2) * 1024;
                assert!((0..8 * earlier.body.len() as i64).contains(&others), "{others}");
                seen.retain(|_, _| remembers);
                seen.extend(rows.clone());
            }
        }
    });
}

fn resident_mebibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() >> 10
}

#[inline(never)]
fn ballast(mebibytes: usize) -> Vec<u8> {
    std::hint::black_box(vec![1; mebibytes << 20])
}

#[test]
fn a_delta_near_the_memory_limit_shows_no_idle_stack() {
    in_own_process(&[EVERY_BLOCK, NO_HISTORY, ("HEAPLENS_MEMORY_LIMIT", "256MiB")], || {
        server();
        (0..100_000).for_each(|path| drop(along(path, 9)));
        let mut held = vec![ballast(176_usize.saturating_sub(resident_mebibytes()))];
        // As the process grows, the second profile has room for fewer stacks than the first.
        let client = std::thread::spawn(|| fetch("allocs?seconds=2"));
        while !client.is_finished() {
            held.extend((held.len() < 200).then(|| ballast(1)));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let delta = open(&client.join().unwrap());
        assert!(delta.comment.iter().any(|&note| delta.text(note).contains("Memory is short")));
        assert_eq!(delta.under("along").count(), 0);
        assert!(delta.sample.iter().all(|sample| sample.value[0] >= 0 && sample.value[1] >= 0));
        assert!(
            delta.sum(1, "[smaller stacks]") < 2 << 20 && delta.sum(3, "[smaller stacks]").abs() < 2 << 20
        );
        assert!(delta.sum(1, "") < (held.len() as i64 + 1) << 20);
    });
}

/// Each `path` takes a stack of its own.
#[inline(never)]
pub fn along(path: u32, depth: u32) -> Vec<u8> {
    match (depth, path % 4) {
        (0, _) => Vec::with_capacity(1024),
        (_, 0) => std::hint::black_box(along(path / 4, depth - 1)),
        (_, 1) => std::hint::black_box((along(path / 4, depth - 1), 1)).0,
        (_, 2) => std::hint::black_box((along(path / 4, depth - 1), 2)).0,
        _ => std::hint::black_box((along(path / 4, depth - 1), 3)).0,
    }
}

#[test]
fn past_pyroscopes_limits_and_the_ledgers_cap_the_total_is_kept() {
    in_own_process(
        &[("_RJEM_MALLOC_CONF", "lg_prof_sample:0"), ("HEAPLENS_SNAPSHOT_INTERVAL", "off")],
        || {
            const STACKS: u32 = 140_000;
            server();
            (0..STACKS).for_each(|path| drop(along(path, 9)));
            let late_leak = blocks(1, 32 << 20);
            let profile = scrape("allocs");
            assert!(profile.sum(1, "[overflow") == 0 && profile.sum(1, "[smaller stacks]") > 0);
            assert!(folded("metric=alloc_space&focus=evicted").starts_with("[evicted stacks] "));
            let others = profile.sum(1, "") - i64::from(STACKS) * 1024 - (32 << 20);
            assert!((0..1 << 20).contains(&others), "{others}");
            assert!(profile.sum(3, "support::blocks") >= 32 << 20, "a late leak has no name");
            drop(late_leak);
        },
    );
}
