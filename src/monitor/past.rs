//! The heap at another time than now: at its peak, a while ago, or all along.

use std::time::{Duration, SystemTime};

use super::Profiler;
use super::history_job::HistoryJob;
use crate::analysis::history::History;
use crate::analysis::peak::Peak;
use crate::analysis::timeline::{self, Sources, Timeline};
use crate::error::{Error, Result};
use crate::profile::{Pattern, Profile, THREAD_LABEL, ViewOptions};
use crate::units::parse_duration;

/// The page holds several copies of a timeline while it is put together.
const TIMELINE_PART: u64 = 32;
/// The peak's profile lies beside a copy of the history's stacks, and is added to that.
const TIMELINE_PEAK_PART: u64 = 4;

/// The value of `at=` and `--at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum At {
    Peak,
    Ago(Duration),
}

impl At {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("peak") {
            return Ok(Self::Peak);
        }
        parse_duration(text)
            .map(Self::Ago)
            .map_err(|error| error.with_fix("write `peak`, or how long ago, like 90, 30s, 10m or 1h30m"))
    }

    /// For a flamegraph.
    pub(crate) fn title(self) -> &'static str {
        if self == Self::Peak { "The heap at its highest" } else { "The heap at an earlier time" }
    }

    /// Fails if a view with these options needs what is not kept of that moment.
    pub(crate) fn check(self, options: &ViewOptions) -> Result<()> {
        if let Some(metric @ ("alloc_space" | "alloc_objects")) = options.metric.as_deref() {
            return Err(Error::invalid_option(format!("{metric} is not kept for an earlier moment"))
                .with_fix("choose inuse_space or inuse_objects"));
        }
        if self != Self::Peak && options.group_by == Some(THREAD_LABEL) {
            return Err(Error::invalid_option("the history does not keep threads")
                .with_fix("group by span, or ask for the peak"));
        }
        Ok(())
    }
}

impl Profiler {
    /// The heap at its highest, with addresses and mappings. `None` if the target does not follow its peak.
    fn unnamed_peak(&self, budget: impl Fn(u64) -> u64) -> Result<Option<(Peak, Profile)>> {
        let (is_active, identity) = (self.sampling()?.active, self.identity()?);
        let _work = self.budget.begin_at_once();
        self.check_budget_for_profile()?;
        let found = self.target().heap()?.peak(self.budget().map(budget))?;
        // A stop clears the samples, and the peak with them.
        let Some((mut heap, ago)) = found.filter(|(heap, _)| is_active || heap.samples.len() > 0) else {
            return Ok(None);
        };
        (heap.time, heap.identity) = (SystemTime::now().checked_sub(ago), Some(identity));
        heap.default_metric = Some("inuse_space".to_owned());
        self.stamp(&mut heap)?;
        Ok(Some((Peak::of(&heap, ago), heap)))
    }

    /// With names, and a note that says when that was.
    pub(crate) fn heap_at(&self, at: At, history: Result<&HistoryJob>) -> Result<Profile> {
        if let At::Ago(span) = at {
            return history?.heap_ago(span);
        }
        // The rest is for the names and the output.
        let Some((peak, mut heap)) = self.unnamed_peak(|bytes| bytes / 3 * 2)? else {
            return history
                .map_err(|error| error.about("Only snapshots can show a peak here"))?
                .highest_snapshot();
        };
        let sentences: Vec<String> = [peak.describe()].into_iter().chain(peak.caveat()).collect();
        heap.notes.insert(0, sentences.join(" ").into());
        if let Some(note) = self.sampling_note()? {
            heap.note(note);
        }
        self.symbolize(&mut heap);
        Ok(heap)
    }

    /// Without a history, it has only the peak.
    pub(crate) fn timeline(&self, history: Option<&HistoryJob>, skip: Option<&Pattern>) -> Result<Timeline> {
        let build = |history: &History, now: f64| {
            let peak = self.unnamed_peak(|bytes| bytes / TIMELINE_PEAK_PART)?;
            let mut sources = Sources::new(history);
            if let Some((peak, heap)) = peak.filter(|(peak, _)| peak.bytes > 0) {
                sources.add_peak(peak, &heap, now - peak.seconds_ago);
            }
            let unix_now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
            let began = history.snapshots().first().map(|first| unix_now - (now - first.time));
            self.symbolize(&mut sources.stacks);
            let max_bytes = self.budget().map_or(usize::MAX, |bytes| (bytes / TIMELINE_PART) as usize);
            Ok(Timeline { began, ..sources.timeline(skip, max_bytes.min(timeline::MAX_BYTES))? })
        };
        self.check_budget_for_profile()?;
        match history {
            Some(history) => history.with_history(build),
            None => build(&History::default(), 0.0),
        }
    }
}
