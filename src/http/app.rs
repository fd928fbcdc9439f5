//! What the routes of one server share.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Token;
use super::queue::Queue;
use super::reply::Outbox;
use crate::analysis::scrapes::Scrapes;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::monitor::{Jobs, Monitor, Profiler};

const MAX_RECORDINGS: usize = 16;
const MAX_UPLOADS: usize = 4;

pub(crate) struct App {
    pub(super) monitor: Arc<Monitor>,
    pub(super) jobs: Jobs,
    pub(super) token: Option<Token>,
    /// For whatever takes, names or draws a profile.
    pub(super) work_queue: Queue,
    /// For the routes that probes and scrapers ask, which must not wait behind a drawing.
    pub(super) status_queue: Queue,
    pub(super) outbox: Outbox,
    pub(super) scrapes: Mutex<Scrapes>,
    recordings: Semaphore,
    uploads: Semaphore,
}

impl App {
    pub(crate) fn start(monitor: Arc<Monitor>, jobs: Jobs, token: Option<Token>) -> Result<Self> {
        if let Err(obstacle) = monitor.target().heap() {
            log::warn!(target: "heaplens", "there will be no heap profiles: {obstacle}");
        }
        Ok(Self {
            monitor,
            jobs,
            token,
            work_queue: Queue::start("heaplens-work")?,
            status_queue: Queue::start("heaplens-status")?,
            outbox: Outbox::default(),
            scrapes: Mutex::default(),
            recordings: Semaphore::new(MAX_RECORDINGS),
            uploads: Semaphore::new(MAX_UPLOADS),
        })
    }

    pub(super) fn profiler(&self) -> &Arc<Profiler> {
        &self.monitor.profiler
    }

    /// The whole self-check, the most severe first.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let mut findings = [self.profiler().findings(), self.jobs.findings()].concat();
        findings.sort_by_key(|finding| Reverse(finding.severity));
        findings
    }

    /// To be held while a request waits for its `seconds` to pass.
    pub(super) fn recording_permit(&self) -> Result<SemaphorePermit<'_>> {
        let busy = |_| Error::busy("too many profiles are being recorded").with_fix("try again shortly");
        self.recordings.try_acquire().map_err(busy)
    }

    /// To be held for as long as a request's body is.
    pub(super) fn upload_permit(&self) -> Result<SemaphorePermit<'_>> {
        let busy = |_| Error::busy("too many uploads are in progress").with_fix("try again shortly");
        self.uploads.try_acquire().map_err(busy)
    }
}
