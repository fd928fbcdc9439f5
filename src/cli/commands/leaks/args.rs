//! The flags of `heaplens leaks`.

use std::path::PathBuf;

use crate::cli::commands::view_args::SkipArgs;
use crate::cli::fleet::FleetArgs;
use crate::cli::input::loader::SourceArgs;
use crate::profile::ViewOptions;

const EXAMPLES: &str = "\
Examples:
  heaplens leaks http://127.0.0.1:9334
  heaplens leaks http://127.0.0.1:9334 --holders
  heaplens leaks http://127.0.0.1:9334 -o report.html
  heaplens leaks --pods shop/app=cart
  heaplens leaks dumps/ --binary ./server --fail-on-leak";

/// Say what keeps growing, from a service's history or from a series of dumps
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A service's URL or those of its replicas, its dump directory, or five or more dumps of one process: a directory, or files in any order
    #[arg(required_unless_present = "pods", value_name = "URL|DIR|FILE")]
    pub(super) sources: Vec<PathBuf>,
    /// Print JSON, as the /leaks route gives it
    #[arg(long)]
    pub(super) json: bool,
    /// Also say what keeps each suspect's memory alive. The service scans its heap, which takes seconds
    #[arg(long)]
    pub(super) holders: bool,
    /// Also write the report page, as one HTML file, or the JSON if FILE ends in .json
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Exit with 1 unless the verdict is `none`: on a leak, and when it is too early to rule one out
    #[arg(long)]
    pub(super) fail_on_leak: bool,
    #[command(flatten)]
    pub(super) skip: SkipArgs,
    #[command(flatten)]
    pub(super) access: SourceArgs,
    #[command(flatten)]
    pub(super) fleet: FleetArgs,
}

impl Args {
    pub(super) fn view_options(&self) -> ViewOptions {
        ViewOptions { skip: self.skip.pattern.clone(), ..ViewOptions::default() }
    }
}
