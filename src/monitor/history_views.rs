//! Profiles that are made from the history.

use std::time::{Duration, SystemTime};

use super::history_job::HistoryJob;
use super::profiler::START_SAMPLING;
use crate::analysis::history::{History, PackedSnapshot};
use crate::analysis::leaks::Unit;
use crate::analysis::peak::describe_time;
use crate::calendar::Utc;
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::units::{format_bytes, format_duration};

/// One of the history's snapshots, with names.
struct PastHeap {
    heap: Profile,
    seconds_ago: f64,
    /// The same in words, with the date.
    when: String,
    is_first: bool,
}

impl HistoryJob {
    /// The change in the heap over about the last `span`, with names.
    pub(crate) fn growth(&self, span: Duration) -> Result<Profile> {
        let asked = span.as_secs_f64();
        let (mut growth, covered, is_from_the_start) = self.with_heap(|history, now, heap| {
            let (growth, then) = history.growth_since(now - asked, &heap)?;
            Some((growth, now - then, history.snapshots().first()?.time == then))
        })?;
        growth.duration = Some(Duration::from_secs_f64(covered));
        if is_far_from(asked, covered) {
            let (shown, asked) = (Unit::Seconds.format(covered), format_duration(span));
            let why = if is_from_the_start { "the history begins" } else { "the nearest snapshot is from" };
            growth.note(format!("This is the change over {shown}, not {asked}: {why} then."));
        }
        self.profiler.symbolize(&mut growth);
        Ok(growth)
    }

    /// The snapshot that is nearest to `span` ago, with names.
    pub(super) fn heap_ago(&self, span: Duration) -> Result<Profile> {
        let asked = span.as_secs_f64();
        let PastHeap { mut heap, seconds_ago, when, is_first } =
            self.past_heap(|history, now| history.nearest(now - asked))?;
        let asked_in_words = format_duration(span);
        let ending = if !is_far_from(asked, seconds_ago) {
            String::new()
        } else if is_first && seconds_ago < asked {
            format!(", not {asked_in_words} ago: the history begins then")
        } else {
            format!(", not {asked_in_words} ago: no snapshot is nearer")
        };
        heap.notes.insert(0, format!("This is the heap {when}{ending}.").into());
        Ok(heap)
    }

    /// Stands in for the peak, where the target does not follow that.
    pub(super) fn highest_snapshot(&self) -> Result<Profile> {
        let PastHeap { mut heap, when, .. } = self.past_heap(|history, _| history.highest())?;
        let note = format!(
            "This is the highest snapshot of the history: {}, {when}. The true peak is not known here, and a \
             spike between two snapshots may have been higher.",
            format_bytes(heap.total(1))
        );
        heap.notes.insert(0, note.into());
        Ok(heap)
    }

    fn past_heap(&self, choose: impl FnOnce(&History, f64) -> Option<&PackedSnapshot>) -> Result<PastHeap> {
        self.profiler.check_budget_for_profile()?;
        let found = self.with_history(|history, now| {
            let snapshot = choose(history, now)?;
            let (mut heap, seconds_ago) = (history.heap_at(snapshot), (now - snapshot.time).max(0.0));
            let time = SystemTime::now().checked_sub(Duration::from_secs_f64(seconds_ago))?;
            heap.time = Some(time);
            let when = describe_time(seconds_ago, Utc::of(time).seconds());
            Some(PastHeap {
                heap,
                seconds_ago,
                when,
                is_first: history.snapshots().first()?.time == snapshot.time,
            })
        });
        let is_active = self.profiler.sampling()?.active;
        let mut past = found.ok_or_else(|| {
            if is_active {
                Error::busy("The history has no snapshot yet.")
                    .with_fix("Try again in a moment, or see /status.")
            } else {
                Error::unavailable("Sampling is off, and the history has no snapshot.")
                    .with_fix(START_SAMPLING)
            }
        })?;
        past.heap.identity = is_active.then(|| self.profiler.identity()).transpose()?;
        if let Some(note) = self.profiler.sampling_note()? {
            past.heap.note(note);
        }
        self.profiler.symbolize(&mut past.heap);
        Ok(past)
    }
}

fn is_far_from(asked: f64, given: f64) -> bool {
    (given - asked).abs() > (0.1 * asked).max(1.0)
}
