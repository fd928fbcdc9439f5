//! The verdict for a terminal.

use crate::analysis::leaks::{Grower, LeakReport, Verdict};
use crate::render::table::{Align, Printable, Table, Tone};
use crate::units::format_bytes;

const MOST_FRAMES: usize = 12;

pub(super) fn render(report: &LeakReport, colour: bool) -> String {
    let tone = match report.verdict {
        Verdict::Leak => Tone::Bad,
        Verdict::None => Tone::Good,
        Verdict::TooEarly => Tone::Caution,
    };
    let mut text = tone.paint(&Printable(&report.summary).to_string(), colour) + "\n";
    if let Some(first) = report.suspects.first() {
        let rows =
            report.suspects.iter().map(|it| (&it.site, it.format_rate(), report.unit.format(it.growing_for)));
        text += &format!(
            "\n{}\nThe stack that grew most, innermost first:\n",
            table("GROWING FOR", rows).render(colour)
        );
        for frame in first.site.stack.iter().take(MOST_FRAMES) {
            let tone = if *frame == first.site.function { Tone::Strong } else { Tone::Plain };
            text += &format!("  {}\n", tone.paint(&Printable(frame).to_string(), colour));
        }
        if let Some(more @ 1..) = first.site.stack.len().checked_sub(MOST_FRAMES) {
            text += &format!("  and {more} more, which --json gives\n");
        }
    }
    if !report.levelled_off.is_empty() {
        let rows =
            report.levelled_off.iter().map(|it| (&it.site, String::new(), report.unit.format(it.flat_for)));
        text += &format!("\nGrew, then levelled off:\n{}", table("FLAT FOR", rows).render(colour));
    }
    text
}

/// Each row is a site, its rate and a time.
fn table<'a>(time_heading: &str, rows: impl Iterator<Item = (&'a Grower, String, String)>) -> Table {
    let numbers = ["LIVE", "GROWTH", "RATE", time_heading].map(|heading| (heading, Align::Right));
    let names = ["FUNCTION", "SPAN", "LOCATION"].map(|heading| (heading, Align::Left));
    let mut table = Table::new(&[&numbers[..], &names].concat());
    for (site, rate, time) in rows {
        let (live, growth) = (format_bytes(site.bytes), format!("+{}", format_bytes(site.growth)));
        let [span, location] = [&site.span, &site.location].map(|text| text.clone().unwrap_or_default());
        table.row(Tone::Plain, [live, growth, rate, time, site.function.clone(), span, location]);
    }
    table
}
