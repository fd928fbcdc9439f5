//! Keeps the history of a live heap, and answers from it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Profiler;
use super::budget::MIN_WORK;
use super::job::Job;
use super::latest_verdict::LatestVerdict;
use super::profiler::START_SAMPLING;
use super::schedule::Schedule;
use super::shared_setting::SharedSetting;
use crate::analysis::history::{History, MemoryParts};
use crate::analysis::leaks::{self, Doubt, LeakReport, Unit, VerdictOptions};
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::profile::{Identity, Note, NoteKind, Pattern, Profile};
use crate::sync::lock;
use crate::target::{Scope, own};
use crate::units::format_duration;

/// A verdict takes several times as much as the history, which may be this part of the budget.
const HISTORY_PART: u64 = 8;
/// While someone waits for the verdict, the history may take this many times its usual share.
const WATCHED_SHARES: f64 = 40.0;

pub(crate) struct HistoryJob {
    pub(super) profiler: Arc<Profiler>,
    /// The shortest counts.
    pub(super) interval: SharedSetting<Duration>,
    /// Held through snapshots and verdicts, which may take long.
    state: Mutex<State>,
    /// What `/status` and `/metrics` need, so that they do not wait for `state`.
    summary: Mutex<Summary>,
    pub(super) latest: LatestVerdict,
}

/// Starts afresh whenever the samples do, since snapshots from before and after do not compare.
struct State {
    /// The identity of the heap and its sampling interval; `None` once sampling has been seen off.
    key: Option<(Identity, u64)>,
    began: Instant,
    schedule: Schedule,
    history: History,
    /// The latest snapshot's.
    notes: Vec<Note>,
    /// Why there is no newer snapshot.
    failure: Option<Error>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    pub(crate) snapshots: usize,
    /// About how much they take.
    pub(crate) bytes: usize,
    /// From the start of the history to the latest of them.
    pub(crate) seconds: f64,
    /// The last attempt at one came to nothing.
    pub(crate) is_failing: bool,
    /// What a snapshot costs and the seconds between two, if the cost makes them rare.
    slowdown: Option<(Duration, f64)>,
}

impl Job for HistoryJob {
    const PURPOSE: &str = "keeps the history";

    /// Sampling that is off or has just been switched is no failure.
    fn failure(&self) -> Option<Error> {
        let state = lock(&self.state);
        state.failure.clone().filter(|_| state.key.is_some() && self.key().ok() == state.key)
    }

    fn tick(&self) -> Duration {
        let _work = self.profiler.budget.take_turn();
        let mut state = lock(&self.state);
        self.catch_up(&mut state, Schedule::next_due);
        if state.history.stacks_mut().samples.pack() {
            own::release_memory();
        }
        // Sampling may be switched at any time, and a new history should begin soon after.
        let soon = state.schedule.min_spacing();
        let until_due = (state.schedule.next_due() - self.age(&state)).clamp(0.0, soon);
        Duration::from_secs_f64(if state.key.is_some() { until_due } else { soon })
    }
}

impl HistoryJob {
    /// It takes no snapshot while no interval is given.
    pub(super) fn new(profiler: Arc<Profiler>) -> Self {
        let state = Mutex::new(State::new(None, profiler.clock.now(), Duration::MAX));
        let (interval, summary, latest) = Default::default();
        Self { profiler, interval, state, summary, latest }
    }

