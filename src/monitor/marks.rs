//! Decides when usage has newly crossed a mark on its way to the limit.

use std::time::{Duration, Instant};

use crate::units::MIB;

/// The percentages of the limit at which a profile is saved.
pub(super) const MARKS: [u8; 4] = [70, 80, 90, 95];
/// A mark counts again once usage has been this many points below it...
const DIP: f64 = 10.0;
/// ...and this long has passed, which bounds what a sawtooth can cause.
const COOLDOWN: Duration = Duration::from_secs(60);
/// Growth of up to this many bytes a second is seen as it crosses a mark.
const MAX_BYTES_PER_SECOND: f64 = 200.0 * MIB as f64;
/// Growth of up to this many is seen before it has taken half of what is left.
const MAX_SURGE_PER_SECOND: f64 = 1536.0 * MIB as f64;
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);
/// Usage may stay just under a mark for months, so it is not watched more closely than this for the mark's sake...
const MIN_WAIT_FOR_MARK: Duration = Duration::from_millis(50);
/// ...nor than this for the limit's...
const MIN_WAIT: Duration = Duration::from_millis(20);
/// ...unless it is rising fast.
const MIN_WAIT_IN_SURGE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Marks([Option<Crossing>; MARKS.len()]);

#[derive(Clone, Copy)]
struct Crossing {
    at: Instant,
    may_repeat: bool,
}

impl Marks {
    /// The highest mark that `used` has newly crossed. A leap over several gives one.
    pub(super) fn cross(&mut self, used: u64, limit: u64, now: Instant) -> Option<u8> {
        let percent = 100.0 * used as f64 / limit as f64;
        let mut highest = None;
        for (mark, crossing) in MARKS.into_iter().zip(&mut self.0) {
            if let Some(crossing) = crossing {
                crossing.may_repeat |= percent < f64::from(mark) - DIP;
            }
            crossing.take_if(|crossing| crossing.may_repeat && now - crossing.at >= COOLDOWN);
            if percent >= f64::from(mark) {
                // A lower mark that comes out of its cooldown has nothing to add to a higher one.
                highest = crossing.is_none().then_some(mark);
                crossing.get_or_insert(Crossing { at: now, may_repeat: false });
            }
        }
        highest
    }

    /// Lets a mark whose profile could not be saved count again after its cooldown.
    pub(super) fn retry(&mut self, failed: u8) {
        let crossings = MARKS.into_iter().zip(&mut self.0).filter(|(mark, _)| *mark == failed);
        crossings
            .filter_map(|(_, crossing)| crossing.as_mut())
            .for_each(|crossing| crossing.may_repeat = true);
    }

    /// How long it is safe not to look.
    pub(super) fn wait(&self, used: u64, limit: u64, is_surging: bool) -> Duration {
        let next = MARKS.into_iter().zip(self.0).find(|(_, crossing)| crossing.is_none());
        next.map_or(MAX_WAIT, |(mark, _)| {
            let distance = limit as f64 * f64::from(mark) / 100.0 - used as f64;
            let time = |bytes: f64, rate: f64| {
                Duration::from_secs_f64((bytes / rate).clamp(0.0, MAX_WAIT.as_secs_f64()))
            };
            if is_surging {
                return time(distance, MAX_SURGE_PER_SECOND).max(MIN_WAIT_IN_SURGE);
            }
            let for_limit = time(limit.saturating_sub(used) as f64 / 2.0, MAX_SURGE_PER_SECOND).max(MIN_WAIT);
            time(distance, MAX_BYTES_PER_SECOND).max(MIN_WAIT_FOR_MARK).min(for_limit)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One reading a second, in percent.
    fn crossed(readings: impl IntoIterator<Item = u64>) -> Vec<u8> {
        let (mut marks, start) = (Marks::default(), Instant::now());
        let cross = |(used, second)| marks.cross(used, 100, start + Duration::from_secs(second));
        readings.into_iter().zip(0..).filter_map(cross).collect()
    }

    #[test]
    fn a_climb_crosses_each_mark_once_and_a_leap_only_the_highest() {
        assert_eq!(crossed(0..120), MARKS);
        assert_eq!(crossed([10, 91, 85, 75, 96]), [90, 95]);
    }

    #[test]
    fn hovering_counts_once_and_a_sawtooth_once_a_minute() {
        assert_eq!(crossed([81, 72].repeat(600)), [80]);
        assert_eq!(crossed([75, 55].repeat(150)), [70; 5]);
    }

    #[test]
    fn a_failed_mark_is_tried_again_after_its_cooldown() {
        let (mut marks, start) = (Marks::default(), Instant::now());
        assert_eq!(marks.cross(85, 100, start), Some(80));
        marks.retry(80);
        assert_eq!(
            [COOLDOWN / 2, COOLDOWN].map(|later| marks.cross(85, 100, start + later)),
            [None, Some(80)]
        );
    }

    #[test]
    fn a_gibibyte_a_second_from_idle_is_seen_with_a_sixth_of_the_limit_left() {
        for (limit, idle) in
            [128, 256, 512, 4096].into_iter().flat_map(|mib| [5, 30, 60].map(|idle| (mib * MIB, idle)))
        {
            let (mut marks, mut used, mut is_surging) = (Marks::default(), limit / 100 * idle, false);
            // It begins just after a look.
            while marks.cross(used, limit, Instant::now()).is_none() {
                used += (marks.wait(used, limit, is_surging).as_secs_f64() * 1024.0 * MIB as f64) as u64;
                is_surging = true;
            }
            assert!(used < limit / 6 * 5, "{used} of {limit}, from {idle}%");
        }
    }

    #[test]
    fn a_fast_leak_is_seen_within_a_point_of_each_mark() {
        let (mut marks, start, limit) = (Marks::default(), Instant::now(), 128 * MIB);
        let (mut elapsed, mut used, mut seen) = (Duration::ZERO, 0, Vec::new());
        while used < limit {
            seen.extend(marks.cross(used, limit, start + elapsed).map(|_| (100 * used / limit) as u8));
            elapsed += marks.wait(used, limit, false);
            used = (elapsed.as_secs_f64() * 20.0 * MIB as f64) as u64;
        }
        assert_eq!(seen, MARKS);
    }
}
