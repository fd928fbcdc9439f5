//! The breakdown of RSS and of the cgroup's usage.

use maud::{Markup, html};

use crate::analysis::breakdown::{Breakdown, Part, SizeClass, WithinParts};
use crate::profile::{short_name, short_path};
use crate::units::format_bytes;

pub(super) fn section(breakdown: &Breakdown) -> Markup {
    html! {
        section id="memory" {
            h2 { "Where the memory is" }
            p { (breakdown.summary) }
            div class="accounts" {
                div {
                    (bar_and_table("RSS", breakdown.rss, &breakdown.parts.list(), breakdown.within_parts))
                    @for (label, bytes) in breakdown.beside_rss() {
                        p class="quiet" { (label) ": " (format_bytes(bytes)) }
                    }
                }
                @if let Some(cgroup) = &breakdown.cgroup {
                    div { (bar_and_table(&cgroup.heading(), cgroup.usage, &cgroup.parts.list(), WithinParts::default())) }
                }
            }
            @if !breakdown.size_classes.is_empty() { (size_classes(&breakdown.size_classes)) }
            @for note in &breakdown.notes { p class="quiet note" { (note) } }
        }
    }
}

fn size_classes(classes: &[SizeClass]) -> Markup {
    html! {
        table class="classes" {
            caption { "Fragmentation by size class" }
            tr { th { "Block size" } th { "Free" } th { "In use" } th { "Sites" } }
            @for class in classes {
                tr {
                    td { (format_bytes(class.size)) }
                    td { (format_bytes(class.free)) }
                    td { (class.share_in_use()) }
                    td {
                        @for site in &class.sites {
                            div {
                                code title=(site.function) { (short_name(&site.function)) } " " (site.amounts())
                                @if let Some(location) = &site.location { span class="location" { (short_path(location)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Shows how `total` divides into `parts`. Empty parts are left out.
fn bar_and_table(heading: &str, total: u64, parts: &[Part], within: WithinParts) -> Markup {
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
                @for inner in within.of(part) {
                    tr class="within" { th scope="row" { (inner.label) } td { (format_bytes(inner.bytes)) } td {} }
                }
            }
        }
    }
}
