//! Runs a background job on a thread of its own, and keeps it running.

use std::any::Any;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::sync::lock;
use crate::target::spawn_own_thread;

/// The wait doubles with each panic in a row, since the application's hook prints every one.
const FIRST_WAIT_AFTER_PANIC: Duration = Duration::from_millis(250);
const MAX_WAIT_AFTER_PANIC: Duration = Duration::from_secs(30);

/// A job never sleeps itself, so a test can drive it with a clock of its own.
pub(super) trait Job: Send + Sync + 'static {
    /// Completes "The job that ...".
    const PURPOSE: &str;

    /// Does what is due, and gives the time after which it should be called again.
    fn tick(&self) -> Duration;

    /// Why the latest attempt came to nothing. It is asked after each tick.
    fn failure(&self) -> Option<Error>;
}

/// Dropping it ends the thread after its current tick, without waiting for that.
pub(super) struct Running<J> {
    job: Arc<J>,
    wake: Sender<()>,
    pub(super) health: Health,
}

/// What has gone wrong in a job. Reading it never waits for the job. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<Mutex<Troubles>>);

#[derive(Default)]
struct Troubles {
    /// Goes with the next tick that has none.
    failure: Option<Finding>,
    /// Stays, since what that tick was doing is lost.
    panic: Option<Finding>,
    panics_in_a_row: u32,
}

impl<J: Job> Running<J> {
    pub(super) fn start(thread_name: &str, job: J, health: Health) -> Result<Self> {
        let (job, (wake, woken)) = (Arc::new(job), mpsc::channel());
        let (ticked, watcher) = (job.clone(), health.clone());
        spawn_own_thread(thread_name, move || {
            while woken.recv_timeout(watcher.tick(&*ticked)) != Err(RecvTimeoutError::Disconnected) {}
        })?;
        Ok(Self { job, wake, health })
    }

    /// Brings the next tick forward to now.
    pub(super) fn wake(&self) {
        let _ = self.wake.send(());
    }
}

impl<J> Deref for Running<J> {
    type Target = J;

    fn deref(&self) -> &J {
        &self.job
    }
}

impl Health {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let troubles = lock(&self.0);
        troubles.panic.iter().chain(&troubles.failure).cloned().collect()
    }

    /// Ticks the job, notes how that went, and gives the time until the next tick.
    pub(super) fn tick<J: Job>(&self, job: &J) -> Duration {
        let outcome = catch_unwind(AssertUnwindSafe(|| (job.tick(), job.failure())));
        let mut troubles = lock(&self.0);
        match outcome {
            Ok((wait, failure)) => {
                troubles.panics_in_a_row = 0;
                troubles.failure = failure.map(|failure| {
                    warning::<J>("fails", &failure.to_string(), "It is tried again by itself.")
                });
                wait
            }
            Err(panic) => {
                let fix = "It goes on, but some of its work is lost. Please report this as a bug.";
                troubles.panic = Some(warning::<J>("has panicked", message(&*panic), fix));
                let wait = FIRST_WAIT_AFTER_PANIC * (1 << troubles.panics_in_a_row.min(16));
                troubles.panics_in_a_row = troubles.panics_in_a_row.saturating_add(1);
                wait.min(MAX_WAIT_AFTER_PANIC)
            }
        }
    }
}

fn warning<J: Job>(what: &str, why: &str, fix: &str) -> Finding {
    let cause = format!("The job that {} {what}: {}.", J::PURPOSE, why.trim_end_matches('.'));
    Finding::new(Severity::Warning, cause, fix)
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref().copied()).unwrap_or("it gave no reason")
}
