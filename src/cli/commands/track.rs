//! `heaplens track`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::track_lease::{Claim, RENEWALS_PER_LEASE};
use super::view_args::SkipArgs;
use crate::cli::input::client::{Client, TokenArgs};
use crate::cli::input::fetch;
use crate::cli::input::url::Url;
use crate::cli::output::table::{Align, Table, Tone};
use crate::cli::output::{Output, terminal};
use crate::cli::stop_signal::StopSignal;
use crate::error::{Error, Result};
use crate::http::wire::{Route, TrackingState};
use crate::monitor::tracking::listing::{Listing, SiteDetails, TrackedSite};
use crate::profile::{short_name, short_path};
use crate::units::{self, format_bytes, format_count, format_duration};

const MAX_ROWS: usize = 20;

/// Record every large allocation of a service for a while, and list those still live
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heaplens track http://127.0.0.1:9334 --for 60s
  heaplens track http://127.0.0.1:9334 --min-alloc-size 4KiB -o tracked.svg

Tracking that was already on is read, and left on. If this command is killed, what it began ends within 30 s.")]
pub(super) struct Args {
    /// The service, which must use `heaplens::allocator!()`
    #[arg(value_parser = Url::parse_argument)]
    url: Url,
    /// How long to track
    #[arg(long = "for", value_name = "TIME", default_value = "60s", value_parser = units::parse_duration)]
    span: Duration,
    /// The smallest allocation to record [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    min_alloc_size: Option<u64>,
    /// Report a site each time it has grown by this much [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    backtrace_every: Option<u64>,
    /// How long tracking outlives this command, if that is killed
    #[arg(long, hide = true, default_value = "30s", value_parser = units::parse_duration)]
    lease: Duration,
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
    /// Also write a flamegraph
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    skip: SkipArgs,
    #[command(flatten)]
    token: TokenArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let inputs = Vec::from_iter(args.token.file());
    let output = args.output.as_deref().map(|path| Output::new(path, &inputs)).transpose()?;
    let client = args.token.client()?;
    let hasty_client = args.token.client()?.with_timeout(args.lease / RENEWALS_PER_LEASE);
    let is_on = |url: &Url| {
        let state = TrackingState::deserialize(result(&client, url, &args.skip)?);
        state.map(|state| state.active).map_err(|_| not_tracking(url))
    };
    let (url, was_on) = fetch::locate(&client, &args.url, is_on)?;
    let url = &url;
    let sizes = [("min_alloc_size", args.min_alloc_size), ("backtrace_every", args.backtrace_every)];
    let form: Vec<String> =
        sizes.iter().filter_map(|(name, size)| Some(format!("{name}={}", (*size)?))).collect();
    // Before the start, so that Ctrl-C cannot leave tracking on.
    let interrupted = StopSignal::catch()?;
    let claim = if was_on && form.is_empty() {
        Claim::SomebodyElses
    } else {
        Claim::start(&client, url, &form, args.lease, was_on)?
    };
    terminal::wait_unless(args.span, "while allocations are tracked", || {
        claim.renew_if_due(&hasty_client, url);
        interrupted.has_arrived()
    });
    claim.stop(&client, url)?;

    if let Some(output) = &output {
        output.write(client.get(&args.skip.added_to(url.join(Route::Tracking)))?)?;
    }
    if !output.is_some_and(|output| output.is_stdout()) {
        let result = result(&client, url, &args.skip)?;
        if args.json {
            terminal::print_json(&result)?
        } else {
            print(&Listing::deserialize(result).map_err(|_| not_tracking(url))?)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn result(client: &Client, url: &Url, skip: &SkipArgs) -> Result<Value> {
    serde_json::from_slice(
        &client.get(&skip.added_to(url.join(Route::Tracking).with_default("format", "json")))?,
    )
    .map_err(|_| not_tracking(url))
}

fn not_tracking(url: &Url) -> Error {
    Error::invalid_data(format!("{url} gave no tracking result"))
        .with_fix("check that this is heaplens' port, and that it did not restart")
}

/// The service lists each stack apart, and the table does not show stacks.
fn by_line(stacks: &[TrackedSite]) -> Vec<TrackedSite> {
    let key = |site: &TrackedSite| {
        let SiteDetails { function, location, span, thread, .. } = &site.details;
        (function.clone(), location.clone(), span.clone(), thread.clone())
    };
    let mut sites = stacks.to_vec();
    sites.sort_by_cached_key(key);
    sites.dedup_by(|next, kept| {
        let is_same = key(next) == key(kept);
        if is_same {
            kept.holding.add(next.holding);
        }
        is_same
    });
    sites.sort_by_key(|site| std::cmp::Reverse(site.holding.bytes));
    sites
}

fn print(listing: &Listing) -> Result<()> {
    listing.notes.iter().for_each(|note| terminal::hint(note));
    let total =
        format!("{} in {} blocks still live\n", format_bytes(listing.bytes), format_count(listing.objects));
    if listing.sites.is_empty() {
        terminal::hint("to see more, track for longer or with a smaller --min-alloc-size");
        return terminal::print(total);
    }
    let (numbers, texts) = (["BYTES", "BLOCKS", "OLDEST"], ["FUNCTION", "SPAN", "THREAD", "LOCATION"]);
    let mut table = Table::new(
        &[&numbers.map(|name| (name, Align::Right))[..], &texts.map(|name| (name, Align::Left))].concat(),
    );
    let sites = by_line(&listing.sites);
    for TrackedSite { details, holding } in sites.iter().take(MAX_ROWS) {
        let oldest = format_duration(Duration::try_from_secs_f64(holding.oldest_seconds).unwrap_or_default());
        let cells = [
            format_bytes(holding.bytes),
            format_count(holding.objects),
            oldest,
            short_name(&details.function).into_owned(),
        ];
        let details =
            [details.span.as_deref(), details.thread.as_deref(), details.location.as_deref().map(short_path)];
        let details = details.map(|text| text.unwrap_or_default().to_owned());
        table.row(Tone::Plain, cells.into_iter().chain(details));
    }
    if sites.len() > MAX_ROWS {
        terminal::hint("smaller sites are left out; --json lists them");
    }
    terminal::print(total + &table.render(terminal::has_colour()))
}
