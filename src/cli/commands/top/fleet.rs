//! `heaplens top` for many replicas.

use serde::Serialize;

use super::report::{Ranking, Report};
use crate::cli::commands::site_args::{SiteArgs, SiteFields, place_cells, value_cell};
use crate::cli::fleet::sites::{FleetSites, Outlier, Total};
use crate::cli::fleet::{self, Answer, Replica};
use crate::cli::output::table::{Align, Table, Tone};
use crate::cli::output::terminal;
use crate::error::Result;
use crate::profile::{Metric, Note};

const NAMES_IN_A_ROW: usize = 3;

#[derive(Serialize)]
struct FleetReport<'a> {
    /// Absent if no replica has answered.
    #[serde(flatten)]
    sum: Option<Report<'a>>,
    outliers: Vec<OutlierRow<'a>>,
    replicas: &'a [Answer<'a, Total>],
}

#[derive(Serialize)]
struct OutlierRow<'a> {
    #[serde(flatten)]
    place: SiteFields<'a>,
    median: i64,
    replicas: Vec<ValueIn<'a>>,
}

#[derive(Serialize)]
struct ValueIn<'a> {
    #[serde(flatten)]
    replica: &'a Replica,
    value: i64,
}

pub(super) fn print(heaps: &FleetSites<'_>, args: &SiteArgs, group_by: Option<&str>) -> Result<()> {
    fleet::warn(&heaps.notes);
    let notes: Vec<Note> = heaps.notes.iter().cloned().map(Note::from).collect();
    let ranking = heaps.metric.as_ref().map(|metric| Ranking::new(metric, &heaps.sites, &notes));
    if args.json {
        let outliers = heaps.outliers.iter().map(|outlier| OutlierRow {
            place: SiteFields::of(&heaps.sites[outlier.site]),
            median: outlier.median,
            replicas: outlier.replicas.iter().map(|&(replica, value)| ValueIn { replica, value }).collect(),
        });
        let sum = ranking.map(|ranking| ranking.report(args));
        terminal::print_json(&FleetReport { sum, outliers: outliers.collect(), replicas: &heaps.replicas })?;
    } else {
        let mut text = String::new();
        if let Some(ranking) = ranking {
            let answered = heaps.replicas.iter().filter(|answer| answer.outcome.is_ok()).count();
            let source = format!("the sum of {answered} of {}", fleet::count_replicas(heaps.replicas.len()));
            text = ranking.summary(Some(&source))
                + &ranking.table(args, group_by)
                + &outliers(heaps, ranking.metric);
        }
        terminal::print(text + &failures(&heaps.replicas))?;
    }
    fleet::check_any_answered(&heaps.replicas)
}

fn outliers(heaps: &FleetSites<'_>, metric: &Metric) -> String {
    if heaps.outliers.is_empty() {
        return String::new();
    }
    let names = ["GROUP", "FUNCTION", "LOCATION", "REPLICAS"].map(|heading| (heading, Align::Left));
    let mut table =
        Table::new(&[&[("LARGEST", Align::Right), ("MEDIAN", Align::Right)], &names[..]].concat());
    for outlier @ Outlier { site, median, replicas } in &heaps.outliers {
        let numbers = [replicas[0].1, *median].map(|value| value_cell(metric, value));
        let cells = numbers.into_iter().chain(place_cells(&heaps.sites[*site]));
        table.row(Tone::Bad, cells.chain([outlier.describe_replicas(metric, NAMES_IN_A_ROW)]));
    }
    format!("\nFar larger in some replicas than in the rest:\n{}", table.render(terminal::has_colour()))
}

fn failures(replicas: &[Answer<'_, Total>]) -> String {
    let mut table = Table::without_headings(&[Align::Left; 2]);
    for answer in replicas {
        if let Err(error) = &answer.outcome {
            table.row(Tone::Caution, [answer.replica.name(), &error.to_string()]);
        }
    }
    let rows = table.render(terminal::has_colour());
    if rows.is_empty() { rows } else { format!("\nNot counted:\n{rows}") }
}
