//! Who holds what the suspects allocated, or the button that asks.

use maud::{Markup, html};

use super::page::Live;
use super::stack;
use crate::analysis::leaks::LeakReport;
use crate::profile::short_path;
use crate::render::holders::{Piece, of_suspect};

pub(super) fn section(report: &LeakReport, live: Option<&Live>) -> Markup {
    let found: Vec<_> = report.suspects.iter().filter_map(|it| Some((&it.site, of_suspect(it)?))).collect();
    let failure = report.why_no_holders();
    let was_asked = !found.is_empty() || failure.is_some();
    html! {
        @if was_asked || live.is_some() && report.can_have_holders() {
            section id="holders" {
                @if was_asked { h2 { "Who holds it" } }
                @for (site, paragraphs) in &found {
                    h3 {
                        (stack::function_name(&site.function)) " "
                        small { (site.location.as_deref().map_or("", short_path)) }
                    }
                    ul {
                        @for lines in paragraphs {
                            li { @for line in lines { div { @for piece in line { (markup(piece)) } } } }
                        }
                    }
                }
                @if let Some(failure) = failure { p { (failure) } }
                @if let Some(live) = live {
                    @if was_asked { (graph_link(live)) } @else { (form(live)) }
                }
            }
        }
    }
}

/// It asks for this page again, under whatever prefix, and needs no script.
fn form(live: &Live) -> Markup {
    html! {
        form action="#holders" {
            input type="hidden" name="holders" value="true";
            @if let Some(skip) = &live.skip { input type="hidden" name="skip" value=(skip); }
            button { "Find who holds it" }
            " " span class="quiet" { "The service scans its heap, which takes seconds." }
            " " (graph_link(live))
        }
    }
}

fn graph_link(live: &Live) -> Markup {
    let with_skip = |skip: &String| {
        format!("?skip={}", form_urlencoded::byte_serialize(skip.as_bytes()).collect::<String>())
    };
    html! { a href={ "holders" (live.skip.as_ref().map(with_skip).unwrap_or_default()) } { "Flamegraph of all holders" } }
}

fn markup(piece: &Piece<'_>) -> Markup {
    html! {
        @match piece {
            Piece::Size(_) => b { (piece.text()) },
            Piece::Function(function) => (stack::function_name(function)),
            Piece::Hop(name) => code class="hop" { (name) },
            Piece::Location(location) => small title=(location) { (piece.text()) },
            Piece::Arrow => span class="quiet" { "→\u{a0}" },
            Piece::Words(_) | Piece::Gap => (piece.text()),
        }
    }
}
