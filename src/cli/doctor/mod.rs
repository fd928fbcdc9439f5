//! `heaplens doctor`.

mod program;

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Deserialize;

use super::client::{Client, TokenArgs};
use super::source::url_of;
use super::url::Url;
use super::{service, terminal};
use crate::capture::{Finding, Severity};
use crate::error::{Error, Result};
use crate::render::table::{Printable, Tone};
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

/// What was seen, and what is wrong with it.
struct Diagnosis {
    facts: Vec<String>,
    findings: Vec<Finding>,
}

/// The part of `/status` that is shown.
#[derive(Deserialize)]
struct Status {
    version: String,
    sampling: Option<Sampling>,
    unwinder: Option<String>,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Sampling {
    active: bool,
    interval: Option<u64>,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let Diagnosis { facts, mut findings } = match url_of(&args.target) {
        Some(url) => {
            let client = args.token.client()?;
            service::locate(&client, &url, |url| ask_service(&url.join("/status"), &client))?.1
        }
        None => program::examine(&args.target)?,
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
        Error::invalid_data(format!("{url} is not a heaplens self-check; check the port and the path"))
    })?;
    let mut facts = vec![format!("service: heaplens {} at {url}", status.version)];
    facts.extend(status.sampling.map(|sampling| match sampling {
        Sampling { active: true, interval: Some(bytes) } => {
            format!("sampling: every {}", format_bytes(bytes))
        }
        Sampling { active, .. } => format!("sampling: {}", if active { "on" } else { "off" }),
    }));
    facts.extend(status.unwinder.map(|unwinder| format!("unwinder: {unwinder}")));
    Ok(Diagnosis { facts, findings: status.findings })
}
