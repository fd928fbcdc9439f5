//! Exact tracking: starting, stopping, and reporting sites as they grow.

mod lease;
pub(crate) mod listing;
mod reports;
mod session;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::lease::Lease;
use self::listing::Listing;
use self::reports::Reports;
use self::session::{Session, TrackJob};
use super::Profiler;
use super::job::{Health, Running};
use crate::error::{Error, Result};
use crate::profile::{Profile, ViewOptions};
use crate::sync::lock;
use crate::target::{TrackedBlocks, TrackingOptions};
use crate::units::{format_bytes, format_count, format_duration};

pub(crate) struct TrackingControl {
    profiler: Arc<Profiler>,
    latest: Arc<Mutex<Option<Session>>>,
    /// Of every session's job.
    pub(super) health: Health,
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
        Self { profiler, latest: Arc::default(), health: Health::default() }
    }

    /// Gives the ID of the lease, if this call began tracking with one. Starting again with the same options
    /// keeps what has been tracked. It never adds a lease, and without one it asks for tracking to stay on.
    pub(crate) fn start(&self, options: TrackingOptions, lease: Option<Duration>) -> Result<Option<String>> {
        let (tracking, mut latest) = (self.profiler.target().tracking()?, lock(&self.latest));
        match latest.as_mut().filter(|session| session.is_on()) {
            Some(session) if session.options == options => {
                session.lease.take_if(|_| lease.is_none());
                return Ok(None);
            }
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
        tracking.start(options, self.profiler.check_budget_for_tracking(options.min_alloc_size)?);
        *latest = None;
        let (profiler, reports) = (self.profiler.clone(), Reports::new(self.profiler.clone()));
        let job = TrackJob { profiler, reports: reports.clone(), latest: Arc::downgrade(&self.latest) };
        let thread =
            Running::start("heaplens-track", job, self.health.clone()).inspect_err(|_| tracking.stop())?;
        let lease = lease.map(|length| Lease::new(length, self.profiler.clock.now()));
        let id = lease.as_ref().map(|lease| lease.id.clone());
        *latest = Some(Session { options, reports, lease, thread: Some(thread) });
        Ok(id)
    }

    /// Never starts tracking again, since the result would then have a gap.
    pub(crate) fn renew(&self, id: &str) -> Result<TrackingOptions> {
        match lock(&self.latest).as_mut().filter(|session| session.is_on()) {
            Some(Session { options, lease: Some(lease), .. }) if lease.id == id => {
                lease.renew(self.profiler.clock.now());
                Ok(*options)
            }
            _ => Err(Error::unavailable(
                "that lease has ended: it ran out, or tracking was stopped or taken over",
            )
            .with_fix("POST /tracking/start with lease= for a new one")),
        }
    }

    /// The result stays readable until the next start.
    pub(crate) fn stop(&self) -> Result<()> {
        let tracking = self.profiler.target().tracking()?;
        if let Some(session) = lock(&self.latest).as_mut().filter(|session| session.is_on()) {
            session.lease = None;
            session.stop(tracking);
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
            active: session.is_on(),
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
        if !session.is_on() && session.lease.is_some() {
            blocks
                .profile
                .note("Tracking ended by itself, because whoever began it stopped renewing its lease.");
        }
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
