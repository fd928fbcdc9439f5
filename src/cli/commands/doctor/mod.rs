//! `heaplens doctor`.

mod binary;
mod diagnosis;

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use self::diagnosis::Diagnosis;
use crate::cli::input::client::{Client, TokenArgs};
use crate::cli::input::fetch;
use crate::cli::input::loader::url_of;
use crate::cli::input::url::Url;
use crate::cli::output::table::{Printable, Tone};
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::http::wire::{Route, Status};
use crate::target::Sampling;
use crate::units::format_bytes;

const EXAMPLES: &str = "\
Examples:
  heaplens doctor http://127.0.0.1:9334
  heaplens doctor target/release/app
  heaplens doctor redis-server";

/// Check that a service or a program can be profiled, and say what to change
///
/// Exits with 1 if it would give no profiles. A program is only read, never run.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A service's URL, or a program: its file, or its name in PATH
    #[arg(value_name = "URL|BINARY")]
    target: PathBuf,
    #[command(flatten)]
    token: TokenArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let Diagnosis { facts, mut findings } = match url_of(&args.target)? {
        Some(url) => {
            let client = args.token.client()?;
            fetch::locate(&client, &url, |url| ask_service(&url.join(Route::Status), &client))?.1
        }
        None => binary::examine(&args.target)?,
    };
    findings.sort_by_key(|finding| Reverse(finding.severity));
    let colour = terminal::has_colour();
    let mut text = String::new();
    // Writing to a `String` cannot fail.
    for fact in &facts {
        let _ = writeln!(text, "{}", Printable(fact));
    }
    for Finding { severity, cause, fix } in &findings {
        let label = match severity {
            Severity::Error => Tone::Bad.paint("error:", colour),
            Severity::Warning => Tone::Caution.paint("warning:", colour),
            Severity::Hint => Tone::Strong.paint("hint:", colour),
        };
        let _ = writeln!(text, "\n{label} {}\n  fix: {}", Printable(cause), Printable(fix));
    }
    if findings.is_empty() {
        let _ = writeln!(text, "\n{} Nothing needs changing.", Tone::Good.paint("ok:", colour));
    }
    terminal::print(text)?;
    let has_failed = findings.iter().any(|finding| finding.severity == Severity::Error);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn ask_service(url: &Url, client: &Client) -> Result<Diagnosis> {
    let status: Status = serde_json::from_slice(&client.get(url)?).map_err(|_| {
        Error::invalid_data(format!("{url} is not a heaplens self-check"))
            .with_fix("check the port and the path")
    })?;
    let mut facts = vec![format!("service: heaplens {} at {url}", status.version)];
    facts.extend(status.sampling.map(|Sampling { active, interval }| {
        if active {
            format!("sampling: every {}", format_bytes(interval))
        } else {
            "sampling: off".to_owned()
        }
    }));
    facts.extend(status.unwinder.map(|unwinder| format!("unwinder: {unwinder}")));
    Ok(Diagnosis { facts, findings: status.findings })
}
