//! The routes, and the limits that keep them harmless.

mod dispatch;
mod engine;
mod guard;
mod listener;
mod paced;
mod params;
mod problems;
mod queue;
mod reply;
mod routes;
mod server;
mod service;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use self::guard::Token;
pub(crate) use self::problems::record as record_problem;
use self::queue::Queue;
use self::reply::Outbox;
pub use self::server::Server;
pub use self::service::Service;
use crate::capture::watch::{self, Watch};
use crate::capture::{Finding, Profiler};
use crate::error::Result;

const MAX_TIMED_REQUESTS: usize = 16;
const MAX_UPLOADS: usize = 4;

/// What the routes of one server share.
pub(crate) struct App {
    profiler: Arc<Profiler>,
    watch: Watch,
    token: Option<Token>,
    queue: Queue,
    outbox: Outbox,
    timed_requests: Semaphore,
    uploads: Semaphore,
}

impl App {
    pub(crate) fn start(
        profiler: Arc<Profiler>,
        token: Option<Token>,
        settings: watch::Settings,
    ) -> Result<Self> {
        if let Err(obstacle) = profiler.source().sampling() {
            log::warn!(target: "heaplens", "there will be no heap profiles: {obstacle}");
        }
        if let Some(limit) = settings.memory_limit {
            profiler.set_memory_limit(limit);
        }
        Ok(Self {
            watch: Watch::start(profiler.clone(), settings)?,
            profiler,
            token,
            queue: Queue::start()?,
            outbox: Outbox::default(),
            timed_requests: Semaphore::new(MAX_TIMED_REQUESTS),
            uploads: Semaphore::new(MAX_UPLOADS),
        })
    }

    /// The whole self-check, gravest first.
    fn findings(&self) -> Vec<Finding> {
        let mut findings = [self.profiler.findings(), self.watch.findings()].concat();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }
}
