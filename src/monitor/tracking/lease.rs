//! Lets tracking end when whoever began it is gone.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

pub(super) struct Lease {
    /// Differs from that of any other lease, also in another replica or after a restart.
    pub(super) id: String,
    length: Duration,
    renewed: Instant,
}

impl Lease {
    pub(super) fn new(length: Duration, now: Instant) -> Self {
        Self { id: format!("{:016x}", RandomState::new().hash_one(now)), length, renewed: now }
    }

    pub(super) fn renew(&mut self, now: Instant) {
        self.renewed = now;
    }

    pub(super) fn has_run_out(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.renewed) > self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_counts_from_its_latest_renewal() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut lease = Lease::new(Duration::from_secs(30), start);
        assert_eq!([30, 31].map(|seconds| lease.has_run_out(after(seconds))), [false, true]);
        lease.renew(after(25));
        assert_eq!([55, 56].map(|seconds| lease.has_run_out(after(seconds))), [false, true]);
    }
}
