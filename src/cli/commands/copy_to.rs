//! `heaplens copy-to`, for an init container whose image has no other program.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use crate::error::{Error, Result};

/// Put a copy of this program into a directory
#[derive(clap::Args)]
pub(super) struct Args {
    directory: PathBuf,
}

pub(super) fn run(Args { directory }: Args) -> Result<ExitCode> {
    copy_into(&directory).map(|()| ExitCode::SUCCESS).map_err(|cause| {
        Error::io(format_args!("copy heaplens into {}", directory.display()), &cause)
            .with_fix("mount a writable volume there")
    })
}

/// An init container may run again, and the earlier copy cannot be written to: it is read-only, and may be running.
fn copy_into(directory: &Path) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(directory)?.into_temp_path();
    fs::copy(env::current_exe()?, &draft)?;
    Ok(draft.persist(directory.join("heaplens"))?)
}
