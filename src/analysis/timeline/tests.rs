use std::time::Duration;

use super::*;
use crate::analysis::history::History;
use crate::profile::{Metric, Pattern, Profile};

fn heap(stacks: &[(&str, i64)]) -> Profile {
    let mut heap = Profile::new(Metric::live_heap());
    heap.merge(&Profile::of_stacks(stacks), &Metric::live_heap(), &[]);
    heap
}

/// Root first, and sorted.
fn stacks(timeline: &Timeline, moment: &Moment) -> Vec<(String, u64)> {
    let spell = |innermost: usize| {
        let frames = std::iter::successors(Some(innermost), |&frame| timeline.frames[frame].0);
        let mut names: Vec<&str> =
            frames.map(|frame| &*timeline.functions[timeline.frames[frame].1].0).collect();
        names.reverse();
        names.join(";")
    };
    let rows = timeline.rows.iter().zip(&moment.bytes).filter(|(_, bytes)| **bytes > 0);
    let mut stacks: Vec<_> = rows.map(|(row, bytes)| (spell(row.0), *bytes)).collect();
    stacks.sort();
    stacks
}

fn functions(timeline: &Timeline) -> Vec<&str> {
    timeline.sites.iter().map(|site| &*site.function).collect()
}

#[test]
fn stacks_are_tidied_and_blamed_as_elsewhere_and_the_peak_brings_its_own() {
    let mut history = History::default();
    for step in 1..4 {
        let live = [
            ("shop::run;shop::keep;alloc::vec::Vec<T>::push;malloc", 10 * step),
            ("shop::run;shop::keep;alloc::vec::Vec<T>::push;realloc", 1),
            ("shop::run;shop::load;shop::grab;malloc", 7),
        ];
        history.record(100.0 + step as f64, &heap(&live), None);
    }
    let spike =
        heap(&[("shop::run;shop::export;malloc", 500), ("shop::run;shop::load;shop::grab;malloc", 7)]);
    let mut sources = Sources::new(&history);
    sources.add_peak(Peak::of(&spike, Duration::ZERO), &spike, 102.5);
    let timeline = sources.timeline(Pattern::new("grab").ok().as_ref(), MAX_BYTES).unwrap();

    assert_eq!(functions(&timeline), ["shop::keep", "shop::load", "shop::export"]);
    let (last, peak) = (&timeline.snapshots[2], &timeline.peak.as_ref().unwrap().heap);
    let load = ("shop::run;shop::load".to_owned(), 7);
    assert_eq!(
        stacks(&timeline, last),
        [("shop::run;shop::keep;alloc::vec::Vec<T>::push".into(), 31), load.clone()]
    );
    assert_eq!(stacks(&timeline, peak), [("shop::run;shop::export".into(), 500), load]);
    assert_eq!((last.at, peak.at, timeline.by_site(peak)), (2.0, 1.5, vec![0, 7, 500]));
}

#[test]
fn a_timeline_that_is_cut_keeps_every_total_and_a_site_of_many_small_stacks() {
    let name = |index: i64| match index % 2 {
        0 => format!("shop::a_caller_with_a_long_name_{index};shop::spread"),
        _ => format!("shop::run;shop::site_{index}"),
    };
    let names: Vec<String> = (0..1_200).map(name).collect();
    let bytes = |index: i64, step: i64| if index % 2 == 0 { 1_000_000 + step } else { 9_000_000 + index };
    let at = |step| {
        heap(&names.iter().zip(0..).map(|(name, index)| (&**name, bytes(index, step))).collect::<Vec<_>>())
    };
    let mut history = History::default();
    (0..20).for_each(|step| history.record(step as f64, &at(step), None));

    for max_bytes in [16 << 10, 100 << 10] {
        let timeline = Sources::new(&history).timeline(None, max_bytes).unwrap();
        let size = serde_json::to_string(&timeline).unwrap().len();
        assert!((max_bytes / 2..max_bytes * 5 / 4).contains(&size), "{size}");
        assert_eq!(functions(&timeline)[..2], ["shop::spread", "shop::site_1199"]);
        for (moment, step) in timeline.snapshots.iter().zip(0..) {
            assert_eq!(moment.total() as i64, at(step).total(1));
            assert_eq!(timeline.by_site(moment)[0] as i64, 600 * bytes(0, step));
        }
    }
}
