//! When the next snapshot is due: often at first, and less often if snapshots are costly.

use std::time::Duration;

pub(super) const SHARE_OF_A_CORE: f64 = 0.005;
/// Seconds between the first snapshots, and the age at which a request gets a fresh one.
const MIN_SPACING: f64 = 5.0;
/// Seconds of work that may be done ahead of the share.
const BURST: f64 = 0.1;
/// So that one reading during which the process was paused does not end them.
const MAX_PARTS_SPACING: f64 = 600.0;

/// Times are seconds from the start of the history.
pub(super) struct Schedule {
    interval: f64,
    latest: Option<f64>,
    /// How long the last two snapshots took.
    costs: [f64; 2],
    /// When the time spent on snapshots so far will be back within its share.
    paid_at: f64,
    /// The same for reading the parts of memory. That is slow in a large process, and must not hold up snapshots.
    parts_paid_at: f64,
}

impl Schedule {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval: interval.as_secs_f64(),
            latest: None,
            costs: [0.0; 2],
            paid_at: 0.0,
            parts_paid_at: 0.0,
        }
    }

    pub(super) fn set_interval(&mut self, interval: Duration) {
        self.interval = interval.as_secs_f64();
    }

    pub(super) fn note_snapshot(&mut self, at: f64, took: f64) {
        self.costs = [self.costs[1], took];
        self.paid_at = self.paid_at.max(at) + self.cost() / SHARE_OF_A_CORE;
        self.latest = Some(at);
    }

    /// A very short interval asks for a quick verdict, and gets a share that is larger in proportion.
    pub(super) fn note_parts(&mut self, at: f64, took: f64) {
        let share = SHARE_OF_A_CORE * MIN_SPACING / self.min_spacing();
        self.parts_paid_at = (self.parts_paid_at.max(at) + took / share).min(at + MAX_PARTS_SPACING);
    }

    /// From when on a snapshot comes with the parts of memory.
    pub(super) fn parts_due(&self) -> f64 {
        self.parts_paid_at - BURST / SHARE_OF_A_CORE * self.min_spacing() / MIN_SPACING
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
        self.latest.map_or(self.min_spacing(), |latest| self.next_due() - latest)
    }

    pub(super) fn min_spacing(&self) -> f64 {
        self.interval.min(MIN_SPACING)
    }

    /// The shortest history that a verdict may rest on: a minute, or twelve intervals if that is less.
    pub(super) fn min_span(&self) -> f64 {
        12.0 * self.min_spacing()
    }

    /// What a snapshot takes, if that holds snapshots well below the rate that was asked for.
    pub(super) fn excessive_cost(&self) -> Option<Duration> {
        (self.spacing() > 2.0 * self.interval).then(|| Duration::from_secs_f64(self.cost()))
    }

    /// The lesser of two, as the first has more to do.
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

    fn an_hour(cost: impl Fn(usize) -> f64) -> (Vec<f64>, Schedule) {
        let (mut schedule, mut times) = (Schedule::new(Duration::from_secs(30)), Vec::new());
        while schedule.next_due() < 3_600.0 {
            let now = schedule.next_due();
            schedule.note_snapshot(now, cost(times.len()));
            times.push(now);
        }
        (times, schedule)
    }

    #[test]
    fn snapshots_begin_close_together_and_settle_at_the_interval() {
        let (times, schedule) = an_hour(|_| 0.002);
        assert_eq!((times[12], schedule.spacing().round(), schedule.excessive_cost()), (60.0, 30.0, None));
    }

    #[test]
    fn costly_snapshots_are_held_to_their_share() {
        let (times, schedule) = an_hour(|_| 0.6);
        // The first is free, and the last is paid for after the hour.
        let spent = 0.6 * (times.len() - 2) as f64;
        assert!((0.9..=1.01).contains(&(spent / 3_600.0 / SHARE_OF_A_CORE)), "{spent}");
        assert_eq!(schedule.excessive_cost(), Some(Duration::from_millis(600)));
    }

    #[test]
    fn slow_readings_of_the_parts_are_rare_and_hold_up_no_snapshot() {
        let mut schedule = Schedule::new(Duration::from_secs(30));
        schedule.note_snapshot(0.0, 0.002);
        schedule.note_parts(0.0, 1.0);
        assert_eq!((schedule.next_due(), schedule.parts_due()), (5.0, 180.0));
    }

    #[test]
    fn one_pause_of_the_process_does_not_stop_the_history() {
        assert_eq!(an_hour(|nth| if nth == 20 { 60.0 } else { 0.002 }).0, an_hour(|_| 0.002).0);
    }
}
