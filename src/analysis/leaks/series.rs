//! Bytes over time, and the windows of them that are tested.

use std::ops::Range;

/// A window is cut into this many stretches, so that each of its thirds spans two steps between them.
const STRETCHES: usize = 7;
/// A table or a vector that moves grows by a half or more. This leaves some room for noise.
const LEAST_GROWTH_FACTOR: f64 = 1.4;

/// The live bytes of some stacks, or of a part of memory, at each snapshot.
#[derive(Clone, Debug, Default)]
pub(super) struct Curve {
    pub(super) bytes: Vec<f64>,
    /// What sampling adds to each value. Zero where it was counted.
    pub(super) variances: Vec<f64>,
    /// A fall that thinning may have taken out of `bytes`.
    pub(super) unseen_fall: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Series<'a> {
    pub(super) times: &'a [f64],
    pub(super) curve: &'a Curve,
    /// A fall that one step in four exceeds. For independent noise that is about its standard deviation.
    pub(super) jitter: f64,
}

/// What a series held for most of a stretch: its lower quartile. A burst does not move that, and unlike a mean
/// it puts a step wholly on one side.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Level {
    pub(super) time: f64,
    pub(super) bytes: f64,
    pub(super) variance: f64,
}

/// From one level to a later one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rise {
    pub(super) from: Level,
    pub(super) to: Level,
}

/// The points from `start` to `end`, both included, as the levels of stretches of equal length.
#[derive(Clone)]
pub(super) struct Window<'a> {
    pub(super) series: Series<'a>,
    pub(super) start: usize,
    pub(super) end: usize,
    levels: Vec<Level>,
    fewest_points: usize,
}

impl Rise {
    pub(super) fn bytes(self) -> f64 {
        self.to.bytes - self.from.bytes
    }

    pub(super) fn duration(self) -> f64 {
        self.to.time - self.from.time
    }

    pub(super) fn rate(self) -> f64 {
        self.bytes() / self.duration()
    }

    pub(super) fn middle(self) -> f64 {
        self.from.time.midpoint(self.to.time)
    }
}

impl<'a> Series<'a> {
    /// It has at least two points.
    pub(super) fn new(times: &'a [f64], curve: &'a Curve) -> Self {
        let mut steps: Vec<f64> = curve.bytes.windows(2).map(|pair| pair[1] - pair[0]).collect();
        Self { times, curve, jitter: (-lower_quartile(&mut steps)).max(0.0) }
    }

    pub(super) fn last(self) -> usize {
        self.times.len() - 1
    }

    pub(super) fn age(self, point: usize) -> f64 {
        self.times[point] - self.times[0]
    }

    /// The last point at or before `time`, or else the first.
    pub(super) fn index_before(self, time: f64) -> usize {
        self.times.partition_point(|&at| at <= time).saturating_sub(1)
    }

    pub(super) fn point(self, index: usize) -> Level {
        Level {
            time: self.times[index],
            bytes: self.curve.bytes[index],
            variance: self.curve.variances[index],
        }
    }

    /// Its time is that at which a straight climb would have it, so such a climb's rate comes out exactly.
    pub(super) fn level(self, points: Range<usize>) -> Level {
        let bytes = lower_quartile(&mut self.curve.bytes[points.clone()].to_vec());
        Level { bytes, ..self.point(points.start + points.len() / 4) }
    }

    /// The lowest point in the first stretch of the window from `start` to `end`.
    pub(super) fn lowest_at_start(self, start: usize, end: usize) -> Level {
        let (bytes, mut lowest) = (&self.curve.bytes[..], start);
        for index in start..start + (end - start) / STRETCHES {
            if bytes[index + 1] < bytes[lowest] {
                lowest = index + 1;
            }
        }
        self.point(lowest)
    }

    /// The longest time among `points` in which the series' high rose more slowly than `rate`. Only a pause counts
    /// after which it went on to gain `comeback`.
    pub(super) fn longest_pause(self, points: Range<usize>, rate: f64, comeback: f64) -> f64 {
        let (times, bytes) = (&self.times[points.clone()], &self.curve.bytes[points]);
        let top = bytes.iter().copied().fold(0.0, f64::max);
        // For each point, the most that the high had been ahead of a line with that rate.
        let mut leads: Vec<f64> = Vec::new();
        let (mut high, mut longest) = (0.0_f64, times[times.len() - 1] - times[times.len() - 2]);
        for (pair, &bytes) in times.windows(2).zip(bytes) {
            high = high.max(bytes);
            if high + comeback > top {
                break;
            }
            let lead = high - rate * pair[0];
            leads.push(leads.last().map_or(lead, |most| most.max(lead)));
            let began = leads.partition_point(|&most| most < lead);
            longest = longest.max(pair[1] - times[began]);
        }
        longest
    }

    /// The most that the series has given back. A table that grows holds its old block and its new one for a while,
    /// and the release of the old one does not count.
    pub(super) fn largest_ebb(self) -> f64 {
        let (bytes, mut settled) = (&self.curve.bytes, self.curve.bytes.clone());
        for after in (1..bytes.len()).filter(|&at| bytes[at] < bytes[at - 1]) {
            let Some(before) = bytes[..after].iter().rposition(|&it| it <= bytes[after]) else { continue };
            let (old, new) = (bytes[after - 1] - bytes[after], bytes[before + 1] - bytes[before]);
            let is_flat =
                bytes[before + 1..after].iter().all(|it| (it - bytes[after - 1]).abs() <= old / 4.0);
            let stays = bytes[after..].iter().all(|&it| it >= bytes[after] - old / 4.0);
            if new >= LEAST_GROWTH_FACTOR * old && is_flat && stays {
                settled[before + 1..after].fill(bytes[after]);
            }
        }
        largest_fall(settled.into_iter())
    }

