//! All that the history's thread does: the snapshots, and a verdict ahead of time for dump directories and scrapers.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::history_job::HistoryJob;
use super::job::Job;
use super::keeper::{self, Keeper};
use super::latest_verdict::BriefVerdict;
use super::schedule::SHARE_OF_A_CORE;
use crate::analysis::leaks::MIN_POINTS;
use crate::error::Error;
use crate::sync::lock;
use crate::target::own;

/// After this many snapshot intervals a verdict is stale, and a new one may take ten times its share of a core.
const STALE_AFTER: u32 = 10;
/// A verdict of `none` stands twice as long as it takes to get stale, and at least this long.
const MIN_LIFETIME: Duration = Duration::from_secs(60);
const FIRST_VERDICT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct HistoryThread {
    history: HistoryJob,
    keepers: Mutex<Vec<Weak<Keeper>>>,
    /// Verdicts read debug info, which a process that nobody asks is spared.
    is_scraped: AtomicBool,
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
            let seconds = self.summary().seconds;
            wait = self.history.tick();
            let started = self.profiler.clock.now();
            self.look_ahead(self.summary().seconds != seconds);
            wait = wait.saturating_sub(self.profiler.clock.since(started));
        });
        wait
    }
}

impl HistoryThread {
    pub(super) fn new(history: HistoryJob) -> Self {
        let (keepers, is_scraped, verdicts, surges) = Default::default();
        Self { history, keepers, is_scraped, verdicts, surges }
    }

    /// Only the first call waits, and briefly, so that one look at an old process need not say `too-early`. It calls
    /// `wake` for a tick.
    pub(super) fn latest_verdict(&self, wake: impl FnOnce()) -> BriefVerdict {
        let interval = self.interval.values().into_iter().min().unwrap_or_default();
        if !self.is_scraped.swap(true, Ordering::Relaxed) && self.summary().snapshots >= MIN_POINTS {
            // Until now, nothing has renewed one that somebody asked for.
            if lock(&self.keepers).is_empty() {
                self.latest.clear_if_older(self.profiler.clock.now(), interval);
            }
            wake();
            self.latest.wait(FIRST_VERDICT_TIMEOUT);
        }
        self.latest.get(self.profiler.clock.now(), interval.saturating_mul(2 * STALE_AFTER).max(MIN_LIFETIME))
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
        let is_wanted = !keepers.is_empty() || self.is_scraped.load(Ordering::Relaxed);
        let Some(interval) = self.interval.values().into_iter().min().filter(|_| is_wanted) else { return };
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
        if !keepers.is_empty()
            && let Ok(outline) = keeper::outline(&self.profiler)
        {
            keepers.iter().for_each(|keeper| keeper.note_outline(process, outline.clone()));
        }
        if is_due && let Ok(report) = self.leaks(None) {
            keepers.iter().for_each(|keeper| keeper.note_verdict(process, report.clone()));
        }
        self.pack();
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
