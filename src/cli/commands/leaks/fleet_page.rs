//! The report page for many replicas. It has no script, and no flamegraph: each replica's own page has that.

use std::time::SystemTime;

use maud::{Markup, html};

use super::fleet_text::{NUMBER_HEADINGS, number_cells, remark};
use crate::analysis::leaks::Verdict;
use crate::calendar::Utc;
use crate::cli::fleet::count_replicas;
use crate::cli::fleet::sites::FleetSites;
use crate::cli::fleet::verdicts::FleetVerdict;
use crate::profile::short_path;
use crate::render::report::growth_tables::sparkline;
use crate::render::report::stack::{self, function_name};
use crate::render::report::{self, Badge, printable};
use crate::units::format_bytes;

pub(super) fn render(fleet: &FleetVerdict<'_>, heaps: &FleetSites<'_>) -> String {
    // Replicas that are silent are no matter of time.
    let is_incomplete =
        fleet.verdict == Verdict::TooEarly && fleet.replicas.iter().any(|it| it.outcome.is_err());
    let badge = Badge::of(Some(fleet.verdict).filter(|_| !is_incomplete));
    let main = printable(html! {
        section id="verdict" class=(badge.class) {
            div class="lead" { span class="badge" { (badge.text) } h1 { (fleet.headline) } }
            p id="details-of-verdict" class="quiet" { (fleet.details) }
        }
        (warnings(fleet, heaps))
        (suspects(fleet))
        (outliers(heaps))
        (replicas(fleet))
    });
    let subject = count_replicas(fleet.replicas.len());
    report::document(&badge, &subject, Utc::of(SystemTime::now()), main, None)
}

fn warnings(fleet: &FleetVerdict<'_>, heaps: &FleetSites<'_>) -> Markup {
    let without_heap = fleet.replicas.iter().zip(&heaps.replicas).filter_map(|(verdict, heap)| {
        let error = heap.outcome.as_ref().err().filter(|_| verdict.outcome.is_ok())?;
        Some(format!("The heap of {} is not compared with the others: {error}", heap.replica.name()))
    });
    let notes: Vec<String> = fleet.notes.iter().cloned().chain(without_heap).collect();
    html! {
        @if !notes.is_empty() {
            section id="warnings" { h2 { "Warnings" } ul { @for note in notes { li { (note) } } } }
        }
    }
}

fn suspects(fleet: &FleetVerdict<'_>) -> Markup {
    let rows = fleet.suspects.iter().enumerate().map(|(rank, shared)| {
        let site = &shared.total.site;
        let names: Vec<&str> = shared.replicas.iter().map(|replica| replica.name()).collect();
        html! {
            td {
                details open[rank == 0] {
                    summary { (function_name(&site.function)) " " span class="location" { (shared.describe_location()) } }
                    @if site.part.is_none() { (stack::list(&site.trace())) }
                    @if let Some(caveat) = site.caveat() { p class="quiet" { (caveat) } }
                    p class="quiet" { "In " (names.join(", ")) }
                }
            }
            td { (shared.total.format_rate()) }
            td { (format_bytes(site.bytes)) }
            td { (names.len()) }
        }
    });
    table("suspects", "Suspects", &["Rate, in all", "Live, in all", "Replicas"], rows)
}

fn outliers(heaps: &FleetSites<'_>) -> Markup {
    let Some(metric) = &heaps.metric else { return html! {} };
    let rows = heaps.outliers.iter().map(|outlier| {
        let frame = &heaps.sites[outlier.site].frame;
        html! {
            td {
                (function_name(&frame.function))
                span class="location" { (frame.source().as_deref().map_or("", short_path)) }
                span class="location" { (outlier.describe_replicas(metric, usize::MAX)) }
            }
            td { (metric.format(outlier.median)) }
            td { (outlier.replicas.len()) }
        }
    });
    table("outliers", "Far larger in some replicas", &["Median of all", "Replicas"], rows)
}

fn replicas(fleet: &FleetVerdict<'_>) -> Markup {
    let rows = fleet.most_urgent_first().into_iter().map(|answer| {
        let report = answer.outcome.as_ref().ok();
        let badge = Badge::of(report.map(|report| report.verdict));
        html! {
            td {
                code { (answer.replica.name()) } " " span class="tag" { (badge.text) }
                span class="location" title=[report.map(|report| &report.summary)] { (remark(answer)) }
            }
            td {
                @if let Some(report) = report {
                    @let heap: Vec<u64> = report.history.iter().map(|point| point.heap).collect();
                    (sparkline(report, &heap, if report.verdict == Verdict::Leak { "suspect" } else { "heap" }))
                }
            }
            @for cell in number_cells(answer) { td { (cell) } }
        }
    });
    table("replicas", "Replicas", &[&["The heap's history"][..], &NUMBER_HEADINGS].concat(), rows)
}

fn table(id: &str, heading: &str, columns: &[&str], rows: impl ExactSizeIterator<Item = Markup>) -> Markup {
    html! {
        @if rows.len() > 0 {
            section id=(id) {
                table class="sites" {
                    thead { tr { th { h2 { (heading) } } @for column in columns { th { (column) } } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}
