//! `heaplens healthcheck`.

use std::process::ExitCode;

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> Result<ExitCode> {
    Err(Error::unavailable("this command is not built yet"))
}
