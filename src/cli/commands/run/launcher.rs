//! The part of `heaplens run` that becomes the program.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

use clap::ValueEnum;

use super::Args;
use crate::cli::commands::{outlets, profile_file};
use crate::cli::launch;
use crate::cli::output::terminal::hint;
use crate::cli::remote::{Channel, Exec};
use crate::error::Result;

/// Ends a message about why there is no profile.
pub(super) const UNPROFILED: &str = "The program runs without profiling.";
/// The helper shares the program's memory limit, and nobody profiles it.
const HELPER_ALLOCATOR: &str = "prof:false,narenas:1,dirty_decay_ms:0,muzzy_decay_ms:0";
const ALLOCATOR_VARIABLES: [&str; 2] = ["MALLOC_CONF", "_RJEM_MALLOC_CONF"];

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let has_outlets = outlets::are_wanted(args.listen.as_deref())?;
    if let Some(path) = &args.output {
        profile_file::check(path, &args.command)?;
        args.at.as_ref().map_or(Ok(()), |_| profile_file::check_has_moments(path))?;
    }
    let exec = Exec {
        base: env::current_dir().unwrap_or_default(),
        path: args.command[0].clone().into(),
        search: entry("PATH", env::var_os("PATH").unwrap_or("/bin:/usr/bin".into())),
        environment: env::vars_os().map(|(name, value)| entry(name, value)).collect(),
    };
    let is_wanted = has_outlets && !is_another_run(&args.command) || args.output.is_some();
    let is_wanted = is_wanted && exec.file(Path::new("/proc/self")).is_some();
    let profiled = is_wanted.then(|| profiled_environment(args, &exec)).transpose().unwrap_or_else(|cause| {
        hint(&format!("cannot start the helper: {cause}. {UNPROFILED}"));
        None
    });

    let Err(cause) = launch::exec(&args.command, &profiled.unwrap_or(exec.environment));
    hint(&format!("cannot run {:?}: {cause}", args.command[0]));
    // As a shell does.
    Ok(ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}

/// A workload may be wrapped twice, by its image and by injection. The outer would take the port, and see nothing.
fn is_another_run(command: &[OsString]) -> bool {
    matches!(command, [program, word, ..] if Path::new(program).ends_with("heaplens") && word == "run")
}

/// Starts the helper and asks it what to add. If that is nothing, it has said why.
fn profiled_environment(args: &Args, exec: &Exec) -> io::Result<Vec<OsString>> {
    let channel = Channel::for_this_process();
    if fs::read_link("/proc/self").ok() != Some(channel.program.to_string().into()) {
        return Err(io::Error::other("/proc is not mounted for this PID namespace"));
    }
    let mut argv: Vec<OsString> = vec![env::current_exe()?.into(), "run".into(), "--helper-of".into()];
    argv.extend([channel.program.to_string().into(), channel.key.to_string().into()]);
    argv.extend(args.listen.iter().map(|address| entry("--listen", address)));
    argv.extend(args.output.iter().map(|path| entry("--output", path)));
    argv.extend(args.at.iter().map(|(_, text)| entry("--at", text)));
    for (flag, value) in [
        ("--children", args.children.to_possible_value()),
        ("--allocator", args.allocator.to_possible_value()),
    ] {
        argv.extend(value.map(|value| entry(flag, value.get_name())));
    }
    let environment: Vec<OsString> = env::vars_os()
        .filter(|(name, _)| {
            name != "LD_PRELOAD" && !ALLOCATOR_VARIABLES.iter().any(|variable| name == variable)
        })
        .map(|(name, value)| entry(name, value))
        .chain(ALLOCATOR_VARIABLES.map(|name| entry(name, HELPER_ALLOCATOR)))
        .collect();
    launch::spawn_detached(&argv, &environment, channel.listen_for_notices()?.as_fd())?;

    match channel.announce(exec)? {
        Some(preload) => preload.around(&exec.environment),
        None => Ok(exec.environment.clone()),
    }
}

fn entry(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), OsStr::new("="), value.as_ref()].into_iter().collect()
}
