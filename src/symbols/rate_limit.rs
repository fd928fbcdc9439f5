//! Limits how much DWARF a live service reads over time. New addresses never stop arriving, and where
//! hundreds of megabytes are compressed or in one unit, even one costs a second.

use std::time::Instant;

use crate::units::MIB;

/// About 1% of a core. Bytes are counted rather than time, so that a busy machine loses no lines.
const BYTES_PER_SECOND: f64 = 3.0 * MIB as f64;
const BURST_BYTES: f64 = 4096.0 * MIB as f64;

pub(super) struct RateLimit {
    credit: f64,
    counted_at: Instant,
}

impl RateLimit {
    pub(super) fn new(now: Instant) -> Self {
        Self { credit: BURST_BYTES, counted_at: now }
    }

    pub(super) fn allows_read(&mut self, now: Instant) -> bool {
        let earned = now.duration_since(self.counted_at).as_secs_f64() * BYTES_PER_SECOND;
        self.credit = (self.credit + earned).min(BURST_BYTES);
        self.counted_at = now;
        self.credit > 0.0
    }

    pub(super) fn charge(&mut self, bytes: u64) {
        self.credit -= bytes as f64;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Of an hour's scrapes, one every 15 s, that each have new addresses.
    fn allowed(bytes: u64) -> usize {
        let start = Instant::now();
        let mut rate_limit = RateLimit::new(start);
        let scrape = |&nth: &u64| {
            rate_limit
                .allows_read(start + Duration::from_secs(15 * nth))
                .then(|| rate_limit.charge(bytes))
                .is_some()
        };
        (0..240).filter(scrape).count()
    }

    #[test]
    fn only_huge_reads_ever_wait() {
        assert_eq!((allowed(40 * MIB), allowed(500 * MIB)), (240, 30));
    }
}