    /// The level of the `length` of time that ends at the point `end`.
    pub(super) fn level_until(self, end: usize, length: f64) -> Level {
        self.level(self.times[..end].partition_point(|&at| at <= self.times[end] - length)..end + 1)
    }

    /// `start` is less than `end`.
    pub(super) fn window(self, start: usize, end: usize) -> Window<'a> {
        let count = STRETCHES.min(end + 1 - start);
        let length = (self.times[end] - self.times[start]) / count as f64;
        let (mut levels, mut from, mut fewest_points) = (Vec::with_capacity(count), start, usize::MAX);
        for nth in 1..=count {
            let even = self.times.partition_point(|&at| at < self.times[start] + nth as f64 * length);
            let to = if nth == count { end + 1 } else { even.clamp(from + 1, end + 1 - (count - nth)) };
            levels.push(self.level(from..to));
            (from, fewest_points) = (to, fewest_points.min(to - from));
        }
        Window { series: self, start, end, levels, fewest_points }
    }
}

impl Window<'_> {
    pub(super) fn duration(&self) -> f64 {
        self.series.times[self.end] - self.series.times[self.start]
    }

    pub(super) fn points_per_level(&self) -> f64 {
        self.fewest_points as f64
    }

    pub(super) fn rise(&self) -> Rise {
        Rise { from: self.levels[0], to: self.levels[self.levels.len() - 1] }
    }

    /// It needs four points.
    pub(super) fn thirds(&self) -> [Rise; 3] {
        let level = |third: usize| self.levels[(third * (self.levels.len() - 1) + 1) / 3];
        [0, 1, 2].map(|third| Rise { from: level(third), to: level(third + 1) })
    }

    /// The history's first point, and then the levels of what came before the window, oldest first.
    pub(super) fn earlier_levels(&self) -> Vec<Level> {
        let (mut levels, mut to) = (Vec::new(), self.start);
        let (times, length) = (self.series.times, self.duration() / self.levels.len() as f64);
        while to > 1 {
            let from = times.partition_point(|&at| at <= times[to - 1] - length).clamp(1, to - 1);
            levels.push(self.series.level(from..to));
            to = from;
        }
        levels.push(self.series.point(0));
        levels.reverse();
        levels
    }

    /// What a tenth of the points before the window exceed. Teeth that come about as often as snapshots look like
    /// a slow climb, which ends there.
    pub(super) fn earlier_high(&self) -> f64 {
        let mut values = self.series.curve.bytes[..=self.start].to_vec();
        let rank = (values.len() * 9 / 10).min(values.len().saturating_sub(2));
        *values.select_nth_unstable_by(rank, f64::total_cmp).1
    }

    /// The most that the level has ever fallen, up to the window's end. Swings that are brief beside the
    /// window do not count, since they cannot pass for its rise.
    pub(super) fn largest_swing(&self, earlier: &[Level]) -> f64 {
        let seen = largest_fall(earlier.iter().chain(&self.levels).map(|level| level.bytes));
        let gaps = self.series.times[..=self.end].windows(2).map(|pair| pair[1] - pair[0]);
        let could_be_missed = gaps.fold(0.0, f64::max) > self.duration() / 2.0;
        if could_be_missed { seen.max(self.series.curve.unseen_fall) } else { seen }
    }

    /// The most that the series has ever fallen, however briefly, up to the window's end.
    pub(super) fn largest_fall(&self) -> f64 {
        largest_fall(self.series.curve.bytes[..=self.end].iter().copied())
    }

    pub(super) fn largest_fall_within(&self) -> f64 {
        largest_fall(self.levels.iter().map(|level| level.bytes))
    }

    /// How far a level lies from the straight line through the window, at most.
    pub(super) fn bend(&self) -> f64 {
        let rise = self.rise();
        let on_line = |level: &Level| rise.from.bytes + rise.rate() * (level.time - rise.from.time);
        self.levels.iter().map(|level| (level.bytes - on_line(level)).abs()).fold(0.0, f64::max)
    }

    /// The variance that a random walk would have over the window, if its steps were as uneven as the levels'.
    pub(super) fn scatter_of_levels(&self) -> f64 {
        scatter(&self.levels)
    }

    /// The same, from every point.
    pub(super) fn scatter_of_points(&self) -> f64 {
        scatter(&(self.start..=self.end).map(|index| self.series.point(index)).collect::<Vec<_>>())
    }
}

fn lower_quartile(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by(values.len() / 4, f64::total_cmp).1
}

pub(super) fn largest_fall(values: impl Iterator<Item = f64>) -> f64 {
    let next = |(high, fall): (f64, f64), value: f64| (high.max(value), fall.max(high - value));
    values.fold((0.0, 0.0), next).1
}

fn scatter(levels: &[Level]) -> f64 {
    let whole = Rise { from: levels[0], to: levels[levels.len() - 1] };
    let steps = levels.windows(2).map(|pair| Rise { from: pair[0], to: pair[1] });
    let surprises =
        steps.map(|step| (step.bytes() - whole.rate() * step.duration()).powi(2) / step.duration());
    surprises.sum::<f64>() / (levels.len() - 2) as f64 * whole.duration()
}
