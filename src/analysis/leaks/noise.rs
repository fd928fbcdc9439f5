//! The noise of a rise.

use super::series::{Rise, Window};

/// The variance of a quartile of normal values, over that of their mean.
const QUARTILE_VARIANCE: f64 = 1.86;

/// How far sampling alone can move a series within one window.
///
/// Blocks that stay keep their samples, so at least what was added is uncertain, and at most everything, if all
/// blocks are replaced. How much the points scatter tells where between the two the series lies.
pub(super) struct Noise {
    /// Variance for each unit of time.
    turnover: f64,
    /// For a series that is counted, and has noise of another kind.
    jitter: f64,
    /// How many points make one level.
    points: f64,
}

impl Noise {
    pub(super) fn of(window: &Window<'_>, deviations: f64) -> Self {
        let [first, last] = [window.start, window.end].map(|at| window.series.point(at));
        let excess = (window.scatter_of_points() - (last.variance - first.variance).abs()).max(0.0);
        // A few points may lie on a line by chance. This is Student's t for them, over the normal's, squared.
        let exponent = deviations.powi(2) / (window.end - window.start - 1) as f64;
        Self {
            turnover: excess * exponent.exp_m1() / exponent / window.duration(),
            jitter: window.series.jitter,
            points: window.points_per_level(),
        }
    }

    /// A standard deviation.
    pub(super) fn of_rise(&self, rise: Rise) -> f64 {
        let (before, after) = (rise.from.variance, rise.to.variance);
        let of_points = ((after - before).abs() + self.turnover * rise.duration()).min(before + after);
        if of_points < self.jitter.powi(2) / 2.0 {
            return self.jitter;
        }
        // Noise that is new at each snapshot averages out in a level, and the more so the less of it lingers.
        let fresh = (2.0 * self.jitter.powi(2) / of_points).min(1.0);
        let independent = self.points * fresh / (2.0 - fresh);
        (of_points * (QUARTILE_VARIANCE / independent).min(1.0)).sqrt()
    }
}
