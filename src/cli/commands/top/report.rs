//! The largest sites, as a table and as JSON.

use serde::Serialize;

use crate::analysis::ranking::{Amount, RankedSite};
use crate::cli::commands::site_args::{
    SiteArgs, SiteFields, margin_cell, place_cells, remainder_cells, value_cell,
};
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::cli::output::terminal;
use crate::profile::{Metric, Note};
use crate::units::{format_bytes, format_count};

#[derive(Serialize)]
pub(super) struct Report<'a> {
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

pub(super) struct Ranking<'a> {
    pub(super) metric: &'a Metric,
    notes: &'a [Note],
    sites: &'a [RankedSite],
    /// The whole that each share is a part of. In a profile of changes, releases count as much as growth.
    whole: f64,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(metric: &'a Metric, sites: &'a [RankedSite], notes: &'a [Note]) -> Self {
        let whole = sites.iter().map(|site| site.amount.value.unsigned_abs() as f64).sum::<f64>().max(1.0);
        Self { metric, notes, sites, whole }
    }

    fn share(&self, sites: &[RankedSite]) -> f64 {
        sites.iter().map(|site| site.amount.value.unsigned_abs() as f64).sum::<f64>() / self.whole
    }

    pub(super) fn report(&self, args: &SiteArgs) -> Report<'a> {
        let (metric, (shown, _), total) = (self.metric, args.split(self.sites), Amount::of(self.sites));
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
            total: total.value,
            margin: total.margin(),
            sites: shown.iter().map(row).collect(),
            notes: self.notes,
        }
    }

    /// `source` says where the total is from. The margin stands only beside one.
    pub(super) fn summary(&self, source: Option<&str>) -> String {
        let (metric, total) = (self.metric, Amount::of(self.sites));
        let mut summary = format!("{}: {}", metric.name, value_cell(metric, total.value));
        if let Some(source) = source {
            summary += format!(" {}", margin_cell(metric, total.margin())).trim_end();
            summary += &format!(", {source}");
        }
        format!("{}\n", Printable(&summary))
    }

    pub(super) fn table(&self, args: &SiteArgs, group_by: Option<&str>) -> String {
        let (shown, rest) = args.split(self.sites);
        if shown.is_empty() {
            return String::new();
        }
        let metric = self.metric;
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
