//! What stands under the chart: the peak in words, and the place where timeline.js shows a chosen moment.

use maud::{Markup, html};

use super::stack;
use crate::analysis::leaks::Unit;
use crate::analysis::timeline::{Moment, PeakMoment, Timeline};
use crate::calendar::Utc;
use crate::profile::short_path;
use crate::units::{MIB, format_bytes};

/// A peak is a spike if it is this much higher than every snapshot, beyond its noise, and by a fifth too.
const MIN_SPIKE_BYTES: u64 = 4 * MIB;

/// For a page without a chart.
pub(super) fn section(timeline: &Timeline, unit: Unit) -> Markup {
    html! {
        @if timeline.peak.is_some() {
            section id="history" {
                h2 { "The peak" }
                (controls(timeline, unit))
            }
        }
    }
}

/// What needs the script stays hidden until that shows it.
pub(super) fn controls(timeline: &Timeline, unit: Unit) -> Markup {
    let labels: Vec<String> = timeline.snapshots.iter().map(|moment| label(timeline, moment, unit)).collect();
    let peak_label = timeline.peak.as_ref().map(|it| format!("the peak, {}", Utc::of_seconds(it.peak.time)));
    html! {
        @if let Some(peak) = &timeline.peak {
            (peak_in_words(timeline, peak))
        }
        p id="timeline-help" class="quiet" hidden {
            "Click the chart for the flamegraph of that moment, or drag for what grew. Arrow keys move, and with "
            "Shift choose a range."
        }
        div id="moment" hidden data-timeline=[serde_json::to_string(timeline).ok()]
            data-labels=[serde_json::to_string(&labels).ok()] data-peak-label=[peak_label] {
            div class="lead" {
                h3 role="status" {}
                button { "Close" }
            }
            table {}
            @for note in &timeline.notes { p class="quiet" { (note) } }
        }
    }
}

fn label(timeline: &Timeline, moment: &Moment, unit: Unit) -> String {
    match (unit, timeline.began) {
        (Unit::Dumps, _) => format!("dump {:.0}", moment.at + 1.0),
        (Unit::Seconds, Some(began)) => Utc::of_seconds((began + moment.at) as u64).to_string(),
        (Unit::Seconds, None) if moment.at == 0.0 => "the start".to_owned(),
        (Unit::Seconds, None) => format!("{} after the start", unit.format(moment.at)),
    }
}

fn peak_in_words(timeline: &Timeline, PeakMoment { peak, heap }: &PeakMoment) -> Markup {
    let surely = peak.bytes.saturating_sub(peak.noise);
    let far_below = (timeline.snapshots.iter().map(Moment::total).max())
        .filter(|&highest| surely.saturating_sub(highest) > MIN_SPIKE_BYTES.max(highest / 5));
    // A spike is the doing of the site that rose most, which need not be the largest.
    let distance = |moment: &&Moment| (moment.at - heap.at).abs();
    let nearest = timeline.snapshots.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
    let usual = nearest.filter(|_| far_below.is_some()).map(|moment| timeline.by_site(moment));
    let held = timeline.by_site(heap);
    let rise = |&site: &usize| held[site].saturating_sub(usual.as_ref().map_or(0, |usual| usual[site]));
    let top = (0..held.len()).max_by_key(rise).filter(|site| rise(site) > 0);
    html! {
        p id="peak" class=[far_below.map(|_| "spike")] {
            span {
                b { (peak.describe()) }
                @if let Some(highest) = far_below {
                    " No snapshot saw it: the highest has " (format_bytes(highest)) "."
                }
                @if let Some(site) = top {
                    " " (stack::function_name(&timeline.sites[site].function))
                    @if let Some(location) = &timeline.sites[site].location { " at " (short_path(location)) }
                    " held " (format_bytes(held[site])) " of it."
                }
                @if let Some(caveat) = peak.caveat() { " " span class="quiet" { (caveat) } }
            }
            button hidden { "Show the peak" }
        }
    }
}
