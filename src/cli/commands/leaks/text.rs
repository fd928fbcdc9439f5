//! The verdict for a terminal.

use crate::analysis::leaks::{GrowingSite, LeakReport, Suspect, Verdict};
use crate::cli::output::holder_text;
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::profile::trace::{TraceFrame, TraceRow, trace_rows};
use crate::profile::{short_name, short_path};
use crate::render::holders::{Piece, of_suspect};
use crate::units::format_bytes;

pub(super) fn tone_of(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Leak => Tone::Bad,
        Verdict::None => Tone::Good,
        Verdict::TooEarly => Tone::Caution,
    }
}

pub(crate) fn render(report: &LeakReport, colour: bool) -> String {
    let (headline, details) = report.headline_and_details();
    let mut text = tone_of(report.verdict).paint(&Printable(&headline).to_string(), colour) + "\n";
    text.extend(details.map(|details| format!("{}\n", Printable(&details))));
    if !report.suspects.is_empty() {
        let rows =
            report.suspects.iter().map(|it| (&it.site, it.format_rate(), report.unit.format(it.growing_for)));
        text += &format!("\n{}", table("GROWING FOR", rows).render(colour));
        text += &explain(report.suspects.iter().map(|it| &it.site), colour);
        text.extend(report.suspects.iter().filter_map(|suspect| holders(suspect, colour)));
    }
    if !report.levelled_off.is_empty() {
        let rows =
            report.levelled_off.iter().map(|it| (&it.site, String::new(), report.unit.format(it.flat_for)));
        text += &format!("\nGrew, then levelled off:\n{}", table("FLAT FOR", rows).render(colour));
    }
    text
}

/// The advice for each suspect that is a part of memory, and the stack of the first that is a function.
pub(super) fn explain<'a>(suspects: impl Iterator<Item = &'a GrowingSite>, colour: bool) -> String {
    let (parts, sites): (Vec<_>, Vec<_>) = suspects.partition(|it| it.part.is_some());
    let mut text = String::new();
    for part in parts {
        text +=
            &format!("\n{}: {}\n", Printable(&part.function), Printable(part.caveat().unwrap_or_default()));
    }
    if let Some(site) = sites.first() {
        text += &format!("\nThe stack that grew most, innermost first:\n{}", stack(&site.trace(), colour));
        text.extend(site.caveat().map(|caveat| format!("{}\n", Printable(caveat))));
    }
    text
}

fn holders(suspect: &Suspect, colour: bool) -> Option<String> {
    let (paragraphs, site) = (of_suspect(suspect)?, &suspect.site);
    let location =
        site.location.as_deref().map(|location| Piece::Location(location).text()).unwrap_or_default();
    let heading = format!("Who holds what {}{location} allocated:", short_name(&site.function));
    Some(format!("\n{}\n{}", Printable(&heading), holder_text::render(&paragraphs, 2, colour)))
}

fn stack(frames: &[TraceFrame], colour: bool) -> String {
    let mut table = Table::without_headings(&[Align::Left; 3]);
    for row in trace_rows(frames) {
        match row {
            TraceRow::Folded(text, _) => table.row(Tone::Quiet, [" ", &format!("… {text}")]),
            TraceRow::Frame(frame) => {
                let (tone, mark) = match frame {
                    TraceFrame { blamed: true, .. } => (Tone::Strong, ">"),
                    TraceFrame { own: true, .. } => (Tone::Plain, " "),
                    _ => (Tone::Quiet, " "),
                };
                let location = frame.location.as_deref().map_or("", short_path);
                table.row(tone, [mark, &short_name(&frame.function), location]);
            }
        }
    }
    table.render(colour)
}

/// Each row is a site, its rate and a time.
fn table<'a>(time_heading: &str, rows: impl Iterator<Item = (&'a GrowingSite, String, String)>) -> Table {
    let numbers = ["LIVE", "GROWTH", "RATE", time_heading].map(|heading| (heading, Align::Right));
    let names = ["FUNCTION", "SPAN", "PROCESS", "LOCATION"].map(|heading| (heading, Align::Left));
    let mut table = Table::new(&[&numbers[..], &names].concat());
    for (site, rate, time) in rows {
        let (live, growth) = (format_bytes(site.bytes), format!("+{}", format_bytes(site.growth)));
        let (span, location) =
            (site.span.as_deref().unwrap_or(""), site.location.as_deref().map_or("", short_path));
        let processes = site.name_processes().unwrap_or_default();
        table.row(
            Tone::Plain,
            [&live, &growth, &rate, &time, &*short_name(&site.function), span, &processes, location],
        );
    }
    table
}
