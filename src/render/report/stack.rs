//! A call stack as a list. Runs of less important frames are folded, and open on a click.

use maud::{Markup, html};

use crate::profile::trace::{TraceFrame, TraceRow, trace_rows};
use crate::profile::{short_name, short_path};

pub(crate) fn list(frames: &[TraceFrame]) -> Markup {
    html! {
        ul class="stack" {
            @for row in trace_rows(frames) {
                @match row {
                    TraceRow::Frame(frame) => (item(frame)),
                    TraceRow::Folded(text, frames) => li {
                        details {
                            summary { (text) }
                            ul { @for frame in frames { (item(frame)) } }
                        }
                    },
                }
            }
        }
    }
}

fn item(frame: &TraceFrame) -> Markup {
    let class = match frame {
        TraceFrame { blamed: true, .. } => "blamed",
        TraceFrame { own: true, .. } => "own",
        _ => "other",
    };
    html! {
        li class=(class) {
            (function_name(&frame.function)) " " span { (frame.location.as_deref().map_or("", short_path)) }
        }
    }
}

/// The short name, with the full name as its tooltip.
pub(crate) fn function_name(function: &str) -> Markup {
    html! { code title=(function) { (short_name(function)) } }
}
