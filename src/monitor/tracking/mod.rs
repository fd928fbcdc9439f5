//! Exact tracking: starting, stopping, and reporting sites as they grow.

pub(crate) mod listing;
mod reports;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::listing::Listing;
use self::reports::ReportJob;
use super::Profiler;
use super::job::Running;
use crate::error::{Error, Result};
use crate::profile::{Profile, ViewOptions};
use crate::sync::lock;
use crate::target::{TrackedBlocks, TrackingOptions};
use crate::units::{format_bytes, format_count, format_duration};

pub(crate) struct TrackingControl {
    profiler: Arc<Profiler>,
    latest: Mutex<Option<Session>>,
}

/// From a start of tracking until the next one.
struct Session {
    options: TrackingOptions,
    reports: ReportJob,
    /// `None` after the stop.
    thread: Option<Running<ReportJob>>,
}

/// What tracking has found.
pub(crate) struct Tracked {
    /// With names and notes.
    pub(crate) blocks: TrackedBlocks,
    /// With no sites yet.
    summary: Listing,
}

impl TrackingControl {
    pub(super) fn new(profiler: Arc<Profiler>) -> Self {
        Self { profiler, latest: Mutex::new(None) }
    }

    /// Starting again with the same options changes nothing.
    pub(crate) fn start(&self, options: TrackingOptions) -> Result<()> {
        let (tracking, mut latest) = (self.profiler.target().tracking()?, lock(&self.latest));
        match latest.as_ref().filter(|session| session.thread.is_some()) {
            Some(session) if session.options == options => return Ok(()),
            Some(Session { options, .. }) => {
                return Err(Error::unavailable(format!(
                    "tracking is already on, with min_alloc_size={} and backtrace_every={}",
                    format_bytes(options.min_alloc_size),
                    format_bytes(options.backtrace_every)
                ))
                .with_fix("POST /tracking/stop first"));
            }
            None => {}
        }
        self.profiler.check_budget_for_tracking(options.min_alloc_size)?;
        tracking.start(options)?;
        *latest = None;
        let reports = ReportJob::new(self.profiler.clone());
        let thread = Running::start("heaplens-track", reports.clone()).inspect_err(|_| tracking.stop())?;
        *latest = Some(Session { options, reports, thread: Some(thread) });
        Ok(())
    }

    /// The result stays readable until the next start.
    pub(crate) fn stop(&self) -> Result<()> {
        let tracking = self.profiler.target().tracking()?;
        if let Some(session) = lock(&self.latest).as_mut().filter(|session| session.thread.is_some()) {
            tracking.stop();
            session.thread = None;
            session.reports.finish();
        }
        Ok(())
    }

    /// What is live now, or was at the stop. `None` before the first start.
    pub(crate) fn result(&self) -> Result<Option<Tracked>> {
        let (tracking, latest) = (self.profiler.target().tracking()?, lock(&self.latest));
        let Some(session) = &*latest else { return Ok(None) };
        self.profiler.check_budget_for_profile()?;
        let (reports, reports_dropped) = session.reports.latest();
        let mut blocks = tracking.blocks(self.profiler.budget());
        let summary = Listing {
            active: session.thread.is_some(),
            options: session.options,
            seconds: blocks.profile.duration.unwrap_or_default().as_millis() as f64 / 1000.0,
            missed_objects: blocks.missed_objects,
            missed_bytes: blocks.missed_bytes,
            reports,
            reports_dropped,
            bytes: 0,
            objects: 0,
            sites: Vec::new(),
            notes: Vec::new(),
        };
        let oldest = blocks.holdings.iter().map(|holding| holding.oldest_seconds).fold(0.0, f64::max);
        describe(&mut blocks.profile, &summary, Duration::from_secs_f64(oldest));
        self.profiler.stamp(&mut blocks.profile)?;
        self.profiler.symbolize(&mut blocks.profile);
        Ok(Some(Tracked { blocks, summary }))
    }
}

impl Tracked {
    /// With the sites that `options` let through.
    pub(crate) fn into_listing(self, options: &ViewOptions, budget: Option<u64>) -> Result<Listing> {
        self.summary.with_sites(&self.blocks, options, budget)
    }
}

fn describe(profile: &mut Profile, summary: &Listing, oldest: Duration) {
    profile.note(format!(
        "Exact: blocks of {} or more that were allocated or grew during tracking, and {}. The oldest is {} old; \
         group_by=age sorts them by age.",
        format_bytes(summary.options.min_alloc_size),
        if summary.active { "are still live" } else { "were live when it stopped" },
        format_duration(oldest),
    ));
    if summary.missed_objects > 0 {
        profile.note(format!(
            "The table was full, so {} allocations ({}) were missed. Start again with a larger min_alloc_size.",
            format_count(summary.missed_objects),
            format_bytes(summary.missed_bytes)
        ));
    }
}
