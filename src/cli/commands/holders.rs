//! `heaplens holders`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::Value;

use super::view_args::SkipArgs;
use crate::analysis::holders::HolderReport;
use crate::cli::input::client::{Client, TokenArgs};
use crate::cli::input::fetch::locate;
use crate::cli::input::scan;
use crate::cli::input::url::Url;
use crate::cli::output::ending;
use crate::cli::output::table::{Printable, Tone};
use crate::cli::output::{Output, holder_text, terminal};
use crate::error::{Error, Result};
use crate::http::wire::Route;
use crate::profile::Pattern;
use crate::render::holders::paragraphs;

const HOLDERS_IN_TEXT: usize = 10;

const EXAMPLES: &str = "\
Examples:
  heaplens holders http://127.0.0.1:9334
  heaplens holders http://127.0.0.1:9334 --focus session -o holders.svg";

/// Say what keeps a service's memory alive: the paths that lead to it, and what nothing leads to
///
/// The service scans its own heap, which takes seconds.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A service's URL
    #[arg(value_name = "URL")]
    url: String,
    /// Print JSON, as /holders?format=json gives it
    #[arg(long)]
    json: bool,
    /// The number of holders [default: 10, and all in JSON]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<NonZeroUsize>,
    /// Also write a file, by its ending: .svg for a flamegraph of the paths, .pb.gz for pprof, .folded or .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep only the memory with a hop or function that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    focus: Option<Pattern>,
    /// Drop the memory with a hop or function that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    ignore: Option<Pattern>,
    #[command(flatten)]
    skip: SkipArgs,
    #[command(flatten)]
    token: TokenArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let url = Url::parse(args.url.trim())?.ok_or_else(|| not_a_service(&args.url))?;
    let output = args.output.as_deref().map(|path| args.output(path)).transpose()?;
    let client = scan::client(&args.token)?;
    let (url, (mut json, report)) = locate(&client, &url, |url| ask(&client, &args.route(url, "json")))?;

    if let (Some(limit), Some(holders)) = (args.limit, json["holders"].as_array_mut()) {
        holders.truncate(limit.get());
    }
    if args.json {
        terminal::print_json(&json)?;
    } else if !output.as_ref().is_some_and(|(output, _)| output.is_stdout()) {
        let limit = args.limit.map_or(HOLDERS_IN_TEXT, NonZeroUsize::get);
        terminal::print(text(&report, limit, terminal::has_colour()))?;
    }
    match output {
        Some((output, "json")) => output.write(format!("{json:#}\n"))?,
        // The service answers from the scan that it has just made.
        Some((output, format)) => output.write(scan::get(&client, &args.route(&url, format))?)?,
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn route(&self, service: &Url, format: &str) -> Url {
        let mut url = service.join(Route::Holders).with_default("format", format);
        for (name, pattern) in [("focus", &self.focus), ("ignore", &self.ignore)] {
            url = pattern.iter().fold(url, |url, pattern| url.with_default(name, pattern.as_str()));
        }
        self.skip.added_to(url)
    }

    /// Also gives the route's name for the format.
    fn output(&self, path: &Path) -> Result<(Output, &'static str)> {
        let format = match &*ending(path) {
            "svg" | "" => "svg",
            "gz" | "pb" | "pprof" => "pprof",
            "folded" => "folded",
            "json" => "json",
            _ => {
                return Err(Error::invalid_option(format!(
                    "the ending of {} names no format",
                    path.display()
                ))
                .with_fix("choose .svg, .pb.gz, .folded or .json"));
            }
        };
        let output = Output::new(path, self.token.file().as_slice())?;
        if self.json && output.is_stdout() {
            return Err(Error::invalid_option("--json and `-o -` both go to standard output")
                .with_fix("give -o a file"));
        }
        Ok((output, format))
    }
}

fn not_a_service(source: &str) -> Error {
    let cause = if source.parse::<u32>().is_ok() {
        format!("{source} is a PID, and a heap is scanned only from inside its process")
    } else if source == "-" || Path::new(source).exists() {
        format!("{source} is no live service, and a saved profile does not say what points to what")
    } else {
        format!("{source:?} is not a service's URL")
    };
    Error::invalid_option(cause)
        .with_fix("give the URL of a service with heaplens, like http://127.0.0.1:9334")
}

/// Also gives the JSON as it came, in which a newer service may have more fields.
fn ask(client: &Client, url: &Url) -> Result<(Value, HolderReport)> {
    let read = |body: &[u8]| {
        let json = Value::Object(serde_json::from_slice(body)?);
        HolderReport::deserialize(&json).map(|report| (json, report))
    };
    read(&scan::get(client, url)?).map_err(|cause| {
        Error::invalid_data(format!("{url} does not answer as heaplens does ({cause})"))
            .with_fix("check the port and the path")
    })
}

/// The notes are part of the answer, since they say how far to trust it.
fn text(report: &HolderReport, limit: usize, colour: bool) -> String {
    let mut text =
        holder_text::render(&paragraphs(&report.holders, &report.undecided, report.total, limit), 0, colour);
    if !report.notes.is_empty() {
        text.push('\n');
    }
    text.extend(
        report.notes.iter().map(|note| Tone::Quiet.paint(&Printable(note).to_string(), colour) + "\n"),
    );
    text
}
