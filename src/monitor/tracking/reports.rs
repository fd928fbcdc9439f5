//! Names the sites that the tracker reports as they grow, and keeps the latest.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::listing::{BYTES_PER_DEEP_SITE, Report, SiteDetails, indexed_samples, indexed_view};
use crate::error::{Error, Result};
use crate::monitor::Profiler;
use crate::profile::ViewOptions;
use crate::sync::lock;
use crate::target::{Growth, GrowthReports};

const MAX_REPORTS: usize = 100;

/// Clones share their reports.
#[derive(Clone)]
pub(super) struct Reports {
    profiler: Arc<Profiler>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    latest: VecDeque<Report>,
    count: usize,
    /// Why the latest reports were dropped.
    failure: Option<Error>,
    /// A tick that comes after the stop must not take the next session's reports.
    is_finished: bool,
}

impl Reports {
    pub(super) fn new(profiler: Arc<Profiler>) -> Self {
        Self { profiler, log: Arc::default() }
    }

    pub(super) fn catch_up(&self) {
        self.collect(&mut lock(&self.log));
    }

    pub(super) fn failure(&self) -> Option<Error> {
        let log = lock(&self.log);
        log.failure.clone().filter(|_| !log.is_finished)
    }

    /// Call it after tracking has stopped.
    pub(super) fn finish(&self) {
        let mut log = lock(&self.log);
        self.collect(&mut log);
        log.is_finished = true;
    }

    /// Oldest first, and how many others there have been.
    pub(super) fn latest(&self) -> (Vec<Report>, usize) {
        let mut log = lock(&self.log);
        self.collect(&mut log);
        (log.latest.iter().cloned().collect(), log.count - log.latest.len())
    }

    fn collect(&self, log: &mut Log) {
        let (false, Ok(tracking)) = (log.is_finished, self.profiler.target().tracking()) else { return };
        let mut reports = tracking.take_reports();
        log.count += reports.count;
        // The budget takes some reading, and most ticks have no report.
        if reports.count > 0 {
            self.drop_what_does_not_fit(log, &mut reports);
        }
        if reports.kept.is_empty() {
            return;
        }
        let named = self.name(reports);
        log.failure = named.as_ref().err().cloned();
        for report in named.unwrap_or_default() {
            #[cfg(feature = "tracing")]
            emit(&report);
            if log.latest.len() == MAX_REPORTS {
                log.latest.pop_front();
            }
            log.latest.push_back(report);
        }
    }

    /// The oldest go, until the reports take at most an eighth of the budget.
    fn drop_what_does_not_fit(&self, log: &mut Log, new: &mut GrowthReports) {
        let Some(whole) = self.profiler.budget.whole() else { return };
        let fitting = (whole / 8 / BYTES_PER_DEEP_SITE) as usize;
        new.kept.drain(..new.kept.len().saturating_sub(fitting));
        log.latest.drain(..log.latest.len().saturating_sub(fitting - new.kept.len()));
    }

    fn name(&self, GrowthReports { mut profile, kept, .. }: GrowthReports) -> Result<Vec<Report>> {
        if self.profiler.stamp(&mut profile).is_ok() {
            self.profiler.symbolize(&mut profile);
        }
        let view = indexed_view(&profile, &ViewOptions::default())?;
        let (blame, samples) = (view.blame(), indexed_samples(&view).collect::<BTreeMap<_, _>>());
        let report = |Growth { sample, bytes, after }| {
            Some(Report {
                details: SiteDetails::of(*samples.get(&sample)?, &blame),
                bytes,
                after_seconds: after.as_secs_f64(),
            })
        };
        Ok(kept.into_iter().filter_map(report).collect())
    }
}

#[cfg(feature = "tracing")]
fn emit(report: &Report) {
    let SiteDetails { function, location, stack, span, .. } = &report.details;
    tracing::warn!(
        target: "heaplens",
        bytes = report.bytes,
        function,
        location,
        span,
        stack = stack.join(" < "),
        "{function} now holds {} in tracked blocks",
        crate::units::format_bytes(report.bytes)
    );
}
