//! What was growing in the process that last wrote to the dump directory.

use maud::{Markup, html};

use super::growth_tables::sparkline;
use super::stack;
use crate::analysis::leaks::GrowingSite;
use crate::analysis::post_mortem::PostMortem;
use crate::profile::short_path;
use crate::units::format_bytes;

const MAX_ROWS: usize = 5;

pub(super) fn section(PostMortem { circumstances, report }: &PostMortem) -> Markup {
    html! {
        section id="earlier" style="border-left: 5px solid var(--amber)" {
            h2 { "An earlier process: " (report.headline_and_details().0) }
            p class="quiet" { (circumstances) @for note in &report.notes { " " (note) } }
            @if !report.suspects.is_empty() {
                table class="sites" {
                    thead { tr { td {} td {} th { "Held" } th { "Growth" } th { "Rate" } th { "Over" } } }
                    tbody {
                        @for suspect in report.suspects.iter().take(MAX_ROWS) {
                            tr {
                                td { (name_and_stack(&suspect.site)) }
                                td { (sparkline(report, &suspect.site.series, "suspect")) }
                                td { (format_bytes(suspect.site.bytes)) }
                                td { "+" (format_bytes(suspect.site.growth)) }
                                td { (suspect.format_rate()) }
                                td { (report.unit.format(suspect.growing_for)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn name_and_stack(site: &GrowingSite) -> Markup {
    let trace = site.trace();
    html! {
        @if trace.is_empty() {
            (site.function)
        } @else {
            details {
                summary {
                    (stack::function_name(&site.function))
                    " " span class="location" { (site.location.as_deref().map_or("", short_path)) }
                }
                (stack::list(&trace))
            }
        }
    }
}
