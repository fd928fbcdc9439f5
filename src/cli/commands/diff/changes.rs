//! The top changes between two profiles, as a table and as JSON.

use serde::Serialize;

use crate::analysis::ranking::{Amount, RankedSite};
use crate::cli::commands::site_args::{
    SiteArgs, SiteFields, margin_cell, place_cells, remainder_cells, value_cell,
};
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::error::Result;
use crate::profile::{Note, Profile, View, ViewOptions};
use crate::units::format_duration;

pub(super) struct Changes<'a> {
    /// What the flamegraph draws.
    view: &'a View,
    args: &'a SiteArgs,
    group_by: Option<&'static str>,
    pub(super) total: Amount,
    /// Only those that changed.
    sites: Vec<RankedSite>,
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    metric: &'a str,
    unit: &'a str,
    #[serde(flatten)]
    total: Numbers,
    sites: Vec<Row<'a>>,
    notes: &'a [Note],
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    place: SiteFields<'a>,
    #[serde(flatten)]
    numbers: Numbers,
}

#[derive(Serialize)]
struct Numbers {
    before: i64,
    after: i64,
    change: i64,
    margin: Option<i64>,
    /// `None` if there is no margin.
    within_noise: Option<bool>,
}

impl From<Amount> for Numbers {
    fn from(amount: Amount) -> Self {
        let (change, margin) = (amount.change(), amount.margin());
        let within_noise = margin.map(|margin| change.saturating_abs() <= margin);
        Self { before: amount.before, after: amount.value, change, margin, within_noise }
    }
}

impl<'a> Changes<'a> {
    pub(super) fn new(
        profiles: [Profile; 2],
        view: &'a View,
        options: &ViewOptions,
        args: &'a SiteArgs,
    ) -> Result<Self> {
        let (total, sites) = RankedSite::changes(profiles, view.metric, options, &args.options(options))?;
        Ok(Self { view, args, group_by: options.group_by, total, sites })
    }

    pub(super) fn report(&self) -> Report<'_> {
        let (shown, _) = self.args.split(&self.sites);
        Report {
            metric: &self.view.metric().name,
            unit: &self.view.metric().unit,
            total: self.total.into(),
            sites: shown
                .iter()
                .map(|site| Row { place: SiteFields::of(site), numbers: site.amount.into() })
                .collect(),
            notes: &self.view.profile.notes,
        }
    }

    pub(super) fn text(&self, colour: bool) -> String {
        let [change, margin, before, after, noise] = self.cells(self.total);
        let span = self.view.profile.duration.map(|duration| format!("in {}", format_duration(duration)));
        let noise = if noise.is_empty() { "" } else { ", which is within sampling noise" };
        let parts = [change, margin, span.unwrap_or_default()];
        let change = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
        let summary = format!("{}: from {before} to {after}, {change}{noise}", self.view.metric().name);
        let body =
            if self.sites.is_empty() { "No function's total changed.\n".into() } else { self.table(colour) };
        format!("{}\n\n{body}", Printable(&summary))
    }

    fn table(&self, colour: bool) -> String {
        let group = self.group_by.unwrap_or_default().to_uppercase();
        let numbers = ["CHANGE", "MARGIN", "BEFORE", "AFTER"].map(|heading| (heading, Align::Right));
        let names = ["", &*group, "FUNCTION", "LOCATION"].map(|heading| (heading, Align::Left));
        let mut table = Table::new(&[numbers, names].concat());
        let (shown, rest) = self.args.split(&self.sites);
        for site in shown {
            let tone = match Numbers::from(site.amount) {
                Numbers { within_noise: Some(true), .. } => Tone::Quiet,
                Numbers { change: 1.., .. } => Tone::Bad,
                _ => Tone::Good,
            };
            table.row(tone, self.cells(site.amount).into_iter().chain(place_cells(site)));
        }
        if !rest.is_empty() {
            table.row(Tone::Quiet, self.cells(Amount::of(rest)).into_iter().chain(remainder_cells(rest)));
        }
        table.render(colour)
    }

    fn cells(&self, amount: Amount) -> [String; 5] {
        let (metric, numbers) = (self.view.metric(), Numbers::from(amount));
        let sign = if numbers.change > 0 { "+" } else { "" };
        let is_noise = numbers.within_noise == Some(true) && numbers.change != 0;
        [
            format!("{sign}{}", value_cell(metric, numbers.change)),
            margin_cell(metric, numbers.margin),
            value_cell(metric, numbers.before),
            value_cell(metric, numbers.after),
            if is_noise { "noise" } else { "" }.to_owned(),
        ]
    }
}
