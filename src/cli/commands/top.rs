//! `heaplens top`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::at_args::AtArgs;
use super::site_args::{SiteArgs, SiteFields, margin_cell, place_cells, remainder_cells, value_cell};
use super::view_args::ViewArgs;
use crate::cli::input::loader::SourceArgs;
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::cli::output::terminal;
use crate::cli::ranking::{Amount, RankedSite};
use crate::error::Result;
use crate::profile::{Note, View};
use crate::units::{format_bytes, format_count};

const EXAMPLES: &str = "\
Examples:
  heaplens top http://127.0.0.1:9334
  heaplens top http://127.0.0.1:9334 --at peak
  heaplens top app.heap --binary target/release/app --lines
  heaplens top redis.heap --skip '^_?sds'
  heaplens top heap.pb.gz --metric inuse_objects --json";

/// List the functions that hold the most memory
///
/// Each stack is credited to its innermost frame in your own code. A margin is the 95% interval
/// that sampling leaves.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A dump, pprof or folded stacks: a file, `-` for standard input, or a service's URL
    source: PathBuf,
    #[command(flatten)]
    table: SiteArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    moment: AtArgs,
    #[command(flatten)]
    access: SourceArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    metric: &'a str,
    unit: &'a str,
    total: i64,
    margin: Option<i64>,
    sites: Vec<Row<'a>>,
    notes: &'a [Note],
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    place: SiteFields<'a>,
    value: i64,
    margin: Option<i64>,
    share: f64,
    bytes: Option<i64>,
    objects: Option<i64>,
}

struct Ranking<'a> {
    view: &'a View,
    sites: &'a [RankedSite],
    /// The whole that each share is a part of. In a profile of changes, releases count as much as growth.
    whole: f64,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let options = args.view.options();
    let view = args.view.view(args.moment.load(&args.access, &args.source, &options, None)?)?;
    let sites = RankedSite::all(&view, None, &args.table.options(&options));
    let whole = sites.iter().map(|site| site.amount.value.unsigned_abs() as f64).sum::<f64>().max(1.0);
    let ranking = Ranking { view: &view, sites: &sites, whole };
    let (shown, rest) = args.table.split(&sites);
    if args.table.json {
        terminal::print_json(&ranking.report(shown))?;
    } else {
        terminal::print(ranking.summary() + &ranking.table(shown, rest, options.group_by))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> Ranking<'a> {
    fn share(&self, sites: &[RankedSite]) -> f64 {
        sites.iter().map(|site| site.amount.value.unsigned_abs() as f64).sum::<f64>() / self.whole
    }

    fn report(&self, shown: &'a [RankedSite]) -> Report<'a> {
        let metric = self.view.metric();
        let row = |site: &'a RankedSite| {
            let (objects, bytes) = site.amount.objects_and_bytes.unzip();
            Row {
                place: SiteFields::of(site),
                value: site.amount.value,
                margin: site.amount.margin(),
                share: self.share(std::slice::from_ref(site)),
                bytes: bytes.or((metric.unit == "bytes").then_some(site.amount.value)),
                objects,
            }
        };
        Report {
            metric: &metric.name,
            unit: &metric.unit,
            total: self.view.total(),
            margin: Amount::of(self.sites).margin(),
            sites: shown.iter().map(row).collect(),
            notes: &self.view.profile.notes,
        }
    }

    fn summary(&self) -> String {
        let metric = self.view.metric();
        let mut summary = format!("{}: {}", metric.name, value_cell(metric, self.view.total()));
        let period = self.view.profile.period.as_ref().filter(|period| period.value > 1);
        if let Some((period, margin)) = period.zip(Amount::of(self.sites).margin()) {
            let (margin, period) = (margin_cell(metric, Some(margin)), period.metric.format(period.value));
            summary += &format!(" {margin}, estimated from one sample every {period}");
        }
        format!("{}\n", Printable(&summary))
    }

    fn table(&self, shown: &[RankedSite], rest: &[RankedSite], group_by: Option<&str>) -> String {
        if shown.is_empty() {
            return String::new();
        }
        let metric = self.view.metric();
        let is_bytes = metric.unit == "bytes";
        let (heading, other) = match &*metric.unit {
            "bytes" => ("BYTES", "OBJECTS"),
            "nanoseconds" => ("TIME", ""),
            _ if metric.name.ends_with("_objects") => ("OBJECTS", "BYTES"),
            _ => ("VALUE", ""),
        };
        let group = group_by.unwrap_or_default().to_uppercase();
        let numbers = [heading, "MARGIN", "SHARE", other].map(|heading| (heading, Align::Right));
        let names = [&*group, "FUNCTION", "LOCATION"].map(|heading| (heading, Align::Left));
        let mut table = Table::new(&[&numbers[..], &names].concat());
        let mut row = |tone, sites: &[RankedSite], names: [String; 3]| {
            let amount = Amount::of(sites);
            let other = (amount.objects_and_bytes.filter(|_| !other.is_empty()))
                .map(|(objects, bytes)| if is_bytes { format_count(objects) } else { format_bytes(bytes) });
            let numbers = [
                value_cell(metric, amount.value),
                margin_cell(metric, amount.margin()),
                format!("{:.1}%", 100.0 * self.share(sites)),
                other.unwrap_or_default(),
            ];
            table.row(tone, numbers.into_iter().chain(names));
        };
        shown.chunks(1).for_each(|site| row(Tone::Plain, site, place_cells(&site[0])));
        if !rest.is_empty() {
            row(Tone::Quiet, rest, remainder_cells(rest));
        }
        format!("\n{}", table.render(terminal::has_colour()))
    }
}
