//! A thread that does blocking work for one request at a time, so that many clients cost no more memory than one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot};

use crate::error::{Error, ErrorKind, Result};
use crate::monitor::budget::{Budget, Work};
use crate::target::{own, spawn_own_thread};

const MAX_WAITING: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// By then the last answer has most likely been sent and freed.
const SETTLING_TIME: Duration = Duration::from_secs(1);

type Task = Box<dyn FnOnce() + Send>;

/// Dropping it ends the thread.
pub(super) struct Queue {
    tasks: Sender<Task>,
    permits: Semaphore,
    budget: Option<Arc<Budget>>,
}

impl Queue {
    /// With a `budget`, each task takes its turn and its share.
    pub(super) fn start(thread_name: &str, budget: Option<Arc<Budget>>) -> Result<Self> {
        let (tasks, waiting) = mpsc::channel();
        spawn_own_thread(thread_name, move || work_through(&waiting))?;
        Ok(Self { tasks, permits: Semaphore::new(MAX_WAITING), budget })
    }

    /// Refuses if too many are waiting, or once the wait has been too long.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let busy =
            || Error::busy("too many requests are waiting for the profiler").with_fix("try again shortly");
        let _permit = self.permits.try_acquire().map_err(|_| busy())?;
        let queued = Instant::now();
        self.run_admitted(move || if queued.elapsed() > MAX_WAIT { Err(busy()) } else { work() }).await
    }

    /// For the last step of a request that has already waited for its data.
    pub(super) async fn run_admitted<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((done, outcome), budget) = (oneshot::channel(), self.budget.clone());
        let _ = self.tasks.send(Box::new(move || {
            // Closed once the client has left.
            if !done.is_closed() {
                let turn = budget.as_deref().map(Budget::take_turn);
                let result = work();
                // Requests come in bursts, and taking the pages again is a quarter of a profile's time.
                if !turn.as_ref().is_some_and(Work::has_plenty) {
                    own::release_memory();
                }
                drop(turn);
                let _ = done.send(result);
            }
        }));
        let bug = |_| {
            Error::new(ErrorKind::Io, "the request failed inside heaplens")
                .with_fix("please report this as a bug")
        };
        outcome.await.map_err(bug)?
    }
}

fn work_through(waiting: &Receiver<Task>) {
    loop {
        let task = waiting.recv_timeout(SETTLING_TIME).or_else(|_| {
            own::release_memory();
            waiting.recv()
        });
        let Ok(task) = task else { return };
        let _ = catch_unwind(AssertUnwindSafe(task));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_and_work_for_those_who_left_is_skipped() {
        let (queue, done) = (Arc::new(Queue::start("test", None).unwrap()), Arc::new(AtomicUsize::new(0)));
        let (release, held) = mpsc::channel::<()>();
        queue.tasks.send(Box::new(move || held.recv().unwrap())).unwrap();
        let mut clients = tokio::task::JoinSet::new();
        for _ in 0..MAX_WAITING {
            let (queue, done) = (queue.clone(), done.clone());
            clients.spawn(async move { queue.run(move || Ok(done.fetch_add(1, Ordering::Relaxed))).await });
        }
        while queue.permits.available_permits() > 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(queue.run(|| Ok(())).await.unwrap_err().kind(), ErrorKind::Busy);

        clients.shutdown().await;
        release.send(()).unwrap();
        assert_eq!(queue.run(move || Ok(done.load(Ordering::Relaxed))).await.unwrap(), 0);
    }
}
