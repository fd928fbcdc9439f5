//! The time that the monitor goes by. Tests set it, so that none has to sleep.

use std::time::{Duration, Instant};

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Instant;

    /// Moves only while this thread runs, where that can be told. Only differences mean anything.
    fn work_time(&self) -> Duration;

    fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn work_time(&self) -> Duration {
        #[cfg(profiling)]
        return heaplens_recorder::clock::thread_cpu_time();
        #[cfg(not(profiling))]
        return Duration::ZERO;
    }
}

/// Stands still until it is told to move.
#[cfg(test)]
pub(crate) struct TestClock {
    start: Instant,
    passed: std::sync::Mutex<Duration>,
}

#[cfg(test)]
impl TestClock {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), passed: Default::default() }
    }

    pub(crate) fn advance(&self, by: Duration) {
        *self.passed.lock().unwrap() += by;
    }
}

#[cfg(test)]
impl Clock for TestClock {
    fn now(&self) -> Instant {
        self.start + self.work_time()
    }

    fn work_time(&self) -> Duration {
        *self.passed.lock().unwrap()
    }
}
