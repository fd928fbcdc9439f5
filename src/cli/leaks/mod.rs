//! `heaplens leaks`.

mod dumps;
mod names;
mod order;
mod service;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::output::Output;
use super::source::{SourceArgs, url_of};
use super::terminal;
use super::view_args::SkipArgs;
use crate::analysis::breakdown::Breakdown;
use crate::analysis::leaks::{LeakReport, Verdict};
use crate::calendar::Utc;
use crate::error::{Error, Result};
use crate::format::pprof;
use crate::profile::{Profile, View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::render::report::{self, Link, Page, Warning};

const EXAMPLES: &str = "\
Examples:
  heaplens leaks http://127.0.0.1:9334
  heaplens leaks http://127.0.0.1:9334 -o report.html
  heaplens leaks dumps/ --binary ./server --fail-on-leak";

/// Say what keeps growing, from a service's history or from a series of dumps
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A service's URL, or five or more dumps of one process: a directory, or files in any order
    #[arg(required = true, value_name = "URL|DIR|FILE")]
    sources: Vec<PathBuf>,
    /// Print JSON, as the /leaks route gives it
    #[arg(long)]
    json: bool,
    /// Also write the report page, as one HTML file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 1 unless the verdict is `none`: on a leak, and when it is too early to rule one out
    #[arg(long)]
    fail_on_leak: bool,
    #[command(flatten)]
    skip: SkipArgs,
    #[command(flatten)]
    access: SourceArgs,
}

/// A verdict, and what the page shows beside it.
struct Evidence {
    subject: String,
    time: SystemTime,
    leaks: LeakReport,
    memory: Option<Breakdown>,
    heap: Option<Profile>,
    warnings: Vec<Warning>,
    /// The words of a command that shows more.
    next: Vec<String>,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let url = args.sources.iter().find_map(|source| url_of(source));
    if url.is_some() && args.sources.len() > 1 {
        return Err(Error::invalid_option(
            "a service has its own history; give its URL alone, or only files",
        ));
    }
    let files = if url.is_some() { Vec::new() } else { dumps::list(&args.sources)? };
    let output = args.output.as_deref().map(|path| output(&args, path, &files)).transpose()?;
    let evidence = match url {
        Some(url) => service::ask(&url, &args, output.is_some())?,
        None => dumps::judge(files, &args, output.as_ref())?,
    };

    evidence.leaks.notes.iter().for_each(|note| terminal::warn(note));
    if args.json {
        terminal::print_json(&evidence.leaks)?;
    } else if !output.as_ref().is_some_and(Output::is_stdout) {
        terminal::print(text::render(&evidence.leaks, terminal::has_colour()))?;
    }
    let verdict = evidence.leaks.verdict;
    match output {
        Some(output) => output.write(evidence.into_page(&args.view_options())?)?,
        None if args.json || evidence.next.is_empty() => {}
        None => {
            let words: Vec<String> = evidence
                .next
                .into_iter()
                .chain(args.skip.words())
                .map(|word| terminal::shell_word(&word))
                .collect();
            terminal::hint(&format!("next: heaplens {}", words.join(" ")));
        }
    }
    if args.fail_on_leak && verdict == Verdict::TooEarly {
        terminal::hint("--fail-on-leak fails, because a leak cannot be ruled out yet");
    }
    Ok(if args.fail_on_leak && verdict != Verdict::None { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A page from an earlier call may lie among the dumps. It is no input, and may be replaced.
fn output(args: &Args, path: &Path, files: &[dumps::Candidate]) -> Result<Output> {
    let named: Vec<&Path> = files.iter().filter(|file| file.was_named).map(|file| &*file.path).collect();
    let output = args.access.output(path, &named)?;
    if args.json && output.is_stdout() {
        return Err(Error::invalid_option("--json and `-o -` both go to standard output; give -o a file"));
    }
    Ok(output)
}

impl Args {
    fn view_options(&self) -> ViewOptions {
        ViewOptions { skip: self.skip.pattern.clone(), ..ViewOptions::default() }
    }
}

impl Evidence {
    fn into_page(self, options: &ViewOptions) -> Result<String> {
        let embed = |text: &str, name: &str, bytes: &[u8]| {
            let url = format!("data:application/octet-stream;base64,{}", BASE64_STANDARD.encode(bytes));
            Link::download(text, &url, name)
        };
        let json =
            serde_json::to_vec_pretty(&self.leaks).map_err(|cause| Error::io("write JSON", &cause.into()))?;
        let mut downloads = vec![embed("The verdict (JSON)", "leaks.json", &json)];
        let mut svg = None;
        if let Some(heap) = &self.heap {
            downloads.push(embed("The heap (pprof)", "heap.pb.gz", &pprof::write_for_scrapers(heap)));
            svg = Some(flamegraph::render(&View::new(heap, options)?, &Style::default()));
        }
        Ok(report::render(&Page {
            subject: &self.subject,
            time: Utc::of(self.time),
            leaks: Ok(&self.leaks),
            memory: self.memory.as_ref(),
            flamegraph: svg.as_deref(),
            warnings: self.warnings,
            downloads,
            live: None,
        }))
    }
}
