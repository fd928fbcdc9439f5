//! Draws bytes over time as SVG shapes, for the chart and the sparklines.

use maud::{Markup, html};

use crate::analysis::leaks::LeakReport;

/// Maps times and sizes to a rectangle of an SVG. Both axes start at zero.
pub(super) struct Plot {
    pub(super) left: f64,
    pub(super) right: f64,
    pub(super) top: f64,
    pub(super) bottom: f64,
    pub(super) max_time: f64,
    pub(super) max_bytes: f64,
}

impl Plot {
    pub(super) fn x(&self, time: f64) -> f64 {
        self.left + (self.right - self.left) * time / self.max_time.max(f64::MIN_POSITIVE)
    }

    pub(super) fn y(&self, bytes: f64) -> f64 {
        self.bottom - (self.bottom - self.top) * bytes / self.max_bytes.max(1.0)
    }

    /// A line through `(time, bytes)` points, and the area beneath it.
    pub(super) fn series(&self, class: &str, points: impl Iterator<Item = (f64, u64)>) -> Markup {
        let points: Vec<(f64, f64)> =
            points.map(|(time, bytes)| (self.x(time), self.y(bytes as f64))).collect();
        let (Some((first, _)), Some((last, _))) = (points.first(), points.last()) else { return html! {} };
        let line: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        let area = format!("{line}{last:.1},{bottom} {first:.1},{bottom}", bottom = self.bottom);
        html! {
            g class={ "series " (class) } {
                polygon points=(area) {}
                polyline points=(line) {}
            }
        }
    }

    /// A straight line between two `(time, bytes)` points.
    pub(super) fn line(&self, class: &str, from: (f64, f64), to: (f64, f64)) -> Markup {
        let [x1, y1, x2, y2] = [self.x(from.0), self.y(from.1), self.x(to.0), self.y(to.1)].map(coordinate);
        html! { line class=(class) x1=(x1) y1=(y1) x2=(x2) y2=(y2) {} }
    }
}

/// Rounds to one decimal place, which keeps the page small.
pub(super) fn coordinate(value: f64) -> String {
    format!("{value:.1}")
}

/// Pairs each value of a site's `series` with the time of its snapshot.
pub(super) fn over_time(report: &LeakReport, series: &[u64]) -> impl Iterator<Item = (f64, u64)> {
    report.history.iter().zip(series).map(|(moment, bytes)| (moment.at, *bytes))
}
