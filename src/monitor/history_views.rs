//! Profiles that are made from the history.

use std::time::Duration;

use super::history_job::HistoryJob;
use crate::analysis::leaks::Unit;
use crate::error::Result;
use crate::profile::Profile;
use crate::units::format_duration;

impl HistoryJob {
    /// The change in the heap over about the last `span`, with names.
    pub(crate) fn growth(&self, span: Duration) -> Result<Profile> {
        let asked = span.as_secs_f64();
        let (mut growth, covered, is_from_the_start) = self.with_heap(|history, now, heap| {
            let (growth, then) = history.growth_since(now - asked, &heap)?;
            Some((growth, now - then, history.snapshots().first()?.time == then))
        })?;
        growth.duration = Some(Duration::from_secs_f64(covered));
        if (covered - asked).abs() > (0.1 * asked).max(1.0) {
            let (shown, asked) = (Unit::Seconds.format(covered), format_duration(span));
            let why = if is_from_the_start { "the history begins" } else { "the nearest snapshot is from" };
            growth.note(format!("This is the change over {shown}, not {asked}: {why} then."));
        }
        self.profiler.symbolize(&mut growth);
        Ok(growth)
    }
}
