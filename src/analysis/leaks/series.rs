//! One site's live bytes over time, with what is known about their noise.

/// With fewer points, a series may never fall by chance, so its falls say nothing about its turnover.
const MIN_POINTS_FOR_TURNOVER: usize = 16;

pub(super) struct TimeSeries<'a> {
    pub(super) times: &'a [f64],
    pub(super) bytes: &'a [f64],
    pub(super) variances: &'a [f64],
    /// At each point, the least that the site has held since: the memory that it never gave back.
    pub(super) floor: Vec<f64>,
    /// The most that the site has ever fallen below an earlier peak.
    pub(super) largest_release: f64,
    /// A bound on the variance that comes from blocks being freed and replaced.
    turnover: f64,
}

impl<'a> TimeSeries<'a> {
    /// `unseen_release` is a fall that thinning may have taken out of `bytes`.
    pub(super) fn new(times: &'a [f64], bytes: &'a [f64], variances: &'a [f64], unseen_release: f64) -> Self {
        let mut floor = bytes.to_vec();
        for index in (1..floor.len()).rev() {
            floor[index - 1] = floor[index - 1].min(floor[index]);
        }
        let falls = bytes.iter().zip(&floor).map(|(bytes, floor)| bytes - floor);
        let largest_release = falls.fold(unseen_release, f64::max);
        let turnover = if bytes.len() < MIN_POINTS_FOR_TURNOVER {
            f64::INFINITY
        } else {
            6.0 * bytes.windows(2).map(|pair| (pair[0] - pair[1]).max(0.0).powi(2)).sum::<f64>()
        };
        Self { times, bytes, variances, floor, largest_release, turnover }
    }

    pub(super) fn last(&self) -> usize {
        self.times.len() - 1
    }

    pub(super) fn is_short(&self) -> bool {
        self.times.len() < MIN_POINTS_FOR_TURNOVER
    }

    /// The time from a point to the end.
    pub(super) fn since(&self, index: usize) -> f64 {
        self.times[self.last()] - self.times[index]
    }

    /// How far the floor has risen from a point to the end.
    pub(super) fn gain(&self, index: usize) -> f64 {
        self.floor[self.last()] - self.floor[index]
    }

    /// The first point at or after `time`.
    pub(super) fn index_at(&self, time: f64) -> usize {
        self.times.partition_point(|&at| at < time).min(self.last())
    }

    pub(super) fn floor_at(&self, time: f64) -> f64 {
        self.interpolate(&self.floor, time)
    }

    /// The standard deviation that sampling alone gives to the change between two times. Blocks that stay
    /// keep their samples, so only what came and went in between is uncertain.
    pub(super) fn noise(&self, from: f64, to: f64) -> f64 {
        let (before, after) = (self.interpolate(self.variances, from), self.interpolate(self.variances, to));
        ((after - before).abs() + self.turnover).min(before + after).sqrt()
    }

    /// How far the floor strays from a straight line between a point and the end.
    pub(super) fn bend(&self, start: usize) -> f64 {
        let rate = self.gain(start) / self.since(start);
        (start..self.last())
            .map(|index| (self.gain(index) - rate * self.since(index)).abs())
            .fold(0.0, f64::max)
    }

    fn interpolate(&self, values: &[f64], time: f64) -> f64 {
        let after = self.index_at(time).max(1);
        let share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1]);
        values[after - 1] + share.clamp(0.0, 1.0) * (values[after] - values[after - 1])
    }
}