    pub(crate) fn leaks(&self, skip: Option<&Pattern>) -> Result<LeakReport> {
        self.profiler.check_budget_for_profile()?;
        let mut state = lock(&self.state);
        self.catch_up(&mut state, Schedule::next_allowed);
        self.fit_to_budget(&mut state.history);
        state.check_has_snapshots()?;
        let terms = VerdictOptions {
            unit: Unit::Seconds,
            min_span: state.schedule.min_span(),
            spacing: state.schedule.spacing(),
        };
        let mut report = leaks::symbolize_and_judge(&mut state.history, terms, skip, |stacks| {
            self.profiler.symbolize(stacks)
        });
        report.notes.extend(state.notes.iter().map(|note| note.text.clone()));
        if state.history.has_merged_stacks() {
            report.notes.push("Memory has been short, so the smallest stacks are not judged.".to_owned());
        }
        // The suspect may then be only the framework's function that the real one was inlined into.
        if report.suspects.iter().any(|suspect| suspect.site.lacks_its_line()) {
            report.notes.extend(self.profiler.names_finding().as_ref().map(Finding::to_string));
        }
        match (&state.failure, state.history.snapshots().last()) {
            (Some(failure), Some(latest)) => {
                let ago = Unit::Seconds.format(self.age(&state) - latest.time);
                report.notes.push(format!("The history ended {ago} ago: {failure}"));
                report.withhold(Doubt {
                    cause: format!("nothing is known of the last {ago}"),
                    wait: terms.min_span,
                });
            }
            _ => leaks::add_pressure(
                &state.history,
                terms,
                self.profiler.gauge.read()?.pressure(),
                &mut report,
            ),
        }
        if skip.is_none() {
            self.latest.set(self.profiler.clock.now(), &report);
        }
        Ok(report)
    }

