//! The `heaplens` command: one file a subcommand.

mod client;
mod debuginfod;
mod demo;
mod healthcheck;
mod leaks;
mod output;
mod run;
mod serve;
mod service;
mod source;
mod stop_signal;
mod terminal;
mod track;
mod url;
mod view_args;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::ErrorKind;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// A subcommand's help stands on its `Args`.
#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Leaks(leaks::Args),
    Track(track::Args),
    Run(run::Args),
    #[command(hide = true)]
    Healthcheck(healthcheck::Args),
}

/// The whole of the `heaplens` binary. Not part of the library's interface.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Leaks(args) => leaks::run(args),
        Command::Track(args) => track::run(args),
        Command::Run(args) => run::run(args),
        Command::Healthcheck(args) => healthcheck::run(args),
    };
    outcome.unwrap_or_else(|error| {
        terminal::hint(&error.to_string());
        ExitCode::from(if error.kind() == ErrorKind::InvalidOption { 2 } else { 1 })
    })
}
