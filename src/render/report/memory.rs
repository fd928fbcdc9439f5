//! The breakdown of RSS and of the cgroup's usage.

use maud::{Markup, html};

use crate::analysis::breakdown::{Breakdown, CgroupBreakdown, Part};
use crate::units::format_bytes;

pub(super) fn section(breakdown: &Breakdown) -> Markup {
    let outside_rss =
        [("Allocated but never touched", breakdown.untouched), ("Swapped out", breakdown.swapped)];
    html! {
        section id="memory" {
            h2 { "Where the memory is" }
            p { (breakdown.summary) }
            div class="accounts" {
                div {
                    (bar_and_table("RSS", breakdown.rss, &breakdown.parts.list()))
                    @for (label, bytes) in outside_rss {
                        @if bytes > 0 {
                            p class="quiet" { (label) ", so not in RSS: " (format_bytes(bytes)) }
                        }
                    }
                }
                @if let Some(cgroup) = &breakdown.cgroup {
                    div { (bar_and_table(&cgroup_heading(cgroup), cgroup.usage, &cgroup.parts.list())) }
                }
            }
        }
    }
}

fn cgroup_heading(cgroup: &CgroupBreakdown) -> String {
    let limit = cgroup.limit.map_or("no limit".to_owned(), |limit| format!("limit {}", format_bytes(limit)));
    format!("The cgroup (v{}), {limit}", cgroup.version)
}

/// Shows how `total` divides into `parts`. Empty parts are left out.
fn bar_and_table(heading: &str, total: u64, parts: &[Part]) -> Markup {
    let percent = |part: &Part| 100.0 * part.bytes as f64 / total.max(1) as f64;
    let parts = parts.iter().filter(|part| part.bytes > 0);
    html! {
        h3 { (heading) " " span { (format_bytes(total)) } }
        div class="bar" aria-hidden="true" {
            @for part in parts.clone() {
                i class=(part.key) style=(format!("width:{:.2}%", percent(part))) title=(part.label) {}
            }
        }
        table {
            @for part in parts {
                tr {
                    th scope="row" { i class=(part.key) {} (part.label) }
                    td { (format_bytes(part.bytes)) }
                    td { (format!("{:.0}%", percent(part))) }
                }
            }
        }
    }
}