    /// Runs `look` on the history, brought up to date, with the present time on its clock and the heap as it is
    /// now. No snapshot is taken meanwhile.
    pub(super) fn with_heap<T>(&self, look: impl FnOnce(&History, f64, Profile) -> Option<T>) -> Result<T> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, Schedule::next_due);
        let heap = self.snapshot(state.key)?;
        self.fit_to_budget(&mut state.history);
        state.check_has_snapshots()?;
        look(&state.history, self.age(&state), heap).ok_or_else(restarted)
    }

    /// Runs `look` on the history, which may be empty or have ended, with the present time on its clock.
    pub(super) fn with_history<T>(&self, look: impl FnOnce(&History, f64) -> T) -> T {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, Schedule::next_due);
        self.fit_to_budget(&mut state.history);
        look(&state.history, self.age(&state))
    }

    /// Frees the stacks that a verdict has unpacked, which would otherwise stay until the next tick.
    pub(super) fn pack(&self) {
        lock(&self.state).history.stacks_mut().samples.pack();
    }

    pub(crate) fn summary(&self) -> Summary {
        *lock(&self.summary)
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        let (cost, spacing) = lock(&self.summary).slowdown?;
        let (cost, spacing) = (format_duration(cost), Unit::Seconds.format(spacing));
        Some(Finding::new(
            Severity::Hint,
            format!(
                "A snapshot takes {cost}, so the history gets one every {spacing} to stay within 0.5% of a core."
            ),
            "Sample less often, with POST /sampling/start?interval=2MiB, or raise HEAPLENS_SNAPSHOT_INTERVAL.",
        ))
    }

    /// Seconds since the history began.
    fn age(&self, state: &State) -> f64 {
        self.profiler.clock.since(state.began).as_secs_f64()
    }

    /// Takes a snapshot if the time that `due` gives has come.
    fn catch_up(&self, state: &mut State, due: fn(&Schedule) -> f64) {
        let Some(interval) = self.interval.values().into_iter().min() else { return };
        state.schedule.set_interval(interval);
        match self.key() {
            Ok(key) if state.key == Some(key) => {}
            Ok(key) => {
                *state = State::new(Some(key), self.profiler.clock.now(), interval);
                self.latest.clear();
            }
            Err(failure) => {
                (state.key, state.failure) = (None, Some(failure));
                self.latest.keep_only_a_leak();
                return;
            }
        }
        let time = self.age(state);
        if time < due(&state.schedule) {
            return;
        }
        let began = self.profiler.clock.work_time();
        let used = self.profiler.gauge.read().ok().map(|reading| reading.pressure().used);
        let recorded = self.snapshot(state.key).map(|heap| {
            // A panic must not leave half a snapshot to be judged.
            let mut history = std::mem::take(&mut state.history);
            // Before too, since adding to a large history may copy it.
            self.fit_to_budget(&mut history);
            history.record(time, &heap, used);
            self.fit_to_budget(&mut history);
            state.history = history;
            state.notes = heap.notes;
        });
        state.failure = recorded.err();
        if state.failure.is_some() {
            self.latest.keep_only_a_leak();
        }
        own::release_memory();
        // Not the time that has passed, or a pod that is short of CPU would get its snapshots minutes apart.
        let took = self.profiler.clock.work_time().saturating_sub(began);
        state.schedule.note_snapshot(time, self.charged(took.as_secs_f64()));
        if state.failure.is_none() && time >= state.schedule.parts_due() {
            self.record_parts(state);
        }
        *lock(&self.summary) = Summary {
            snapshots: state.history.snapshots().len(),
            bytes: state.history.size(),
            seconds: state.history.snapshots().last().map_or(0.0, |snapshot| snapshot.time),
            is_failing: state.failure.is_some(),
            slowdown: state.schedule.excessive_cost().map(|cost| (cost, state.schedule.spacing())),
        };
    }

    /// How much of the `seconds` that some work took counts against the history's share of a core.
    fn charged(&self, seconds: f64) -> f64 {
        if self.profiler.target().is_watched() { seconds / WATCHED_SHARES } else { seconds }
    }

    fn record_parts(&self, state: &mut State) {
        let began = self.age(state);
        if let (Ok(memory), Ok(reading)) = (self.profiler.memory(), self.profiler.gauge.read()) {
            let pinned_kernel = reading.cgroup.map_or(0, |cgroup| cgroup.pinned_kernel);
            let began_late = self.profiler.sampling_note().is_ok_and(|note| note.is_some());
            let mut parts = MemoryParts { began_late, ..MemoryParts::of(&memory, pinned_kernel) };
            let (target, workers) = (self.profiler.target(), self.profiler.target().workers());
            // Under a limit, the cgroup has counted them.
            if reading.cgroup.is_none_or(|cgroup| cgroup.limit.is_none()) {
                parts.other_processes = target.unprofiled_children() + workers.map_or(0, |it| it.anonymous);
            }
            state.history.record_parts(workers.map_or(parts, |workers| parts.with_workers(workers)));
        }
        state.schedule.note_parts(began, self.charged(self.age(state) - began));
    }

    /// What the history holds would be in the budget if it were freed.
    fn fit_to_budget(&self, history: &mut History) {
        if let Some(whole) = self.profiler.budget.whole() {
            let max_bytes = (whole + history.size() as u64) / HISTORY_PART;
            // The smaller history is a copy, which must fit beside the larger one.
            history.shrink_to(max_bytes.min(whole.max(MIN_WORK) / 3) as usize);
        }
    }

    fn key(&self) -> Result<(Identity, u64)> {
        let sampling = self.profiler.sampling()?;
        if !sampling.active {
            return Err(
                Error::unavailable("Sampling is off, so no history is kept.").with_fix(START_SAMPLING)
            );
        }
        Ok((self.profiler.identity()?, sampling.interval))
    }

    /// Fails unless the whole snapshot belongs to the history with this `key`.
    fn snapshot(&self, key: Option<(Identity, u64)>) -> Result<Profile> {
        let heap = self.profiler.unnamed_heap(Scope::Live)?;
        // Totals that are too low could hide a leak.
        if let Some(loss) = heap.notes.iter().find(|note| note.kind == NoteKind::LostStacks) {
            return Err(Error::unavailable(loss.text.clone()));
        }
        if key == Some(self.key()?) { Ok(heap) } else { Err(restarted()) }
    }
}

impl State {
    fn new(key: Option<(Identity, u64)>, began: Instant, interval: Duration) -> Self {
        let schedule = Schedule::new(interval);
        Self { key, began, schedule, history: History::default(), notes: Vec::new(), failure: None }
    }

    fn check_has_snapshots(&self) -> Result<()> {
        self.failure.clone().filter(|_| self.history.snapshots().is_empty()).map_or(Ok(()), Err)
    }
}

fn restarted() -> Error {
    Error::busy("Sampling has just been switched, so the history starts afresh.")
        .with_fix("Try again in a moment.")
}
