//! The chart of memory over time, with the limit and a forecast.

use maud::{Markup, html};

use super::bands::Bands;
use super::moments;
use super::plot::{Plot, coordinate, over_time};
use crate::analysis::leaks::{LeakReport, Suspect, Unit};
use crate::analysis::timeline::Timeline;
use crate::profile::short_name;
use crate::units::format_bytes;

/// Round distances between the labels of the time axis, in seconds or dumps.
const TIME_STEPS: [f64; 16] = [
    1., 2., 5., 10., 30., 60., 120., 300., 600., 1_800., 3_600., 7_200., 21_600., 43_200., 86_400., 172_800.,
];

/// There is no chart of fewer than two snapshots. Without a timeline, the heap is one line.
pub(super) fn section(report: &LeakReport, timeline: Option<&Timeline>) -> Markup {
    let [first, .., last] = report.history[..] else {
        return timeline.map(|timeline| moments::section(timeline, report.unit)).unwrap_or_default();
    };
    let suspect = report.suspects.first();
    let bands = timeline.map(|timeline| Bands::of(timeline, suspect.map(|suspect| &*suspect.site.function)));
    let suspect = suspect.filter(|_| !bands.as_ref().is_some_and(Bands::has_suspect));
    let peak =
        report.history.iter().map(|moment| moment.heap.max(moment.used.unwrap_or(0))).max().unwrap_or(0)
            as f64;
    // The axes stretch only so far for the limit and the forecast, or the history would be too small to read.
    let shown_limit = report.limit.map(|limit| limit as f64).filter(|limit| *limit <= 8.0 * peak);
    let shown_spike = bands.as_ref().and_then(Bands::peak_bytes).filter(|bytes| *bytes <= 8.0 * peak);
    let time_to_limit = report.seconds_to_limit.filter(|_| shown_limit.is_some());
    let forecast_time = time_to_limit
        .map_or(0.0, |time| if time <= 2.0 * report.observed { time } else { report.observed / 3.0 });
    let plot = Plot {
        left: 70.0,
        right: 1_110.0,
        top: 4.0,
        bottom: 226.0,
        max_time: (report.observed + forecast_time).max(bands.as_ref().map_or(0.0, Bands::end)),
        max_bytes: 1.1 * shown_limit.unwrap_or(0.0).max(shown_spike.unwrap_or(0.0)).max(peak),
    };
    let used_points = report.history.iter().filter_map(|moment| Some((moment.at, moment.used?)));
    let heap_points = report.history.iter().map(|moment| (moment.at, moment.heap));
    let description =
        format!("The heap went from {} to {}", format_bytes(first.heap), format_bytes(last.heap));
    html! {
        section id="history" {
            h2 { "Memory over time" }
            (legend(report, suspect, last.used.is_some(), bands.is_none(), shown_limit.is_some()))
            svg class="chart" viewBox="0 0 1140 250" role="img" aria-label=(description) {
                (bytes_axis(&plot))
                (time_axis(&plot, report))
                @if let Some(bands) = &bands {
                    (bands.draw(&plot))
                }
                (plot.series("used", used_points))
                @if bands.is_none() {
                    (plot.series("heap", heap_points))
                }
                @if let Some(suspect) = suspect {
                    (plot.series("suspect", over_time(report, &suspect.site.series)))
                }
                @if let Some(limit) = shown_limit {
                    (limit_line(&plot, limit))
                    @if let (Some(time @ 1.0..), Some(used)) = (time_to_limit, last.used) {
                        @let used = used as f64;
                        @let expected = used + (limit - used) * forecast_time / time;
                        (plot.line("forecast", (report.observed, used), (plot.max_time, expected)))
                    }
                }
                @if let Some(bands) = &bands {
                    (bands.mark_peak(&plot))
                }
            }
            @if let Some((bands, timeline)) = bands.zip(timeline) {
                (bands.legend())
                (moments::controls(timeline, report.unit))
            }
        }
    }
}

fn legend(
    report: &LeakReport,
    suspect: Option<&Suspect>,
    shows_used: bool,
    shows_heap: bool,
    shows_limit: bool,
) -> Markup {
    html! {
        ul class="legend" {
            @if shows_used {
                li class="used" {
                    @if report.limit.is_some() { "Counted against the limit" } @else { "RSS" }
                }
            }
            @if shows_heap {
                li class="heap" { "Sampled heap" }
            }
            @if let Some(suspect) = suspect {
                li class="suspect" { (short_name(&suspect.site.function)) }
            }
            @if let Some(limit) = report.limit.filter(|_| !shows_limit) {
                li { "The limit, " (format_bytes(limit)) ", is far above" }
            }
        }
    }
}

/// Up to five labelled grid lines, a power of two apart.
fn bytes_axis(plot: &Plot) -> Markup {
    let step = (plot.max_bytes / 4.5).max(1.0).log2().ceil().exp2();
    let ticks = (0..5).map(|tick| f64::from(tick) * step).take_while(|bytes| *bytes <= plot.max_bytes);
    html! {
        @for bytes in ticks {
            (plot.line("grid", (0.0, bytes), (plot.max_time, bytes)))
            text x=(plot.left - 8.0) y=(coordinate(plot.y(bytes) + 4.0)) text-anchor="end" {
                (format_bytes(bytes as u64).replace(".0 ", " "))
            }
        }
    }
}

/// Labels at even steps before and after the latest snapshot.
fn time_axis(plot: &Plot, report: &LeakReport) -> Markup {
    let step = TIME_STEPS.into_iter().find(|step| step * 7.0 >= plot.max_time).unwrap_or(plot.max_time / 6.0);
    html! {
        @for ago in (-7..=7).map(|tick| f64::from(tick) * step) {
            @let time = report.observed - ago;
            @if (0.0..=plot.max_time).contains(&time) {
                text x=(coordinate(plot.x(time))) y=(plot.bottom + 18.0) text-anchor="middle" {
                    (time_label(report.unit, time, ago))
                }
            }
        }
    }
}

fn time_label(unit: Unit, time: f64, ago: f64) -> String {
    match unit {
        Unit::Dumps => format!("dump {:.0}", time + 1.0),
        Unit::Seconds if ago == 0.0 => "latest".to_owned(),
        Unit::Seconds => format!("{}{}", if ago > 0.0 { '−' } else { '+' }, unit.format(ago.abs())),
    }
}

fn limit_line(plot: &Plot, limit: f64) -> Markup {
    html! {
        (plot.line("limit", (0.0, limit), (plot.max_time, limit)))
        text class="limit" x=(plot.left + 6.0) y=(coordinate(plot.y(limit) + 15.0)) {
            "limit " (format_bytes(limit as u64))
        }
    }
}
