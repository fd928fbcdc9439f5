//! The time that the monitor goes by. Tests set it, so that none has to sleep.

use std::time::{Duration, Instant};

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Instant;

    fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// Stands still until it is told to move.
#[cfg(test)]
pub(crate) struct TestClock(std::sync::Mutex<Instant>);

#[cfg(test)]
impl TestClock {
    pub(crate) fn new() -> Self {
        Self(Instant::now().into())
    }

    pub(crate) fn advance(&self, by: Duration) {
        *self.0.lock().unwrap() += by;
    }
}

#[cfg(test)]
impl Clock for TestClock {
    fn now(&self) -> Instant {
        *self.0.lock().unwrap()
    }
}
