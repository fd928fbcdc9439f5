//! Limits how often DWARF is loaded. New addresses never stop arriving in a real service.

use std::time::{Duration, Instant};

/// Loading may take this share of one core over time...
const SHARE_OF_TIME: f64 = 0.01;
/// ...and this many seconds in a burst.
const BURST_SECONDS: f64 = 9.0;
/// Even a quick load has a peak in memory, so none counts as less.
const LEAST_COST_SECONDS: f64 = 0.5;

pub(super) struct DwarfBudget {
    credit_seconds: f64,
    counted_at: Instant,
}

impl DwarfBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { credit_seconds: BURST_SECONDS, counted_at: now }
    }

    pub(super) fn allows_a_load(&mut self, now: Instant) -> bool {
        let earned = now.duration_since(self.counted_at).as_secs_f64() * SHARE_OF_TIME;
        self.credit_seconds = (self.credit_seconds + earned).min(BURST_SECONDS);
        self.counted_at = now;
        self.credit_seconds > 0.0
    }

    pub(super) fn charge(&mut self, spent: Duration) {
        self.credit_seconds -= spent.as_secs_f64().max(LEAST_COST_SECONDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constant_demand_gets_a_hundredth_of_the_time() {
        let start = Instant::now();
        let mut budget = DwarfBudget::new(start);
        let mut loads = 0;
        for second in 0..3_600 {
            if budget.allows_a_load(start + Duration::from_secs(second)) {
                budget.charge(Duration::from_secs(2));
                loads += 1;
            }
        }
        assert_eq!(loads, 23);
    }
}
