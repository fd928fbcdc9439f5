//! Attaches, serves until the end, and reports.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::args::Args;
use super::failure::Failure;
use super::verdict::{self, Interim};
use crate::cli::commands::outlets::{self, Outlets};
use crate::cli::commands::{memory, profile_file};
use crate::cli::output::terminal::hint;
use crate::cli::remote::{Remote, Stat, status_field};
use crate::cli::stop_signal::StopSignal;
use crate::cli::{inject, listen};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::profile::ViewOptions;
use crate::target::{Heap, Target};
use crate::units::{MIB, format_bytes};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A verdict needs twelve intervals.
const INTERVALS: u32 = 16;
const INTERVAL_RANGE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];
/// The agent takes about half of this in the process.
const MIN_HEADROOM: u64 = 4 * MIB;

pub(super) fn attach(args: &Args) -> Result<(), Failure> {
    check_call(args).map_err(Failure::Other)?;
    check_headroom(args.pid).map_err(Failure::Refused)?;
    // If one of the two must die for memory, it is not the process.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let remote = inject::attach(args.pid, args.trust_seccomp).map_err(Failure::Refused)?;
    let outcome = remote
        .sampling()
        .map_err(Failure::Refused)
        .and_then(|_| watch(args, &remote).map_err(Failure::Other));
    remote.detach();
    outcome
}

/// Fails before the process is touched.
fn check_call(args: &Args) -> Result<()> {
    args.output
        .iter()
        .try_for_each(|path| profile_file::check(path, &[format!("/proc/{}/exe", args.pid).into()]))?;
    let address = listen::choose(args.listen.as_deref())?;
    if args.duration.is_none() && args.output.is_none() { address.bind().map(drop) } else { Ok(()) }
}

fn check_headroom(pid: u32) -> Result<()> {
    let Some(left) = memory::headroom(pid).filter(|&left| left < MIN_HEADROOM) else { return Ok(()) };
    Err(Error::unavailable(format!(
        "process {pid} has only {} left under its memory limit, which the agent might use up",
        format_bytes(left)
    ))
    .with_fix("raise the limit, or restart the process and attach sooner"))
}

fn watch(args: &Args, remote: &Arc<Remote>) -> Result<()> {
    let (told_to_stop, began, pid) = (StopSignal::catch()?, Instant::now(), args.pid);
    let monitor = Arc::new(Monitor::new(remote.clone()));
    let interval = args.duration.map(|time| (time / INTERVALS).clamp(INTERVAL_RANGE[0], INTERVAL_RANGE[1]));
    let config = interval.into_iter().fold(Config::new(), Config::snapshot_interval);
    let Outlets { opened, failure, findings, jobs } =
        outlets::open(args.listen.as_deref(), &config, &monitor);
    let Some(jobs) = jobs else { return failure.map_or(Ok(()), Err) };
    let name = status_field(remote.proc_dir(), "Name").unwrap_or_default();
    let place = opened.iter().map(|outlet| format!(", {outlet}")).collect::<String>();
    hint(&format!("attached to process {pid} ({name}); only blocks allocated from now on are seen{place}"));
    failure.iter().for_each(|error| hint(&format!("not serving: {error}")));
    findings.iter().for_each(|finding| hint(&finding.to_string()));

    let is_running = || Stat::of_living(pid).is_some();
    let judge = || jobs.history().and_then(|history| history.leaks(args.skip.pattern.as_ref()));
    let mut interim = Interim::new(interval);
    while !told_to_stop.has_arrived()
        && args.duration.is_none_or(|time| began.elapsed() < time)
        && is_running()
    {
        remote.process()?;
        interim.refresh(|| judge().ok().filter(|_| is_running()));
        thread::sleep(POLL_INTERVAL);
    }
    let when =
        if is_running() { "from blocks allocated since heaplens attached" } else { "when the process ended" };
    let view = ViewOptions { skip: args.skip.pattern.clone(), ..ViewOptions::default() };
    let written =
        args.output.iter().map(|path| profile_file::write(path, &monitor, None, &view, Vec::new(), when));
    let written = written.collect::<Result<Vec<_>>>();
    let (judged, has_ended) = (judge(), !is_running());
    let last = if has_ended {
        interim.into_last(pid)
    } else {
        judged.inspect_err(|error| hint(&format!("there is no verdict: {error}"))).ok()
    };
    last.iter().try_for_each(verdict::print)?;
    if has_ended && last.as_ref().is_none_or(|report| report.suspects.is_empty()) {
        verdict::print_largest_site(&monitor.profiler, &view)?;
    }
    let is_new = |line: &&String| !last.as_ref().is_some_and(|report| verdict::has_note(report, line));
    written.map(|lines| lines.concat().iter().filter(is_new).for_each(|line| hint(line)))
}
