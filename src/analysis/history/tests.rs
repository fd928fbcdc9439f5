use super::*;
use crate::profile::ProcessAddress;
use crate::profile::{Frame, LocationId, Mapping, Metric};

const WEEK: f64 = 7.0 * 86_400.0;

fn heap(stacks: &[(&str, i64)]) -> Profile {
    let bytes_only = Profile::of_stacks(stacks);
    let mut heap = Profile { locations: bytes_only.locations, ..Profile::new(Metric::live_heap()) };
    for sample in bytes_only.samples.iter() {
        heap.samples.add(sample.stack, &[], &[1, sample.values[0]]);
    }
    heap
}

#[test]
fn growth_is_measured_from_the_nearest_snapshot_even_after_stacks_are_forgotten() {
    let mut history = History::default();
    for step in 0..1_000 {
        let passing = format!("main;request_{step}");
        history.record(
            step.into(),
            &heap(&[(&passing, 7), ("main;leak", 10 * i64::from(step)), ("main;old", 5)]),
            None,
        );
    }
    assert!(history.stacks().samples.len() < 2 * MAX_SNAPSHOTS);
    let (growth, time) =
        history.growth_since(989.8, &heap(&[("main;leak", 10_000), ("main;new", 3)])).unwrap();
    let expected = [("main;leak", 100), ("main;new", 3), ("main;old", -5), ("main;request_990", -7)];
    assert_eq!(
        (growth.to_stacks(1), time),
        (expected.map(|(stack, bytes)| (stack.to_owned(), bytes)).into(), 990.0)
    );
}

#[test]
fn a_history_that_is_cut_keeps_its_totals_and_its_leak_and_shows_no_false_change() {
    let names: Vec<String> = (0..2_000).map(|index| format!("main;cache_{index}")).collect();
    let at = |step: i64| {
        let steady = names.iter().map(|name| (name.as_str(), 100));
        heap(&steady.chain([("main;leak", 1_000 * (step + 1))]).collect::<Vec<_>>())
    };
    let mut history = History::default();
    for step in 0..10 {
        history.record(step as f64, &at(step), None);
        history.shrink_to(if step < 5 { usize::MAX } else { 20_000 });
    }
    assert!((10_000..=20_000).contains(&history.size()) && history.has_merged_stacks());
    for (snapshot, step) in history.snapshots().iter().zip(0..) {
        assert_eq!(snapshot.entries().map(|entry| entry.bytes as i64).sum::<i64>(), at(step).total(1));
    }
    for now in [at(10), at(10).shrunk_to(20).into_owned()] {
        let mut changes = history.growth_since(0.0, &now).unwrap().0.to_stacks(1);
        changes.retain(|(_, bytes)| *bytes != 0);
        assert_eq!(changes, [("main;leak".to_owned(), 10_000)]);
    }
}

#[test]
fn a_stack_stays_one_when_it_gains_lines_and_its_program_is_replaced() {
    let mut history = History::default();
    for (time, file, deleted) in [(0.0, "", false), (1.0, "shop.rs", false), (2.0, "", true)] {
        let mut heap = heap(&[("keep", 9)]);
        let frames = [Frame { file: file.into(), ..Frame::named("keep") }].into();
        heap.locations[0] = Location { address: ProcessAddress(0x1010), mapping: None, frames };
        heap.set_mappings(vec![Mapping {
            start: ProcessAddress(0x1000),
            end: ProcessAddress(0x2000),
            deleted,
            ..Mapping::default()
        }]);
        history.record(time, &heap, None);
    }
    let stacks = history.stacks();
    assert_eq!((stacks.samples.len(), &*stacks.locations[0].frames[0].file), (1, "shop.rs"));
}

#[test]
fn a_week_keeps_its_start_and_stays_dense_at_its_end() {
    let mut times = Vec::new();
    for step in 0..=WEEK as u32 / 30 {
        times.push(30.0 * f64::from(step));
        if times.len() > MAX_SNAPSHOTS {
            thin(&mut times, |time| *time);
        }
    }
    let widest_gap = |since: f64| {
        times.windows(2).filter(|pair| pair[1] >= since).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    };
    assert_eq!((times[0], times[MAX_SNAPSHOTS - 1]), (0.0, WEEK));
    assert!(widest_gap(0.0) < WEEK / 20.0 && widest_gap(WEEK - 600.0) <= 180.0, "{times:?}");
}

#[test]
fn ten_thousand_deep_stacks_fit_in_a_few_mebibytes() {
    let mut heap = Profile::new(Metric::live_heap());
    heap.locations =
        (0..1_000).map(ProcessAddress).map(|address| Location { address, ..Location::default() }).collect();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..10_000 {
        let stack: Vec<LocationId> = (0..40).map(|_| LocationId(random.u32(..1_000))).collect();
        heap.samples.add(&stack, &[], &[8_193, 524_320]);
    }
    let mut history = History::default();
    history.record(0.0, &heap, None);
    // Copies stand for most of the week, which would take long to record in a debug build.
    let copy = |step: u32| PackedSnapshot::new(step.into(), 1, None, history.snapshots[0].entries());
    history.snapshots = (0..44).map(copy).collect();
    assert!(history.size() > MAX_BYTES);
    history.record(WEEK, &heap, None);
    assert!(history.size() <= MAX_BYTES && history.snapshots.len() > MIN_SNAPSHOTS);
}
