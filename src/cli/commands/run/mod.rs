//! `heaplens run`: starts a detached helper, and then becomes the program.

mod args;
#[cfg(jemalloc)]
mod helper;
#[cfg(jemalloc)]
mod launcher;

use std::process::ExitCode;

pub(super) use self::args::Args;
use crate::error::Result;

#[cfg(jemalloc)]
pub(super) fn run(args: Args) -> Result<ExitCode> {
    match args.helper_of[..] {
        [pid, key] => helper::run(crate::cli::remote::Channel { program: pid as u32, key }, args),
        _ => launcher::run(&args),
    }
}

#[cfg(not(jemalloc))]
pub(super) fn run(_args: Args) -> Result<ExitCode> {
    Err(crate::error::Error::unavailable("`heaplens run` needs Linux with glibc, on x86-64 or AArch64"))
}
