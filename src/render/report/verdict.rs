//! The first section of the page: the verdict and the main figures.

use maud::{Markup, html};

use super::page::Page;
use crate::analysis::leaks::{LeakReport, Verdict};
use crate::units::format_bytes;

/// The verdict in a word or two, and the CSS class that colours it.
pub(crate) struct Badge {
    pub(crate) class: &'static str,
    pub(crate) text: &'static str,
}

impl Badge {
    pub(crate) fn of(verdict: Option<Verdict>) -> Self {
        let (class, text) = match verdict {
            Some(Verdict::Leak) => ("leak", "Leak"),
            Some(Verdict::None) => ("none", "No leak"),
            Some(Verdict::TooEarly) => ("too-early", "Too early"),
            None => ("unknown", "No verdict"),
        };
        Self { class, text }
    }
}

pub(super) fn badge(page: &Page<'_>) -> Badge {
    Badge::of(page.leaks.ok().map(|report| report.verdict))
}

pub(super) fn section(page: &Page<'_>) -> Markup {
    let badge = badge(page);
    let (headline, details) =
        page.leaks.map_or_else(|error| (error.to_string(), None), LeakReport::headline_and_details);
    html! {
        section id="verdict" class=(badge.class) {
            div class="lead" {
                span class="badge" { (badge.text) }
                h1 { (headline) }
                button id="copy" hidden { "Copy summary" }
            }
            @if let Some(details) = details {
                p id="details-of-verdict" class="quiet" { (details) }
            }
            (figures(page))
        }
    }
}

fn figures(page: &Page<'_>) -> Markup {
    let report = page.leaks.ok();
    let heap = page.memory.map(|memory| memory.allocated).or_else(|| Some(report?.history.last()?.heap));
    html! {
        dl class="figures" {
            @if let Some(pressure) = page.memory.map(|memory| memory.pressure) {
                @if let Some(limit) = pressure.limit {
                    @let percent = 100.0 * pressure.used as f64 / limit as f64;
                    (figure(&format!("Used, {percent:.0}% of the limit"), &format_bytes(pressure.used)))
                } @else {
                    (figure("RSS, with no limit set", &format_bytes(pressure.used)))
                }
            }
            @if let Some(heap) = heap {
                (figure("Heap", &format_bytes(heap)))
            }
            @if let Some(suspect) = report.and_then(|report| report.suspects.first()) {
                (figure("Top suspect", &suspect.format_rate()))
            }
            @if let Some(time) = report.and_then(LeakReport::format_time_to_limit) {
                (figure("Time to the limit", &time))
            }
        }
    }
}

fn figure(name: &str, value: &str) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}
