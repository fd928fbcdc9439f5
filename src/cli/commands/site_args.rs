//! What `top` and `diff` share: their table of sites.

use std::num::NonZeroUsize;

use serde::Serialize;

use crate::analysis::ranking::{RankedSite, SiteOptions};
use crate::profile::{Metric, ViewOptions, short_name, short_path};
use crate::units::format_count;

const ROWS_IN_A_TABLE: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "The table")]
pub(super) struct SiteArgs {
    /// Print JSON in place of the table
    #[arg(long)]
    pub(super) json: bool,
    /// The number of rows [default: 20, and all in JSON]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<NonZeroUsize>,
    /// One row for each line, not for each function
    #[arg(long)]
    lines: bool,
}

/// The JSON fields that say which site a row is.
#[derive(Serialize)]
pub(super) struct SiteFields<'a> {
    function: &'a str,
    location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
}

impl SiteArgs {
    pub(super) fn options(&self, view: &ViewOptions) -> SiteOptions {
        SiteOptions { by_line: self.lines, group_by: view.group_by }
    }

    /// The sites that get a row, and the rest.
    pub(super) fn split<'a>(&self, sites: &'a [RankedSite]) -> (&'a [RankedSite], &'a [RankedSite]) {
        let default = if self.json { usize::MAX } else { ROWS_IN_A_TABLE };
        sites.split_at(self.limit.map_or(default, NonZeroUsize::get).min(sites.len()))
    }
}

impl<'a> SiteFields<'a> {
    pub(super) fn of(site: &'a RankedSite) -> Self {
        Self { function: &site.frame.function, location: site.frame.source(), group: site.group.as_deref() }
    }
}

/// The cells under the headings of the group, the function and the location.
pub(super) fn place_cells(site: &RankedSite) -> [String; 3] {
    let location = site.frame.source().map(|source| short_path(&source).to_owned()).map(|source| match site
        .other_lines
    {
        0 => source,
        1 => format!("{source} and 1 more line"),
        count => format!("{source} and {count} more lines"),
    });
    let group = site.group.as_deref().unwrap_or_default();
    [group.to_owned(), short_name(&site.frame.function).into_owned(), location.unwrap_or_default()]
}

pub(super) fn remainder_cells(rest: &[RankedSite]) -> [String; 3] {
    [String::new(), format!("[{} more; raise --limit]", format_count(rest.len() as u64)), String::new()]
}

/// A count stands without its unit, which the summary line gives.
pub(super) fn value_cell(metric: &Metric, value: i64) -> String {
    if matches!(&*metric.unit, "count" | "") { format_count(value) } else { metric.format(value) }
}

pub(super) fn margin_cell(metric: &Metric, margin: Option<i64>) -> String {
    margin.map(|margin| format!("± {}", value_cell(metric, margin))).unwrap_or_default()
}
