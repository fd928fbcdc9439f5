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
const MAX_CONNECTIONS: usize = 128;
/// So many are served however short memory is.
pub(super) const MIN_CONNECTIONS: usize = 24;
/// So many are kept from requests that wait, so that a probe always finds one.
const PROBE_CONNECTIONS: usize = 8;
/// Its buffers, and the largest head and parameters.
const BYTES_PER_CONNECTION: u64 = 64 << 10;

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
    waiting: Semaphore,
}

impl App {
    pub(crate) fn start(monitor: Arc<Monitor>, jobs: Jobs, token: Option<Token>) -> Result<Self> {
        if let Err(obstacle) = monitor.target().heap() {
            log::warn!(target: "heaplens", "there will be no heap profiles: {obstacle}");
        }
        Ok(Self {
            work_queue: Queue::start("heaplens-work", Some(monitor.profiler.budget.clone()))?,
            status_queue: Queue::start("heaplens-status", None)?,
            monitor,
            jobs,
            token,
            outbox: Outbox::default(),
            scrapes: Mutex::default(),
            recordings: Semaphore::new(MAX_RECORDINGS),
            uploads: Semaphore::new(MAX_UPLOADS),
            waiting: Semaphore::new(MAX_CONNECTIONS),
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

    /// As many as fit a quarter of the budget.
    pub(super) fn max_connections(&self) -> usize {
        let fitting =
            |bytes| ((bytes / 4 / BYTES_PER_CONNECTION) as usize).clamp(MIN_CONNECTIONS, MAX_CONNECTIONS);
        self.profiler().budget.whole().map_or(MAX_CONNECTIONS, fitting)
    }

    /// To be held by a request that may have to wait for the work thread.
    pub(super) fn waiting_permit(&self) -> Result<SemaphorePermit<'_>> {
        let needed = MAX_CONNECTIONS - self.waiting.available_permits() + PROBE_CONNECTIONS;
        let fits = needed < MIN_CONNECTIONS || needed < self.max_connections();
        self.waiting.try_acquire().ok().filter(|_| fits).ok_or_else(|| {
            Error::busy("too many requests are waiting for the memory that can be spared")
                .with_fix("try again shortly")
        })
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
