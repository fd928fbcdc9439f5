//! Memory over time against the limit, and sparklines.

use std::fmt::{self, Write};

use crate::analysis::leaks::{LeakReport, Unit};
use crate::profile::short_name;
use crate::render::Escaped;
use crate::units::format_bytes;

/// Maps times and sizes to a rectangle of an SVG.
struct Plot {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
    latest: f64,
    most: f64,
}

impl Plot {
    fn x(&self, time: f64) -> f64 {
        self.left + (self.right - self.left) * time / self.latest.max(f64::MIN_POSITIVE)
    }

    fn y(&self, bytes: f64) -> f64 {
        self.bottom - (self.bottom - self.top) * bytes / self.most.max(1.0)
    }

    /// A line, and the area beneath it.
    fn write_series(
        &self,
        svg: &mut String,
        class: &str,
        points: impl Iterator<Item = (f64, u64)>,
    ) -> fmt::Result {
        let points: Vec<(f64, f64)> =
            points.map(|(time, bytes)| (self.x(time), self.y(bytes as f64))).collect();
        let (Some((first, _)), Some((last, _))) = (points.first(), points.last()) else { return Ok(()) };
        let line: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        let bottom = self.bottom;
        write!(
            svg,
            r#"<g class="series {class}"><polygon points="{line}{last:.1},{bottom} {first:.1},{bottom}"/><polyline points="{line}"/></g>"#
        )
    }

    fn write_line(&self, svg: &mut String, class: &str, from: (f64, f64), to: (f64, f64)) -> fmt::Result {
        let (x1, y1, x2, y2) = (self.x(from.0), self.y(from.1), self.x(to.0), self.y(to.1));
        write!(svg, r#"<line class="{class}" x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)
    }

    fn write_axes(&self, svg: &mut String, report: &LeakReport) -> fmt::Result {
        let step = (self.most / 4.5).max(1.0).log2().ceil().exp2();
        for bytes in (0..5).map(|line| f64::from(line) * step).take_while(|bytes| *bytes <= self.most) {
            self.write_line(svg, "grid", (0.0, bytes), (self.latest, bytes))?;
            let (x, y, label) =
                (self.left - 8.0, self.y(bytes) + 4.0, format_bytes(bytes as u64).replace(".0 ", " "));
            write!(svg, r#"<text x="{x}" y="{y:.1}" text-anchor="end">{label}</text>"#)?;
        }
        const STEPS: [f64; 16] = [
            1., 2., 5., 10., 30., 60., 120., 300., 600., 1_800., 3_600., 7_200., 21_600., 43_200., 86_400.,
            172_800.,
        ];
        let step = STEPS.into_iter().find(|step| step * 7.0 >= self.latest).unwrap_or(self.latest / 6.0);
        for ago in (-7..=7).map(|tick| f64::from(tick) * step) {
            let time = report.observed - ago;
            let label = match report.unit {
                _ if !(0.0..=self.latest).contains(&time) => continue,
                Unit::Dumps => format!("dump {:.0}", time + 1.0),
                Unit::Seconds if ago == 0.0 => "latest".to_owned(),
                Unit::Seconds => {
                    format!("{}{}", if ago > 0.0 { '−' } else { '+' }, report.unit.format(ago.abs()))
                }
            };
            write!(
                svg,
                r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#,
                self.x(time),
                self.bottom + 18.0
            )?;
        }
        Ok(())
    }
}

pub(super) fn write_section(html: &mut String, report: &LeakReport) -> fmt::Result {
    let [_, .., now] = report.history[..] else { return Ok(()) };
    let peak =
        report.history.iter().map(|moment| moment.heap.max(moment.used.unwrap_or(0))).max().unwrap_or(0)
            as f64;
    // A limit far above, or far ahead, would flatten what there is to see.
    let limit = report.limit.map(|limit| limit as f64).filter(|limit| *limit <= 8.0 * peak);
    let ahead = report.seconds_to_limit.filter(|_| limit.is_some());
    let shown_ahead =
        ahead.map_or(0.0, |left| if left <= 2.0 * report.observed { left } else { report.observed / 3.0 });
    let most = 1.1 * limit.unwrap_or(0.0).max(peak);
    let plot = Plot {
        left: 70.0,
        right: 1_110.0,
        top: 4.0,
        bottom: 176.0,
        latest: report.observed + shown_ahead,
        most,
    };

    write!(html, r#"<section id="history"><h2>Memory over time</h2><ul class="legend">"#)?;
    if now.used.is_some() {
        write!(
            html,
            r#"<li class="used">{}</li>"#,
            if report.limit.is_some() { "Held against the limit" } else { "RSS" }
        )?;
    }
    write!(html, r#"<li class="heap">Sampled heap</li>"#)?;
    if let Some(suspect) = report.suspects.first() {
        write!(html, r#"<li class="suspect">{}</li>"#, Escaped(&short_name(&suspect.site.function)))?;
    }
    if let (Some(far), None) = (report.limit, limit) {
        write!(html, "<li>The limit, {}, is far above</li>", format_bytes(far))?;
    }
    let (start, end) = (format_bytes(report.history[0].heap), format_bytes(now.heap));
    write!(
        html,
        r#"</ul><svg class="chart" viewBox="0 0 1140 200" role="img" aria-label="The heap went from {start} to {end}">"#
    )?;
    plot.write_axes(html, report)?;
    plot.write_series(
        html,
        "used",
        report.history.iter().filter_map(|moment| Some((moment.at, moment.used?))),
    )?;
    plot.write_series(html, "heap", report.history.iter().map(|moment| (moment.at, moment.heap)))?;
    if let Some(suspect) = report.suspects.first() {
        plot.write_series(html, "suspect", over_time(report, &suspect.site.series))?;
    }
    if let Some(limit) = limit {
        plot.write_line(html, "limit", (0.0, limit), (plot.latest, limit))?;
        let (x, y, label) = (plot.left + 6.0, plot.y(limit) + 15.0, format_bytes(limit as u64));
        write!(html, r#"<text class="limit" x="{x}" y="{y:.1}">limit {label}</text>"#)?;
        if let (Some(left @ 1.0..), Some(used)) = (ahead, now.used.map(|used| used as f64)) {
            let reached = used + (limit - used) * shown_ahead / left;
            plot.write_line(html, "forecast", (report.observed, used), (plot.latest, reached))?;
        }
    }
    writeln!(html, "</svg></section>")
}

pub(super) fn write_sparkline(
    html: &mut String,
    report: &LeakReport,
    series: &[u64],
    class: &str,
) -> fmt::Result {
    let most = series.iter().copied().max().unwrap_or(0) as f64;
    let plot = Plot { left: 1.0, right: 139.0, top: 2.0, bottom: 32.0, latest: report.observed, most };
    write!(html, r#"<svg class="sparkline" viewBox="0 0 140 34" aria-hidden="true">"#)?;
    plot.write_series(html, class, over_time(report, series))?;
    write!(html, "</svg>")
}

fn over_time<'a>(report: &'a LeakReport, series: &'a [u64]) -> impl Iterator<Item = (f64, u64)> + 'a {
    report.history.iter().zip(series).map(|(moment, bytes)| (moment.at, *bytes))
}
