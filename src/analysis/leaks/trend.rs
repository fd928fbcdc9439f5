//! Tells a leak from a cache, a cycle or noise by the shape of one series. docs/verdict.md gives
//! the method in words; simulation.rs checks its error rates.

use super::series::TimeSeries;
use crate::profile::sampling;

/// Less growth than this is never reported, however exactly it is known.
pub(super) const MIN_GROWTH: f64 = 1024.0 * 1024.0;
/// Growth must be this many standard deviations of sampling noise.
const DEVIATIONS: f64 = 4.0;
/// The fewest points that can show a shape.
pub(crate) const MIN_POINTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trend {
    Leak(Growth),
    LevelledOff { growth: f64, flat_for: f64 },
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Growth {
    /// The point at which it began.
    pub(super) start: usize,
    pub(super) bytes: f64,
    pub(super) rate: f64,
    /// The margin of error of the rate.
    pub(super) margin: f64,
}

/// Growth must have lasted `min_duration` to count. The series has at least [`MIN_POINTS`].
pub(super) fn judge(series: &TimeSeries<'_>, min_duration: f64) -> Trend {
    let starts: Vec<usize> = (0..=series.times.len() - MIN_POINTS)
        .filter(|&start| series.since(start) >= min_duration && is_beyond_noise(series, start))
        .filter(|&start| climbs(series, start) || steps_up(series, start))
        .collect();
    // The longest straight stretch gives today's rate, without a warm-up or a quiet spell before it.
    let is_straight = |start: &&usize| {
        let noise = sampling_noise(series, **start);
        series.bend(**start) <= 0.03 * series.gain(**start) + noise + series.largest_release / 2.0
    };
    if let Some(&start) = starts.iter().find(is_straight).or(starts.first()) {
        let (bytes, duration) = (series.gain(start), series.since(start));
        let unevenness = series.bend(start).max(series.largest_release);
        let margin = (sampling::margin(sampling_noise(series, start).powi(2)) as f64).hypot(unevenness);
        return Trend::Leak(Growth { start, bytes, rate: bytes / duration, margin: margin / duration });
    }
    let plateau = || levelled_off(series).or_else(|| levelled_off_in_noise(series));
    rises_under_swings(series).map(Trend::Leak).or_else(plateau).unwrap_or(Trend::Neither)
}

fn sampling_noise(series: &TimeSeries<'_>, start: usize) -> f64 {
    series.noise(series.times[start], series.times[series.last()])
}

/// A sawtooth, a daily cycle and a burst never gain much more than they have given back before.
fn is_beyond_noise(series: &TimeSeries<'_>, start: usize) -> bool {
    series.gain(start)
        >= MIN_GROWTH.max(DEVIATIONS * sampling_noise(series, start)).max(2.0 * series.largest_release)
}

/// The site grew much faster before `start` than after, as a cache does while it fills.
fn has_slowed(series: &TimeSeries<'_>, start: usize) -> bool {
    let before = series.gain(0) - series.gain(start);
    start > 0 && before / (series.since(0) - series.since(start)) > series.gain(start) / series.since(start)
}

/// The floor rises in each third of the time from `start`, and is not running out in the last.
fn climbs(series: &TimeSeries<'_>, start: usize) -> bool {
    let (gain, duration) = (series.gain(start), series.since(start));
    let [first, middle, last] = [0.0, 1.0, 2.0].map(|third| {
        let from = series.times[start] + third * duration / 3.0;
        let to = from + duration / 3.0;
        (series.floor_at(to) - series.floor_at(from), series.noise(from, to))
    });
    let release = series.largest_release;
    let rises_throughout =
        first.0 >= 0.03 * gain && middle.0 >= 0.1 * gain && first.0 + middle.0 > 1.5 * release;
    // A few points are given the noise of a site that replaces every block, which is unlikely if none falls.
    let deviations = if series.is_short() && release == 0.0 { 1.25 } else { 2.75 };
    let still_rises = last.0 >= (0.22 * gain).max(deviations * last.1).max(1.25 * release);
    // Any short stretch of a curve looks straight, so after a fast start the proof must be stronger.
    let keeps_its_rate = || {
        let min_ratio = if duration >= 0.45 * series.since(0) { 0.6 } else { 0.7 };
        duration >= 0.3 * series.since(0)
            && last.0 - min_ratio * first.0 >= 2.0 * last.1.hypot(min_ratio * first.1) + release
    };
    let is_slowing = has_slowed(series, start) && series.gain(0) > 1.5 * gain;
    rises_throughout && still_rises && (!is_slowing || keeps_its_rate())
}

/// The floor is a staircase whose next step is not yet overdue.
fn steps_up(series: &TimeSeries<'_>, start: usize) -> bool {
    let (gain, times) = (series.gain(start), series.times);
    let rise = |index: usize| series.floor[index] - series.floor[index - 1];
    let is_step = |&index: &usize| {
        rise(index)
            >= (0.04 * gain)
                .max(3.0 * series.noise(times[index - 1], times[index]))
                .max(series.largest_release)
    };
    let rises: Vec<usize> = (start + 1..times.len()).filter(is_step).collect();
    // A step may be under way while a snapshot is taken.
    let steps: Vec<&[usize]> = rises.chunk_by(|a, b| a + 1 == *b).collect();
    let height = |step: &[usize]| step.iter().map(|&index| rise(index)).sum::<f64>();
    let (Some(latest), [.., a, b, c]) = (steps.last(), &rises[..]) else { return false };

    let doubles = rise(*b) >= 1.4 * rise(*a) && rise(*c) >= 1.4 * rise(*b);
    let pauses = steps.windows(2).map(|pair| times[pair[1][0]] - times[pair[0][pair[0].len() - 1]]);
    // A `Vec` that is filled at a steady rate waits twice as long for each doubling.
    let timeout = pauses.fold(0.0, f64::max) * if doubles { 2.5 } else { 1.75 };
    steps.len() >= if doubles { 2 } else { 3 }
        && height(&rises) >= if doubles { 0.4 } else { 0.7 } * gain
        && height(latest) >= 0.4 * height(&rises) / steps.len() as f64
        && series.since(*c) < timeout
        && (!has_slowed(series, start) || series.since(start) >= 0.45 * series.since(0))
}

/// A leak beneath a sawtooth, bursts or churn: the means, or the troughs, of equal stretches each lie above
/// the one before. The first seventh of the history is left out as warm-up.
fn rises_under_swings(series: &TimeSeries<'_>) -> Option<Growth> {
    let (from, to) = (series.times[0] + series.since(0) / 7.0, series.times[series.last()]);
    let (start, noise, release) = (series.index_at(from), series.noise(from, to), series.largest_release);
    let trough: fn(&[f64]) -> f64 = |points| points.iter().copied().fold(f64::INFINITY, f64::min);
    let mean: fn(&[f64]) -> f64 = |points| points.iter().sum::<f64>() / points.len() as f64;
    [(6, mean), (6, trough), (3, mean)].into_iter().find_map(|(count, level)| {
        let stretch = (to - from) / f64::from(count);
        let mut bounds: Vec<usize> =
            (0..count).map(|nth| series.index_at(from + f64::from(nth) * stretch)).collect();
        bounds.push(series.times.len());
        if bounds.windows(2).any(|pair| pair[1] - pair[0] < 12 / count as usize) {
            return None;
        }
        let levels: Vec<f64> = bounds.windows(2).map(|pair| level(&series.bytes[pair[0]..pair[1]])).collect();
        let rises: Vec<f64> = levels.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let gain: f64 = rises.iter().sum();
        let is_rising = match rises[..] {
            [.., _, late, last] => {
                release >= 0.1 * gain
                    && rises.iter().all(|rise| *rise >= 0.05 * gain)
                    && late + last >= 0.33 * gain
            }
            // Three levels rise in a row by chance too often, unless they rise by most of a swing.
            _ => {
                (0.35 * gain..1.5 * gain).contains(&release)
                    && (0.42 * gain..0.62 * gain).contains(&rises[1])
                    && gain >= DEVIATIONS * noise
            }
        };
        let duration = to - from - stretch;
        let scatter = rises.iter().map(|rise| (rise - gain / rises.len() as f64).powi(2)).sum::<f64>();
        let (rate, margin) =
            (gain / duration, sampling::margin((scatter + noise * noise) / 2.0) as f64 / duration);
        (is_rising && gain >= MIN_GROWTH.max(3.0 * noise)).then_some(Growth {
            start,
            bytes: rate * series.since(start),
            rate,
            margin,
        })
    })
}

fn levelled_off(series: &TimeSeries<'_>) -> Option<Trend> {
    let growth = series.gain(0);
    let tolerance = (0.05 * growth).max(series.largest_release);
    let flat_for = series.since((0..=series.last()).find(|&index| series.gain(index) <= tolerance)?);
    (is_beyond_noise(series, 0) && flat_for >= 0.1 * series.since(0))
        .then_some(Trend::LevelledOff { growth, flat_for })
}

/// A full cache that keeps replacing its entries is sampled afresh each time, and seems to swing.
fn levelled_off_in_noise(series: &TimeSeries<'_>) -> Option<Trend> {
    let late = series.index_at(series.times[0] + series.since(0) / 2.0)..series.times.len();
    let mean = |value: &dyn Fn(usize) -> f64| late.clone().map(value).sum::<f64>() / late.len() as f64;
    let level = mean(&|index| series.bytes[index]);
    let tolerance = DEVIATIONS * mean(&|index| series.variances[index]).sqrt();
    let growth = level - series.bytes[0];
    let arrival = series.bytes.iter().position(|bytes| *bytes >= level - tolerance / 2.0)?;
    let stays = series.bytes[arrival..].iter().all(|bytes| (bytes - level).abs() <= tolerance);
    (growth >= MIN_GROWTH.max(1.5 * tolerance) && arrival <= late.start && stays)
        .then(|| Trend::LevelledOff { growth, flat_for: series.since(arrival) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Exact values in units of 8 MiB, one a dump.
    fn trend(values: &[u32]) -> Trend {
        let times: Vec<f64> = (0..values.len()).map(|index| index as f64).collect();
        let bytes: Vec<f64> = values.iter().map(|value| f64::from(*value) * 8.0 * MIN_GROWTH).collect();
        judge(&TimeSeries::new(&times, &bytes, &vec![0.0; values.len()], 0.0), 0.0)
    }

    #[test]
    fn a_few_dumps_can_show_a_leak() {
        for values in
            [&[1, 2, 3, 4, 5][..], &[1, 2, 4, 8, 16], &[1, 2, 4, 4, 8, 8, 8, 8], &[0, 0, 2, 2, 4, 4, 6, 6]]
        {
            assert!(matches!(trend(values), Trend::Leak(_)), "{values:?}");
        }
    }

    #[test]
    fn a_few_dumps_can_show_a_plateau() {
        for values in [
            &[0, 9, 9, 9, 9][..],
            &[1, 2, 3, 4, 4],
            &[0, 40, 60, 70, 73, 74],
            &[1, 2, 4, 4, 8, 8, 8, 8, 8, 8, 8],
        ] {
            assert!(matches!(trend(values), Trend::LevelledOff { .. }), "{values:?}");
        }
    }

    #[test]
    fn sampling_noise_hides_neither_a_short_leak_nor_a_churning_plateau() {
        let sampled = |mebibytes: &[u32]| {
            let times: Vec<f64> = (0..mebibytes.len()).map(|index| index as f64).collect();
            let bytes: Vec<f64> = mebibytes.iter().map(|value| f64::from(*value) * MIN_GROWTH).collect();
            let variances: Vec<f64> = bytes.iter().map(|bytes| bytes * 524_288.0).collect();
            judge(&TimeSeries::new(&times, &bytes, &variances, 0.0), 0.0)
        };
        assert!(matches!(sampled(&[8, 17, 24, 31, 40]), Trend::Leak(_)));
        let cache = sampled(&[0, 47, 52, 44, 62, 49, 36, 50, 46, 53, 45]);
        assert!(matches!(cache, Trend::LevelledOff { flat_for: 9.0, .. }), "{cache:?}");
        assert_eq!(sampled(&[0, 30, 60, 90, 0, 30, 60, 90, 0, 30, 60]), Trend::Neither);
    }

    #[test]
    fn teeth_and_a_last_moment_burst_are_neither() {
        for values in [&[1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 6][..], &[1, 1, 1, 1, 1, 1, 90], &[5, 4, 3, 2, 1]] {
            assert_eq!(trend(values), Trend::Neither, "{values:?}");
        }
    }

    #[test]
    fn the_rate_leaves_out_what_came_before_the_leak() {
        for values in [[0, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19], [3, 3, 3, 3, 3, 3, 4, 5, 6, 7, 8, 9]] {
            let Trend::Leak(growth) = trend(&values) else { panic!("{values:?}") };
            assert_eq!((growth.rate, growth.margin), (8.0 * MIN_GROWTH, 0.0), "{values:?}");
        }
    }
}
