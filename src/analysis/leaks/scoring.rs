//! Scores the verdict at every snapshot of generated histories, as a page or an alert would ask for it.
//!
//! `HEAPLENS_HISTORIES=300 cargo test --release --lib scoring -- --nocapture` runs more, and prints the rates.

use super::service::Service;
use super::{LeakReport, Unit, Verdict, VerdictOptions, held_out, judge, tuning};
use crate::analysis::history::{History, MemoryParts};
use crate::profile::{Metric, Period, Profile};

const OPTIONS: VerdictOptions = VerdictOptions { unit: Unit::Seconds, min_span: 60.0, spacing: 30.0 };

/// Counts of histories, unless it says otherwise.
#[derive(Debug, Default)]
struct Score {
    histories: u32,
    /// At the end, the first suspect is a culprit.
    found: u32,
    /// After a culprit was first named, the verdict was at some time not `leak`, or even `none`.
    wavered: u32,
    turned_green: u32,
    /// Some snapshot after the warm-up, and before any leak, had a suspect.
    alarmed: u32,
    /// Snapshots after the warm-up of a healthy service, and those of them that got `none`.
    settled: u32,
    plain: u32,
}

/// Asks at every `stride`th snapshot from the end.
fn replay(service: &Service, stride: usize, mut ask: impl FnMut(f64, &History)) {
    let names = Profile::of_stacks(&service.stacks.iter().map(|stack| (&**stack, 1)).collect::<Vec<_>>());
    let mut history = History::default();
    for (index, snapshot) in service.snapshots.iter().enumerate() {
        let mut heap = Profile { locations: names.locations.clone(), ..Profile::new(Metric::live_heap()) };
        heap.period = Some(Period::bytes(service.interval));
        for (sample, &(objects, bytes)) in names.samples.iter().zip(&snapshot.stacks) {
            heap.samples.add(sample.stack, &[], &[objects as i64, bytes as i64]);
        }
        let parts = MemoryParts {
            allocated: snapshot.allocated,
            live_heap: snapshot.live_heap,
            fragmentation: snapshot.fragmentation,
            freed_not_returned: snapshot.freed_not_returned,
            outside: snapshot.outside,
            other_processes: snapshot.other_processes,
            kernel: snapshot.kernel,
            ..MemoryParts::default()
        };
        history.record(snapshot.time, &heap, Some(parts.resident()));
        history.record_parts(parts);
        if (service.snapshots.len() - 1 - index).is_multiple_of(stride) {
            ask(snapshot.time, &history);
        }
    }
}

impl Score {
    fn add(&mut self, service: &Service, stride: usize) {
        let names_a_culprit = |report: &LeakReport| {
            let first = report.suspects.first().map(|it| it.site.part.as_ref().unwrap_or(&it.site.function));
            service.leak.iter().any(|leak| first.is_some_and(|first| leak.culprits.contains(first)))
        };
        let [mut was_named, mut is_named, mut wavered, mut turned_green, mut alarmed] = [false; 5];
        replay(service, stride, |time, history| {
            if service.leak.is_none() && time < service.warm_up {
                return;
            }
            let report = judge(history, OPTIONS, None);
            is_named = names_a_culprit(&report);
            was_named |= is_named && service.leak.iter().any(|leak| time > leak.begins.max(service.warm_up));
            wavered |= was_named && report.verdict != Verdict::Leak;
            turned_green |= was_named && report.verdict == Verdict::None;
            let is_healthy = time >= service.warm_up && service.leak.iter().all(|leak| time < leak.begins);
            alarmed |= is_healthy && report.verdict == Verdict::Leak;
            self.settled += u32::from(is_healthy);
            self.plain += u32::from(is_healthy && report.verdict == Verdict::None);
        });
        self.histories += 1;
        self.found += u32::from(is_named);
        self.wavered += u32::from(wavered);
        self.turned_green += u32::from(turned_green);
        self.alarmed += u32::from(alarmed);
    }
}

/// A short run has few histories, and skips snapshots.
fn score(kinds: &[&str], generate: fn(&str, u64) -> Service) -> Score {
    let long_run = std::env::var("HEAPLENS_HISTORIES").ok().map(|count| (count.parse().unwrap(), 1));
    let (histories, stride) = long_run.unwrap_or((2, 12));
    let mut all = Score::default();
    for kind in kinds {
        let mut score = Score::default();
        (0..histories).for_each(|seed| score.add(&generate(kind, seed), stride));
        let Score { found, wavered, turned_green, alarmed, settled, plain, .. } = score;
        let plain = 100.0 * f64::from(plain) / f64::from(settled.max(1));
        println!(
            "{kind:24} of {histories}: found {found:3}, wavered {wavered:3}, turned green {turned_green:3}, alarmed \
             {alarmed:3}; none at {plain:.1}% of healthy snapshots"
        );
        all.histories += score.histories;
        all.found += score.found;
        all.turned_green += score.turned_green;
        all.alarmed += score.alarmed;
        all.settled += score.settled;
        all.plain += score.plain;
    }
    all
}

#[track_caller]
fn assert_leaks_are_found(score: &Score) {
    assert!(
        score.found * 100 >= score.histories * 95 && score.turned_green * 20 <= score.histories,
        "{score:?}"
    );
}

#[track_caller]
fn assert_health_is_plain(score: &Score) {
    assert!(score.alarmed * 100 <= score.histories && score.plain * 10 >= score.settled * 9, "{score:?}");
}

#[test]
fn the_leaks_that_it_was_tuned_on_are_found() {
    assert_leaks_are_found(&score(tuning::LEAKING, tuning::generate));
}

#[test]
fn the_healthy_services_that_it_was_tuned_on_raise_no_alarm() {
    assert_health_is_plain(&score(tuning::HEALTHY, tuning::generate));
}

#[test]
fn held_out_leaks_are_found() {
    assert_leaks_are_found(&score(held_out::LEAKING, held_out::generate));
}

#[test]
fn held_out_healthy_services_raise_no_alarm() {
    assert_health_is_plain(&score(held_out::HEALTHY, held_out::generate));
}
