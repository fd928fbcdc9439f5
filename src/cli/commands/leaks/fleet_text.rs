//! The verdict of many replicas, for a terminal.

use super::text;
use crate::analysis::leaks::{LeakReport, Verdict};
use crate::cli::fleet::Answer;
use crate::cli::fleet::verdicts::{FleetVerdict, share_of_limit};
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::profile::short_name;
use crate::units::format_bytes;

/// Replicas that leak or did not answer always have a row, and the rest only up to this many in all.
const MAX_ROWS: usize = 20;

pub(super) fn render(fleet: &FleetVerdict<'_>, colour: bool) -> String {
    let mut text = text::tone_of(fleet.verdict).paint(&Printable(&fleet.headline).to_string(), colour) + "\n";
    if !fleet.details.is_empty() {
        text += &format!("{}\n", Printable(&fleet.details));
    }
    if !fleet.suspects.is_empty() {
        text += &format!("\n{}", suspects(fleet).render(colour));
        text += &text::explain(fleet.suspects.iter().map(|it| &it.total.site), colour);
    }
    text + &format!("\n{}", replicas(fleet).render(colour))
}

fn suspects(fleet: &FleetVerdict<'_>) -> Table {
    let numbers = ["REPLICAS", "LIVE", "RATE"].map(|heading| (heading, Align::Right));
    let names = ["FUNCTION", "SPAN", "LOCATION"].map(|heading| (heading, Align::Left));
    let mut table = Table::new(&[numbers, names].concat());
    for shared in &fleet.suspects {
        let site = &shared.total.site;
        let numbers =
            [shared.replicas.len().to_string(), format_bytes(site.bytes), shared.total.format_rate()];
        let names = [
            short_name(&site.function).into_owned(),
            site.span.clone().unwrap_or_default(),
            shared.describe_location(),
        ];
        table.row(Tone::Plain, numbers.into_iter().chain(names));
    }
    table
}

fn replicas(fleet: &FleetVerdict<'_>) -> Table {
    let numbers = NUMBER_HEADINGS.map(str::to_uppercase);
    let numbers = numbers.iter().map(|heading| (&**heading, Align::Right));
    let columns = [("REPLICA", Align::Left), ("VERDICT", Align::Left)].into_iter().chain(numbers);
    let mut table = Table::new(&columns.chain([("", Align::Left)]).collect::<Vec<_>>());
    let all = fleet.most_urgent_first();
    let is_calm = |answer: &&Answer<'_, LeakReport>| {
        answer.outcome.as_ref().is_ok_and(|it| it.verdict != Verdict::Leak)
    };
    let (shown, rest) =
        all.split_at(all.iter().position(is_calm).unwrap_or(all.len()).max(MAX_ROWS).min(all.len()));
    for answer in shown {
        let (tone, verdict) = match &answer.outcome {
            Ok(report) if report.verdict == Verdict::None => (Tone::Plain, report.verdict.name()),
            Ok(report) => (text::tone_of(report.verdict), report.verdict.name()),
            Err(_) => (Tone::Caution, "no answer"),
        };
        let names = [answer.replica.name(), verdict].map(str::to_owned);
        table.row(tone, names.into_iter().chain(number_cells(answer)).chain([remark(answer)]));
    }
    if !rest.is_empty() {
        table.row(Tone::Quiet, [format!("[{} more in --json]", rest.len())]);
    }
    table
}

pub(super) const NUMBER_HEADINGS: [&str; 3] = ["Heap", "Of limit", "Time left"];

pub(super) fn number_cells(answer: &Answer<'_, LeakReport>) -> [String; 3] {
    let Ok(report) = &answer.outcome else { return Default::default() };
    [
        report.history.last().map(|point| format_bytes(point.heap)),
        share_of_limit(report).map(|share| format!("{:.0}%", 100.0 * share)),
        report.format_time_to_limit(),
    ]
    .map(Option::unwrap_or_default)
}

/// The first suspect, how long to wait, or why there is no answer.
pub(super) fn remark(answer: &Answer<'_, LeakReport>) -> String {
    match &answer.outcome {
        Err(error) => error.to_string(),
        Ok(report) => match (report.suspects.first(), report.wait) {
            (Some(first), _) => format!("{} in {}", first.format_rate(), short_name(&first.site.function)),
            (None, Some(wait)) => format!("ask again in {}", report.unit.format(wait)),
            (None, None) => String::new(),
        },
    }
}
