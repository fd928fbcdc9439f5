//! `heaplens memory`.

mod mapping_parts;
mod process;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use serde::Deserialize;

use crate::analysis::breakdown::Breakdown;
use crate::cli::input::client::{Client, TokenArgs};
use crate::cli::input::fetch::locate;
use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::http::wire::Route;
use crate::target::procfs::ProcessMemory;
use crate::units::{format_bytes, format_duration};

const EXAMPLES: &str = "\
Examples:
  heaplens memory http://127.0.0.1:9334
  heaplens memory 1234 --json";

/// Show where a process's memory is, and what to do about the largest part that is not live heap
///
/// A PID needs nothing inside the process: only /proc and the cgroup are read. A service's URL tells more, since
/// the allocator is asked too.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A service's URL, or the ID of any process on this machine
    #[arg(value_name = "URL|PID")]
    target: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    token: TokenArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let (target, colour) = (args.target.trim(), terminal::has_colour());
    let neither = || {
        Error::invalid_option(format!("{target:?} is neither a URL nor a PID"))
            .with_fix("give one like http://127.0.0.1:9334, or a number from `ps` or `pgrep`")
    };
    if target.bytes().all(|byte| byte.is_ascii_digit()) {
        let memory = process::memory_from_outside(target.parse().map_err(|_| neither())?)?;
        if args.json {
            terminal::print_json(&memory)
        } else {
            terminal::print(text::of_process(&memory, colour))
        }?;
    } else {
        let (url, client) = (Url::parse(target)?.ok_or_else(neither)?, args.token.client()?);
        let (_, (json, memory)) = locate(&client, &url, |url| ask(&client, &url.join(Route::Memory)))?;
        if args.json {
            terminal::print_json(&json)
        } else {
            terminal::print(text::of_service(&memory, colour))
        }?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What is left under the limit of the process's cgroup, if it has one.
#[cfg(target_arch = "x86_64")]
pub(super) fn headroom(pid: u32) -> Option<u64> {
    process::memory_from_outside(pid).ok()?.pressure.headroom()
}

/// Prints as much as can be read of where the process's memory is, and of how it changes in `time`.
pub(super) fn print_with_trend(pid: u32, time: Duration) -> Result<()> {
    let resident = || {
        ProcessMemory::read(format!("/proc/{pid}").as_ref())
            .ok()
            .map(|memory| memory.rss())
            .filter(|&rss| rss > 0)
    };
    let Some(before) = resident() else { return Ok(()) };
    if let Ok(memory) = process::memory_from_outside(pid) {
        terminal::print(text::of_process(&memory, terminal::has_colour()) + "\n")?;
    }
    terminal::hint(&format!("watching its RSS for {}", format_duration(time)));
    std::thread::sleep(time);
    let Some(after) = resident() else { return terminal::print(format!("Process {pid} has ended.\n")) };
    let (sign, rate) = (
        if after < before { '-' } else { '+' },
        after.abs_diff(before) as f64 / time.as_secs_f64().max(1e-3),
    );
    let [before, after, rate] = [before, after, rate as u64].map(format_bytes);
    terminal::print(format!(
        "RSS went from {before} to {after} in {}: {sign}{rate}/s.\n",
        format_duration(time)
    ))
}

/// Also gives the JSON as it came, in which a newer service may have more fields, and an older one has no made-up ones.
fn ask(client: &Client, url: &Url) -> Result<(serde_json::Value, Breakdown)> {
    let read = |body: &[u8]| {
        let json = serde_json::from_slice(body)?;
        Breakdown::deserialize(&json).map(|memory| (json, memory))
    };
    read(&client.get(url)?).map_err(|cause| {
        Error::invalid_data(format!("{url} does not answer as heaplens does ({cause})"))
            .with_fix("check the port and the path, or give the process's PID")
    })
}
