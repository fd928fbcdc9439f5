//! Tracking from one start until the next, and the job that attends to it.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::lease::Lease;
use super::reports::Reports;
use crate::error::Error;
use crate::monitor::Profiler;
use crate::monitor::job::{Job, Running};
use crate::sync::lock;
use crate::target::{Tracking, TrackingOptions};

const TICK: Duration = Duration::from_millis(100);

pub(super) struct Session {
    pub(super) options: TrackingOptions,
    pub(super) reports: Reports,
    /// Without one, tracking stays on until it is stopped. It outlives the stop only if it caused it.
    pub(super) lease: Option<Lease>,
    /// `None` after the stop.
    pub(super) thread: Option<Running<TrackJob>>,
}

pub(super) struct TrackJob {
    pub(super) profiler: Arc<Profiler>,
    pub(super) reports: Reports,
    pub(super) latest: Weak<Mutex<Option<Session>>>,
}

impl Session {
    pub(super) fn is_on(&self) -> bool {
        self.thread.is_some()
    }

    pub(super) fn stop(&mut self, tracking: &dyn Tracking) {
        tracking.stop();
        self.thread = None;
        self.reports.finish();
    }
}

impl Job for TrackJob {
    const PURPOSE: &str = "sends tracking's reports";

    /// The lease comes first, so that it runs out even if the reports keep failing.
    fn tick(&self) -> Duration {
        if let (Some(latest), Ok(tracking)) = (self.latest.upgrade(), self.profiler.target().tracking())
            && let Some(session) = lock(&latest).as_mut().filter(|session| session.is_on())
            && session.lease.as_ref().is_some_and(|lease| lease.has_run_out(self.profiler.clock.now()))
        {
            session.stop(tracking);
        }
        self.reports.catch_up();
        TICK
    }

    fn failure(&self) -> Option<Error> {
        self.reports.failure()
    }
}
