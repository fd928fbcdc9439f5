//! What a whole series shows.
//!
//! A window that passes the test counts, however long ago it ended, until a later time shows that the growth has
//! stopped. So a verdict changes only on evidence, and needs no state.

use super::evidence::{
    Evidence, FADED, LASTING_SHARE, PAUSES, SLIVER, STOP_DEVIATIONS, SWINGS, TIDES, Test, WANDER,
};
use super::noise::Noise;
use super::series::{Rise, Series, Window};
use crate::profile::sampling;

/// The fewest points that can show a shape.
pub(crate) const MIN_POINTS: usize = 5;
/// Each window is this much shorter than the one before.
const WINDOW_RATIO: f64 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trend {
    Leak(Growth),
    /// Beyond noise, but too young, too slow or too uneven to be called a leak yet.
    Rising(Growth),
    LevelledOff {
        growth: f64,
        flat_for: f64,
    },
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Growth {
    /// The point at which it began.
    pub(super) start: usize,
    /// The point at which its last third began.
    pub(super) recent: usize,
    pub(super) bytes: f64,
    pub(super) rate: f64,
    /// The margin of error of the rate.
    pub(super) margin: f64,
    /// It follows a straight line, as against steps or a curve.
    pub(super) is_even: bool,
}

/// What has become of a rise.
#[derive(PartialEq)]
enum Course {
    GoesOn,
    Slowed,
    Stopped,
}

impl Trend {
    pub(super) fn evidence(self) -> Option<Evidence> {
        match self {
            Self::Leak(_) => Some(Evidence::Leak),
            Self::Rising(_) => Some(Evidence::Rising),
            _ => None,
        }
    }

    pub(super) fn growth(self) -> Option<Growth> {
        if let Self::Leak(growth) | Self::Rising(growth) = self { Some(growth) } else { None }
    }

    pub(super) fn leak(self) -> Option<Growth> {
        if let Self::Leak(growth) = self { Some(growth) } else { None }
    }
}

impl Test {
    /// A series that ebbs and flows with the load, as expiring keys do, can climb by chance. Such a climb is crooked,
    /// or has lasted only minutes, and is not large beside what the series has given back.
    pub(super) fn may_be_a_tide(&self, series: Series<'_>, growth: Growth) -> bool {
        let fall = series.largest_ebb();
        let is_crooked = growth.margin > growth.rate / 3.0;
        let is_brief = self.is_young(series.times[series.last()] - series.times[growth.start]);
        is_crooked && growth.bytes < SWINGS * fall
            || is_brief && growth.bytes < (TIDES * fall).min(self.headroom)
    }

    /// The series has at least [`MIN_POINTS`].
    pub(super) fn judge(&self, series: Series<'_>) -> Trend {
        let (last, min_duration) = (series.last(), self.min_duration(series.age(series.last())));
        let (mut rising, mut has_seen_a_rise) = (None, false);
        // No pause is waited out for longer than this.
        let oldest_end = series.times[0] + series.age(last) / (1.0 + PAUSES);
        for end in (MIN_POINTS - 1..=last).rev().take_while(|&end| series.times[end] >= oldest_end) {
            let mut has_leaked = false;
            let windows = self.windows(series, end);
            let judged: Vec<_> = windows.iter().filter_map(|it| Some((self.evidence(it)?, it))).collect();
            for &(evidence, window) in &judged {
                let is_rising = if evidence == Evidence::Leak {
                    has_leaked = true;
                    match self.course(window, f64::INFINITY) {
                        Course::GoesOn => {
                            let growth = self.growth(window, min_duration);
                            if !self.may_be_a_tide(series, growth) {
                                return Trend::Leak(growth);
                            }
                            true
                        }
                        course => course == Course::Slowed,
                    }
                } else {
                    rising.is_none()
                        && !has_seen_a_rise
                        && self.course(window, min_duration) == Course::GoesOn
                };
                if is_rising && rising.is_none() {
                    rising = Some(Trend::Rising(self.growth(window, self.min_span / 2.0)));
                }
            }
            // What has ended since the latest evidence has ended since all that is older.
            has_seen_a_rise |= !judged.is_empty();
            if has_leaked {
                break;
            }
        }
        rising.or_else(|| self.levelled_off(series)).unwrap_or(Trend::Neither)
    }

    /// Those that end at the point `end`, longest first, without the many that a glance shows to be flat.
    fn windows<'a>(&self, series: Series<'a>, end: usize) -> Vec<Window<'a>> {
        // A window that is too short for a leak can still show a rise.
        let shortest = (self.min_span / 2.0).max(series.times[end] - series.times[end + 1 - MIN_POINTS]);
        let (mut windows, mut length, mut previous) = (Vec::new(), series.age(end), None);
        while length >= shortest && length > 0.0 {
            let start = series.index_before(series.times[end] - length);
            let (first, last) = (series.lowest_at_start(start, end), series.point(end));
            let noise = (last.variance - first.variance).abs().sqrt().max(series.jitter);
            if previous != Some(start)
                && last.bytes - first.bytes >= self.min_growth.max(self.deviations * noise)
            {
                windows.push(series.window(start, end));
            }
            let shorter = if length > shortest { shortest.max(length * WINDOW_RATIO) } else { 0.0 };
            (length, previous) = (shorter, Some(start));
        }
        windows
    }

    /// Looks, at the window's end and later, for a time in which the series was all but flat for too long, or
    /// fell back.
    fn course(&self, window: &Window<'_>, max_timeout: f64) -> Course {
        let (series, rise, thirds) = (window.series, window.rise(), window.thirds());
        let rate = thirds.into_iter().map(Rise::rate).fold(0.0, f64::max);
        let noise = Noise::of(window, self.deviations);
        let unsure = (STOP_DEVIATIONS * noise.of_rise(thirds[2])).max(SWINGS * window.largest_fall_within());
        let least_timeout = (unsure / rise.rate()).max(self.min_span / 2.0).max(thirds[2].duration() / 2.0);
        for end in window.end..=series.last() {
            let pause = series.longest_pause(window.start..end + 1, FADED * rate, FADED * rise.bytes());
            let timeout = (PAUSES * pause).min(max_timeout).max(least_timeout);
            let start = series.index_before(series.times[end] - timeout);
            let [from, to, now] = [start, end, series.last()].map(|at| series.level_until(at, timeout / 3.0));
            if end > window.end
                && to.bytes.max(series.point(end).bytes) < rise.from.bytes + rise.bytes() / 2.0
            {
                return Course::Stopped;
            }
            if start > window.start && (Rise { from, to }).rate() < FADED * rate {
                let since = Rise { from, to: now };
                let may_still_rise = since.bytes() + noise.of_rise(since) >= FADED * rate * since.duration();
                return if may_still_rise { Course::Slowed } else { Course::Stopped };
            }
        }
        Course::GoesOn
    }

    /// The longest straight stretch up to now gives today's rate, without a warm-up or a quiet spell before it.
    fn growth(&self, evidence: &Window<'_>, min_duration: f64) -> Growth {
        let (series, last) = (evidence.series, evidence.series.last());
        let noise = |window: &Window<'_>| Noise::of(window, self.deviations).of_rise(window.rise());
        let is_straight = |window: &Window<'_>| {
            let bytes = window.rise().bytes();
            window.duration() >= min_duration.min(evidence.duration())
                && bytes >= self.min_growth.max(self.deviations * noise(window))
                && window.bend()
                    <= (SLIVER * bytes + noise(window) + window.largest_fall() / 2.0).min(FADED / 2.0 * bytes)
        };
        let straight = self.windows(series, last).into_iter().find(is_straight);
        let (is_even, window) = (straight.is_some(), straight.unwrap_or_else(|| evidence.clone()));
        let rise = window.rise();
        let margin = (sampling::margin(noise(&window).powi(2)) as f64).hypot(2.0 * window.bend());
        let now = series.level_until(last, window.duration() * SLIVER).bytes;
        Growth {
            start: window.start,
            bytes: if is_even {
                rise.rate() * window.duration()
            } else {
                rise.bytes().max(now - rise.from.bytes)
            },
            recent: series.index_before(window.thirds()[2].from.time),
            rate: rise.rate(),
            margin: margin / rise.duration(),
            is_even,
        }
    }

    fn levelled_off(&self, series: Series<'_>) -> Option<Trend> {
        let (age, last) = (series.age(series.last()), series.last());
        let (first, now) = (series.point(0), series.level_until(last, LASTING_SHARE * age));
        let (growth, noise) = (now.bytes - first.bytes, (first.variance + now.variance).sqrt());
        let tolerance = (SLIVER * growth).max(noise);
        let arrival = series.curve.bytes.iter().position(|bytes| *bytes >= now.bytes - tolerance)?;
        let stays =
            series.curve.bytes[arrival..].iter().all(|bytes| (bytes - now.bytes).abs() <= growth / 2.0);
        let flat_for = series.times[last] - series.times[arrival];
        let least = self.min_growth.max(self.deviations * noise).max(WANDER * first.bytes);
        (growth >= least && stays && flat_for >= LASTING_SHARE * age / 2.0)
            .then_some(Trend::LevelledOff { growth, flat_for })
    }
}
