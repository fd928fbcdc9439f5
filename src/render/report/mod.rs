//! The report page: one self-contained HTML file, which is readable with scripts turned off.
//!
//! The templates are maud's `html!`, which escapes every value. Only the style sheet, the flamegraph and the
//! script go in unescaped, all in this file.

mod bands;
mod chart;
mod earlier;
pub(crate) mod growth_tables;
mod holders;
mod links;
mod memory;
mod moments;
mod page;
mod plot;
pub(crate) mod stack;
#[cfg(test)]
mod tests;
mod verdict;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(crate) use self::page::{Link, Live, Page, SavedProfile, missing_part};
pub(crate) use self::verdict::Badge;
use super::escape::replace_unprintable;
use crate::analysis::leaks::Unit;
use crate::calendar::Utc;
use crate::finding::Finding;

const SCRIPT: &str =
    concat!(include_str!("page.js"), include_str!("moment_graph.js"), include_str!("timeline.js"));

pub(crate) fn render(page: &Page<'_>) -> String {
    let main = html! {
        (printable(findings(page)))
        @if let Some(svg) = page.flamegraph {
            section id="flamegraph" aria-label="Flamegraph" { (PreEscaped(svg)) }
        }
        (printable(tools(page)))
    };
    document(&verdict::badge(page), page.subject, page.time, main, Some(SCRIPT))
}

/// What every page has around its sections.
pub(crate) fn document(
    badge: &Badge,
    subject: &str,
    time: Utc,
    main: Markup,
    script: Option<&'static str>,
) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (printable(html! { title { (badge.text) ": " (subject) " · heaplens" } }))
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (printable(html! { header { b { "heaplens" } span class="subject" { (subject) } time { (time) } } }))
                main { (main) }
                @if let Some(script) = script { script { (PreEscaped(script)) } }
            }
        }
    };
    document.into_string()
}

/// Replaces control characters, U+FFFE and U+FFFF with U+FFFD. maud's escaping lets them through.
///
/// This cannot be applied to the whole page, because the style sheet and the scripts need their line breaks.
/// Every other template must be inside a call to it.
pub(crate) fn printable(mut markup: Markup) -> Markup {
    markup.0 = replace_unprintable(&markup.0);
    markup
}

/// The sections above the flamegraph.
fn findings(page: &Page<'_>) -> Markup {
    html! {
        (verdict::section(page))
        (warnings(page))
        @if let Some(live) = &page.live {
            @if let Some(earlier) = &live.earlier { (earlier::section(earlier)) }
            (links::saved_section(&live.saved))
        }
        @if let Ok(report) = page.leaks {
            (chart::section(report, page.timeline))
            (growth_tables::suspects(report, page.live.is_some()))
            (holders::section(report, page.live.as_ref()))
            (growth_tables::levelled_off(report))
        } @else if let Some(timeline) = page.timeline {
            (moments::section(timeline, Unit::Seconds))
        }
        @if let Some(breakdown) = page.memory {
            (memory::section(breakdown))
        }
    }
}

/// The sections below the flamegraph.
fn tools(page: &Page<'_>) -> Markup {
    html! {
        @if page.live.as_ref().is_some_and(|live| live.can_track) {
            (tracking_form())
        }
        (links::section(page))
    }
}

fn warnings(page: &Page<'_>) -> Markup {
    let notes = page.leaks.map_or(&[][..], |report| &report.notes);
    html! {
        @if !page.warnings.is_empty() || !notes.is_empty() {
            section id="warnings" {
                h2 { "Warnings" }
                ul {
                    @for Finding { cause, fix, .. } in &page.warnings {
                        li { (cause) " " span class="quiet" { (fix) } }
                    }
                    @for note in notes {
                        li { (note) }
                    }
                }
            }
        }
    }
}

/// The form needs page.js, so it stays hidden until that script shows it.
fn tracking_form() -> Markup {
    html! {
        section id="tracking" hidden {
            h2 { "Exact tracking" }
            form {
                label {
                    "Record every allocation of at least "
                    input name="min_alloc_size" value="64KiB" size="8" required;
                }
                " " button { "Start" }
                " " a href="tracking" { "What is still live" }
                " " span role="status" class="quiet" {}
            }
        }
    }
}
