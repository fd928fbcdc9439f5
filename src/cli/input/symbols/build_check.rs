//! Looks for signs that a file is not the build that was loaded. Without a build ID, a match cannot be
//! proved.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::call_check::CallChecker;
use super::link_addresses;
use super::profile_module::ProfileModule;
use crate::profile::{LinkAddress, Mapping};
use crate::symbols::Elf;

/// At most this many return addresses are checked.
const MAX_PROBES: usize = 500;
/// A signal handler's frames follow no call, so a few misses prove nothing.
const TOLERATED_MISSES: f64 = 0.02;

/// Where a profile came from.
#[derive(Default)]
pub(crate) struct Provenance {
    /// The profile's directory. Binaries are often copied along with a dump.
    pub(crate) dir: Option<PathBuf>,
    pub(crate) written: Option<SystemTime>,
    /// It is a jemalloc dump, so every address lies in a call instruction.
    pub(crate) is_dump: bool,
}

#[derive(Default)]
pub(super) struct BuildCheck {
    /// Each is a clause of the warning that the file may not match the dump.
    pub(super) doubts: Vec<String>,
    /// Most of the code differs, or some does and there is another doubt too. The file's symbols would be
    /// wrong.
    pub(super) is_conclusive: bool,
}

/// `is_in_place` says that `file` is at the dump's own path, and is not a copy.
pub(super) fn check(
    file: &Elf,
    module: &ProfileModule,
    provenance: &Provenance,
    is_in_place: bool,
) -> BuildCheck {
    let mut doubts = Vec::new();
    let linked = link_addresses::find(file, module);
    if !linked.fits {
        doubts.push("its code has another size or place than the dump's".to_owned());
    }
    let metadata = file.path.metadata().ok().filter(|_| is_in_place);
    let modified = metadata.as_ref().and_then(|metadata| metadata.modified().ok());
    if modified.zip(provenance.written).is_some_and(|(modified, written)| modified > written) {
        doubts.push("it is newer than the dump".to_owned());
    }
    if module.mapping().deleted && is_in_place {
        doubts.push("the loaded file had been deleted or replaced".to_owned());
    }
    let (missed, probed) = if provenance.is_dump { missed_calls(file, &linked.addresses) } else { (0, 0) };
    let has_other_code = missed as f64 > TOLERATED_MISSES * probed as f64;
    let is_mostly_other = missed > 2 && 2 * missed > probed && !is_the_loaded_file(file, module.mapping());
    let is_conclusive = has_other_code && !doubts.is_empty() || is_mostly_other;
    if has_other_code {
        doubts.push(format!("{missed} of {probed} return addresses do not follow a call in it"));
    }
    if metadata.is_some_and(|metadata| is_another_inode(&metadata, module.mapping().inode)) {
        doubts.push("it has another inode than the loaded file had".to_owned());
    }
    BuildCheck { doubts, is_conclusive }
}

fn is_the_loaded_file(file: &Elf, mapping: &Mapping) -> bool {
    file.path.canonicalize().is_ok_and(|path| path == Path::new(&mapping.path))
        && file.path.metadata().is_ok_and(|metadata| !is_another_inode(&metadata, mapping.inode))
}

/// overlayfs may mark the upper bits, which the maps do not show.
#[cfg(unix)]
fn is_another_inode(metadata: &std::fs::Metadata, inode: u64) -> bool {
    inode != 0 && std::os::unix::fs::MetadataExt::ino(metadata) as u32 != inode as u32
}

#[cfg(not(unix))]
fn is_another_inode(_: &std::fs::Metadata, _: u64) -> bool {
    false
}

/// How many of the probed `addresses` are not the last byte of a call, and how many were probed.
fn missed_calls(file: &Elf, addresses: &[Option<LinkAddress>]) -> (usize, usize) {
    let Some(calls) = addresses.first().and_then(|_| CallChecker::of(file)) else { return (0, 0) };
    let probes = addresses.iter().step_by(addresses.len().div_ceil(MAX_PROBES));
    (
        probes.clone().filter(|address| !address.is_some_and(|address| calls.ends_at(address))).count(),
        probes.len(),
    )
}
