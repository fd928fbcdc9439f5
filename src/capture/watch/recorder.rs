//! Keeps the history of a live heap, and answers from it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::gauge::Gauge;
use super::pace::Pace;
use crate::analysis::history::History;
use crate::analysis::leaks::{self, LeakReport, Terms, Unit};
use crate::capture::binary_check::{NO_DWARF, STRIPPED};
use crate::capture::{Finding, Profiler, Scope, Severity, lock};
use crate::error::{Error, Result};
use crate::profile::{Pattern, Profile};
use crate::sys::own;
use crate::units::format_duration;

pub(super) struct Recorder {
    profiler: Arc<Profiler>,
    gauge: Arc<Gauge>,
    interval: Duration,
    run: Mutex<Run>,
}

/// One stretch of sampling. Snapshots from different ones do not compare.
struct Run {
    /// The profiler's generation and the sampling interval; `None` once sampling has been seen off.
    key: Option<(u64, u64)>,
    began: Instant,
    pace: Pace,
    history: History,
    /// The latest snapshot's.
    notes: Vec<String>,
    /// Why there is no newer snapshot.
    failure: Option<Error>,
}

impl Recorder {
    pub(super) fn new(profiler: Arc<Profiler>, gauge: Arc<Gauge>, interval: Duration) -> Self {
        Self { profiler, gauge, interval, run: Mutex::new(Run::new(None, interval)) }
    }

    /// Takes a snapshot if one is due, and gives the time until it should be called again.
    pub(super) fn tick(&self) -> Duration {
        let mut run = lock(&self.run);
        self.catch_up(&mut run, Pace::next_due);
        // Sampling may be switched at any time, and a new run should begin soon after.
        let soon = run.pace.closest_spacing();
        let wait = if run.key.is_some() { (run.pace.next_due() - run.now()).clamp(0.0, soon) } else { soon };
        Duration::from_secs_f64(wait)
    }

    pub(super) fn leaks(&self, skip: Option<&Pattern>) -> Result<LeakReport> {
        let mut run = lock(&self.run);
        self.catch_up(&mut run, Pace::next_allowed);
        run.check_has_snapshots()?;
        let terms =
            Terms { unit: Unit::Seconds, least_span: run.pace.least_span(), spacing: run.pace.spacing() };
        let mut report =
            leaks::judge_unnamed(&mut run.history, terms, skip, |stacks| self.profiler.symbolize(stacks));
        report.notes.extend_from_slice(&run.notes);
        // The suspect may then be only the framework's function that the real one was inlined into.
        let lacks_a_line = report.suspects.iter().any(|suspect| suspect.site.location.is_none());
        if lacks_a_line {
            let findings = self.profiler.findings();
            report.notes.extend(
                findings
                    .iter()
                    .filter(|it| [NO_DWARF, STRIPPED].contains(&&*it.cause))
                    .map(Finding::to_string),
            );
        }
        match (&run.failure, run.history.snapshots().last()) {
            (Some(failure), Some(latest)) => {
                let ago = Unit::Seconds.format(run.now() - latest.time);
                report.notes.push(format!("The history ended {ago} ago: {failure}"));
            }
            _ => report.hold_against(self.gauge.read()?.pressure()),
        }
        Ok(report)
    }

    pub(super) fn growth(&self, span: Duration) -> Result<Profile> {
        let mut run = lock(&self.run);
        self.catch_up(&mut run, Pace::next_due);
        let heap = self.snapshot(run.key)?;
        run.check_has_snapshots()?;
        let (now, asked) = (run.now(), span.as_secs_f64());
        let (mut growth, then) = run.history.growth_since(now - asked, &heap).ok_or_else(restarted)?;
        let is_from_the_start = run.history.snapshots().first().is_some_and(|first| first.time == then);
        drop(run);

        growth.duration = Some(Duration::from_secs_f64(now - then));
        if (now - then - asked).abs() > (0.1 * asked).max(1.0) {
            let (shown, asked) = (Unit::Seconds.format(now - then), format_duration(span));
            let why = if is_from_the_start { "the history begins" } else { "the nearest snapshot is from" };
            growth.note(format!("This is the change over {shown}, not {asked}: {why} then."));
        }
        self.profiler.symbolize(&mut growth);
        Ok(growth)
    }

    pub(super) fn size(&self) -> (usize, usize) {
        let run = lock(&self.run);
        (run.history.snapshots().len(), run.history.size())
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        // The lock may be held through a lookup of names, and the self-check must not wait for that.
        let run = self.run.try_lock().ok()?;
        let (cost, spacing) =
            (format_duration(run.pace.excessive_cost()?), Unit::Seconds.format(run.pace.spacing()));
        Some(Finding::new(
            Severity::Hint,
            format!(
                "A snapshot takes {cost}, so the history gets one every {spacing} to stay within 0.5% of a core."
            ),
            "Sample less often, with POST /sampling/start?interval=2MiB, or raise HEAPLENS_SNAPSHOT_INTERVAL.",
        ))
    }

    fn catch_up(&self, run: &mut Run, due: fn(&Pace) -> f64) {
        match self.key() {
            Ok(key) if run.key == Some(key) => {}
            Ok(key) => *run = Run::new(Some(key), self.interval),
            Err(failure) => {
                (run.key, run.failure) = (None, Some(failure));
                return;
            }
        }
        let time = run.now();
        if time < due(&run.pace) {
            return;
        }
        let used = self.gauge.read().ok().map(|reading| reading.pressure().used);
        let recorded = self.snapshot(run.key).map(|heap| {
            run.history.record(time, &heap, used);
            run.notes = heap.notes;
        });
        run.failure = recorded.err();
        own::release_memory();
        run.pace.note_snapshot(time, run.now() - time);
    }

    fn key(&self) -> Result<(u64, u64)> {
        let sampling = self.profiler.source().sampling()?;
        if !sampling.active {
            return Err(Error::unavailable(
                "Sampling is off, so no history is kept. POST /sampling/start switches it on.",
            ));
        }
        Ok((self.profiler.generation(), sampling.interval))
    }

    /// Fails unless the whole snapshot belongs to the run with this `key`.
    fn snapshot(&self, key: Option<(u64, u64)>) -> Result<Profile> {
        let heap = self.profiler.unnamed_heap(Scope::Live)?;
        if key == Some(self.key()?) { Ok(heap) } else { Err(restarted()) }
    }
}

impl Run {
    fn new(key: Option<(u64, u64)>, interval: Duration) -> Self {
        let (began, pace) = (Instant::now(), Pace::new(interval));
        Self { key, began, pace, history: History::default(), notes: Vec::new(), failure: None }
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    fn check_has_snapshots(&self) -> Result<()> {
        self.failure.clone().filter(|_| self.history.snapshots().is_empty()).map_or(Ok(()), Err)
    }
}

fn restarted() -> Error {
    Error::busy("Sampling has just been switched, so the history starts afresh. Try again in a moment.")
}
