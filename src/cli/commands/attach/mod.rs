//! `heaplens attach`.

mod args;
mod failure;
#[cfg(all(jemalloc, target_arch = "x86_64"))]
mod session;
#[cfg(all(jemalloc, target_arch = "x86_64"))]
mod verdict;

use std::process::ExitCode;
use std::time::Duration;

pub(super) use self::args::Args;
use self::failure::Failure;
#[cfg(all(jemalloc, target_arch = "x86_64"))]
use self::session::attach;
use super::memory;
use crate::cli::output::terminal;
use crate::error::Result;

/// Long enough to see a fast leak, and short enough to wait for.
const TREND_TIME: Duration = Duration::from_secs(2);

pub(super) fn run(args: Args) -> Result<ExitCode> {
    match attach(&args) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Failure::Other(error)) => Err(error),
        Err(Failure::Refused(error)) => {
            terminal::hint(&error.to_string());
            memory::print_with_trend(args.pid, args.duration.unwrap_or(TREND_TIME))
                .map(|()| ExitCode::FAILURE)
        }
    }
}

#[cfg(not(all(jemalloc, target_arch = "x86_64")))]
fn attach(_args: &Args) -> Result<(), Failure> {
    let error = crate::error::Error::unavailable("`heaplens attach` needs Linux with glibc, on x86-64");
    Err(Failure::Refused(error.with_fix("on AArch64, restart the process under `heaplens run`")))
}
