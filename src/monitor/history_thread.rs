//! All that the history's thread does: the snapshots, and for each dump directory a verdict ahead of time.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::history_job::HistoryJob;
use super::job::Job;
use super::keeper::{self, Keeper};
use super::schedule::SHARE_OF_A_CORE;
use crate::error::Error;
use crate::sync::lock;
use crate::target::own;

/// After this many snapshot intervals a verdict is stale, and a new one may take ten times its share of a core.
const STALE_AFTER: u32 = 10;

pub(super) struct HistoryThread {
    history: HistoryJob,
    keepers: Mutex<Vec<Weak<Keeper>>>,
    verdicts: Mutex<Pace>,
    surges: Mutex<Pace>,
}

/// Holds a kind of work to its share of a core.
#[derive(Default)]
struct Pace {
    ended: Option<Instant>,
    /// Of the last two. The lesser counts, since the first lookup of names takes far longer than the rest.
    costs: [Duration; 2],
}

impl Job for HistoryThread {
    const PURPOSE: &str = HistoryJob::PURPOSE;

    fn failure(&self) -> Option<Error> {
        self.history.failure()
    }

    fn tick(&self) -> Duration {
        let mut wait = Duration::ZERO;
        self.profiler.target().with_descriptors(&mut || {
            let size = self.size();
            wait = self.history.tick();
            let started = self.profiler.clock.now();
            self.look_ahead(self.size() != size);
            wait = wait.saturating_sub(self.profiler.clock.since(started));
        });
        wait
    }
}

impl HistoryThread {
    pub(super) fn new(history: HistoryJob) -> Self {
        let (keepers, verdicts, surges) = Default::default();
        Self { history, keepers, verdicts, surges }
    }

    /// For as long as `keeper` lives.
    pub(super) fn keep_informed(&self, keeper: &Arc<Keeper>) {
        let (mut keepers, keeper) = (lock(&self.keepers), Arc::downgrade(keeper));
        keepers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&keeper));
        keepers.push(keeper);
    }

    /// What cannot be had now leaves the last of its kind in place. The history reports why.
    fn look_ahead(&self, has_new_snapshot: bool) {
        let keepers: Vec<Arc<Keeper>> = lock(&self.keepers).iter().filter_map(Weak::upgrade).collect();
        let Some(interval) = self.interval.values().into_iter().min().filter(|_| !keepers.is_empty()) else {
            return;
        };
        let (mut verdicts, mut surges) = (lock(&self.verdicts), lock(&self.surges));
        let now = self.profiler.clock.now();
        let is_stale = verdicts.ended.is_none_or(|ended| now - ended >= interval.saturating_mul(STALE_AFTER));
        // Just after a snapshot, a verdict does not take one of its own.
        let is_due = has_new_snapshot && verdicts.allows(now, SHARE_OF_A_CORE)
            || is_stale && verdicts.allows(now, SHARE_OF_A_CORE * f64::from(STALE_AFTER));
        let is_surging = keepers.iter().filter(|keeper| keeper.take_surge()).count() > 0;
        if !(is_due || is_surging && surges.allows(now, SHARE_OF_A_CORE)) {
            return;
        }
        let Ok(process) = self.profiler.target().process() else { return };
        let _work = self.profiler.budget.take_turn();
        let started = self.profiler.clock.now();
        if let Ok(outline) = keeper::outline(&self.profiler) {
            keepers.iter().for_each(|keeper| keeper.note_outline(process, outline.clone()));
        }
        if is_due && let Ok(report) = self.leaks(None) {
            keepers.iter().for_each(|keeper| keeper.note_verdict(process, report.clone()));
        }
        own::release_memory();
        let pace = if is_due { &mut verdicts } else { &mut surges };
        pace.note(started, self.profiler.clock.now());
    }
}

impl Deref for HistoryThread {
    type Target = HistoryJob;

    fn deref(&self) -> &HistoryJob {
        &self.history
    }
}

impl Pace {
    fn allows(&self, now: Instant, share: f64) -> bool {
        self.ended.is_none_or(|ended| now - ended >= self.costs[0].min(self.costs[1]).div_f64(share))
    }

    fn note(&mut self, started: Instant, ended: Instant) {
        (self.costs, self.ended) = ([self.costs[1], ended - started], Some(ended));
    }
}
