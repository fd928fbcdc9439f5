//! When the next snapshot is due: often at first, and less often if snapshots are costly.

use std::time::Duration;

pub(super) const SHARE_OF_A_CORE: f64 = 0.005;
/// Seconds between the first snapshots, and the age at which a request gets a fresh one.
const MIN_SPACING: f64 = 5.0;
/// Seconds of work that may be done ahead of the share.
const BURST: f64 = 0.1;

/// Times are seconds from the start of the history.
pub(super) struct Pace {
    interval: f64,
    latest: Option<f64>,
    /// How long the last two snapshots took.
    costs: [f64; 2],
    /// When the snapshots so far will have been paid for.
    paid_at: f64,
}

impl Pace {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval: interval.as_secs_f64(), latest: None, costs: [0.0; 2], paid_at: 0.0 }
    }

    pub(super) fn note_snapshot(&mut self, at: f64, took: f64) {
        self.costs = [self.costs[1], took];
        self.paid_at = self.paid_at.max(at) + self.cost() / SHARE_OF_A_CORE;
        self.latest = Some(at);
    }

    pub(super) fn next_due(&self) -> f64 {
        self.not_before(|latest| (latest / 12.0).max(MIN_SPACING))
    }

    /// From when on a request may take a snapshot ahead of time.
    pub(super) fn next_allowed(&self) -> f64 {
        self.not_before(|_| MIN_SPACING)
    }

    /// The time between the latest snapshot and the next.
    pub(super) fn spacing(&self) -> f64 {
        self.latest.map_or(self.closest_spacing(), |latest| self.next_due() - latest)
    }

    pub(super) fn closest_spacing(&self) -> f64 {
        self.interval.min(MIN_SPACING)
    }

    /// The least history that a verdict may rest on: a minute, unless the interval asks for haste.
    pub(super) fn least_span(&self) -> f64 {
        12.0 * self.closest_spacing()
    }

    /// What a snapshot takes, if that holds snapshots well below the pace that was asked for.
    pub(super) fn excessive_cost(&self) -> Option<Duration> {
        (self.spacing() > 2.0 * self.interval).then(|| Duration::from_secs_f64(self.cost()))
    }

    /// By the clock, since the work may be another process's. One slow snapshot may only have been paused.
    fn cost(&self) -> f64 {
        self.costs[0].min(self.costs[1])
    }

    fn not_before(&self, spacing: impl Fn(f64) -> f64) -> f64 {
        let due = self.latest.map_or(0.0, |latest| latest + spacing(latest).min(self.interval));
        due.max(self.paid_at - BURST / SHARE_OF_A_CORE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn an_hour(cost: impl Fn(usize) -> f64) -> (Vec<f64>, Pace) {
        let (mut pace, mut times) = (Pace::new(Duration::from_secs(30)), Vec::new());
        while pace.next_due() < 3_600.0 {
            let now = pace.next_due();
            pace.note_snapshot(now, cost(times.len()));
            times.push(now);
        }
        (times, pace)
    }

    #[test]
    fn snapshots_begin_close_together_and_settle_at_the_interval() {
        let (times, pace) = an_hour(|_| 0.002);
        assert_eq!((times[12], pace.spacing().round(), pace.excessive_cost()), (60.0, 30.0, None));
    }

    #[test]
    fn costly_snapshots_are_held_to_their_share() {
        let (times, pace) = an_hour(|_| 0.6);
        // The first is free, and the last is paid for after the hour.
        let spent = 0.6 * (times.len() - 2) as f64;
        assert!((0.9..=1.01).contains(&(spent / 3_600.0 / SHARE_OF_A_CORE)), "{spent}");
        assert_eq!(pace.excessive_cost(), Some(Duration::from_millis(600)));
    }

    #[test]
    fn one_pause_of_the_process_does_not_stop_the_history() {
        assert_eq!(an_hour(|nth| if nth == 20 { 60.0 } else { 0.002 }).0, an_hour(|_| 0.002).0);
    }
}
