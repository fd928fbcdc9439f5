//! Limits on what the readers accept. Each is far above real use; docs/commands.md lists them.

use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::units::{MIB, format_bytes, format_count};

/// Text is read as a stream, but gzip and pprof are held whole.
pub(super) const MAX_BINARY_BYTES: u64 = 256 * MIB;
/// The limit for a line of text or a pprof record.
pub(super) const MAX_RECORD_BYTES: usize = 8 * MIB as usize;
const MAX_DEPTH: usize = 10_000;
/// The limit for stacks, for addresses, and for any other table.
const MAX_ENTRIES: usize = 5_000_000;
const MAX_MAPPINGS: usize = 65_536;
/// Low enough that subtracting one profile from another cannot overflow.
const MAX_TOTAL: u128 = 1 << 62;

/// A decoder that meets a limit passes its error up through `Read`. This takes it out again.
pub(crate) fn read_error(cause: std::io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io("read it", &cause))
}

pub(crate) fn too_large(what: &str, limit: u64) -> Error {
    Error::invalid_data(format!("{what} is larger than the limit of {}", format_bytes(limit)))
        .with_fix("check that this is the right file, or sample less often")
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    check_count(depth, MAX_DEPTH, "frames in one stack, the depth limit")
}

pub(crate) fn check_entries(count: usize) -> Result<()> {
    check_count(count, MAX_ENTRIES, "stacks, addresses or names, the limit")
}

pub(super) fn check_mappings(count: usize) -> Result<()> {
    check_count(count, MAX_MAPPINGS, "executable mappings, the limit")
}

pub(crate) fn check_count(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::invalid_data(format!("there are more than {} {what}", format_count(limit as u64)))
        .with_fix("check that this is the right file"))
}

/// Sums saturate, so past this a total would be wrong.
pub(crate) fn check_totals(profile: &Profile) -> Result<()> {
    for (index, metric) in profile.metrics.iter().enumerate() {
        let sizes = profile.samples.iter().map(|sample| u128::from(sample.values[index].unsigned_abs()));
        if sizes.sum::<u128>() >= MAX_TOTAL {
            return Err(Error::invalid_data(format!(
                "{} adds up to more than the limit of 2^62, so the file is damaged",
                metric.name
            ))
            .with_fix("take or copy it again"));
        }
    }
    Ok(())
}
