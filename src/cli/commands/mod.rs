//! One file or folder a subcommand, and the flags that several share.

mod at_args;
mod attach;
mod completions;
mod convert;
mod copy_to;
mod diff;
mod doctor;
mod flame;
mod healthcheck;
mod holders;
mod leaks;
mod memory;
#[cfg(jemalloc)]
mod outlets;
#[cfg(jemalloc)]
mod profile_file;
mod run;
mod serve;
mod site_args;
mod top;
mod track;
mod track_lease;
mod view_args;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::output::terminal;
use crate::error::ErrorKind;

const EXAMPLES: &str = "\
Examples:
  heaplens serve --demo                             a service that leaks, to try things on
  heaplens top http://127.0.0.1:9334                what allocated the memory in use
  heaplens holders http://127.0.0.1:9334            what keeps it alive
  heaplens attach 4242 --for 2m                     what leaks in a process that is running
  heaplens flame jeprof.1234.0.f.heap -o heap.svg   draw any jemalloc dump
  heaplens diff http://127.0.0.1:9334 --wait 60s    what grows in the next minute";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// A subcommand's help stands on its `Args`.
#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Flame(flame::Args),
    Top(top::Args),
    Diff(diff::Args),
    Convert(convert::Args),
    Leaks(leaks::Args),
    Holders(holders::Args),
    Memory(memory::Args),
    Track(track::Args),
    Run(run::Args),
    Attach(attach::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Healthcheck(healthcheck::Args),
    #[command(hide = true)]
    CopyTo(copy_to::Args),
}

/// The whole of the `heaplens` binary. Not part of the library's interface.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Flame(args) => flame::run(args),
        Command::Top(args) => top::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Leaks(args) => leaks::run(args),
        Command::Holders(args) => holders::run(args),
        Command::Memory(args) => memory::run(args),
        Command::Track(args) => track::run(args),
        Command::Run(args) => run::run(args),
        Command::Attach(args) => attach::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Healthcheck(args) => healthcheck::run(args),
        Command::CopyTo(args) => copy_to::run(args),
    };
    outcome.unwrap_or_else(|error| {
        terminal::hint(&error.to_string());
        ExitCode::from(if error.kind() == ErrorKind::InvalidOption { 2 } else { 1 })
    })
}
