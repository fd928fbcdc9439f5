//! The tables of sites that grew: the suspects, and those that levelled off.

use maud::{Markup, html};

use super::plot::{Plot, over_time};
use super::stack;
use crate::analysis::leaks::{GrowingSite, LeakReport};
use crate::profile::short_path;
use crate::units::format_bytes;

/// One site's row in either table.
struct Row<'a> {
    site: &'a GrowingSite,
    /// Whether the stack is shown before any click.
    is_open: bool,
    /// The URL of a flamegraph of the time in which the site grew.
    growth_url: Option<String>,
    sparkline_class: &'static str,
    /// The last two columns, which differ between the tables.
    last_cells: [String; 2],
}

/// If `is_live`, a running service serves the page, so each row can link to a flamegraph.
pub(super) fn suspects(report: &LeakReport, is_live: bool) -> Markup {
    let rows = report.suspects.iter().enumerate().map(|(rank, suspect)| Row {
        site: &suspect.site,
        is_open: rank == 0,
        growth_url: (is_live && suspect.site.part.is_none())
            .then(|| format!("flamegraph?since={}s", suspect.growing_for.ceil())),
        sparkline_class: "suspect",
        last_cells: [suspect.format_rate(), report.unit.format(suspect.growing_for)],
    });
    table(report, "suspects", "Suspects", ["Rate", "Growing for"], rows)
}

pub(super) fn levelled_off(report: &LeakReport) -> Markup {
    let rows = report.levelled_off.iter().map(|plateau| Row {
        site: &plateau.site,
        is_open: false,
        growth_url: None,
        sparkline_class: "heap",
        last_cells: [String::new(), report.unit.format(plateau.flat_for)],
    });
    table(report, "levelled-off", "Grew, then levelled off", ["", "Flat for"], rows)
}

fn table<'a>(
    report: &LeakReport,
    id: &str,
    heading: &str,
    last_headings: [&str; 2],
    rows: impl ExactSizeIterator<Item = Row<'a>>,
) -> Markup {
    html! {
        @if rows.len() > 0 {
            section id=(id) {
                table class="sites" {
                    thead {
                        tr {
                            th { h2 { (heading) } }
                            td {}
                            th { "Live" }
                            th { "Growth" }
                            @for heading in last_headings { th { (heading) } }
                        }
                    }
                    tbody {
                        @for row in rows {
                            tr {
                                td { (site_details(&row)) }
                                td { (sparkline(report, &row.site.series, row.sparkline_class)) }
                                td { (format_bytes(row.site.bytes)) }
                                td { "+" (format_bytes(row.site.growth)) }
                                @for cell in &row.last_cells { td { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The site's name and location, which open to show its stack.
fn site_details(row: &Row<'_>) -> Markup {
    let site = row.site;
    html! {
        details open[row.is_open] {
            summary {
                (stack::function_name(&site.function))
                " "
                span class="location" {
                    (site.location.as_deref().map_or("", short_path))
                    @if let Some(name) = &site.span {
                        " " span class="tag" { "span " (name) }
                    }
                    @if let Some(name) = site.name_processes() {
                        " " span class="tag" { "process " (name) }
                    }
                }
            }
            @if site.part.is_none() {
                (stack::list(&site.trace()))
            }
            @if let Some(caveat) = site.caveat() {
                p class="quiet" { (caveat) }
            }
            @if let Some(url) = &row.growth_url {
                a href=(url) { "Flamegraph of the growth in that time" }
            }
        }
    }
}

pub(crate) fn sparkline(report: &LeakReport, series: &[u64], class: &str) -> Markup {
    let max_bytes = series.iter().copied().max().unwrap_or(0) as f64;
    let plot = Plot { left: 1.0, right: 139.0, top: 2.0, bottom: 32.0, max_time: report.observed, max_bytes };
    html! {
        svg class="sparkline" viewBox="0 0 140 34" aria-hidden="true" {
            (plot.series(class, over_time(report, series)))
        }
    }
}
