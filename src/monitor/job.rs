//! Runs a background job on a thread of its own.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::error::Result;
use crate::target::spawn_own_thread;

/// A job never sleeps itself, so a test can drive it with a clock of its own.
pub(super) trait Job: Send + Sync + 'static {
    /// Does what is due, and gives the time after which it should be called again.
    fn tick(&self) -> Duration;
}

/// Dropping it ends the thread after its current tick, without waiting for that.
pub(super) struct Running<J> {
    job: Arc<J>,
    wake: Sender<()>,
}

impl<J: Job> Running<J> {
    pub(super) fn start(thread_name: &str, job: J) -> Result<Self> {
        let (job, (wake, woken)) = (Arc::new(job), mpsc::channel());
        let ticked = job.clone();
        spawn_own_thread(thread_name, move || {
            while woken.recv_timeout(ticked.tick()) != Err(RecvTimeoutError::Disconnected) {}
        })?;
        Ok(Self { job, wake })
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
