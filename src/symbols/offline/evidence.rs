//! Without a build ID, nothing proves that a file is the one that was loaded. Much can speak against it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::{Module, Provenance};
use crate::profile::Mapping;
use crate::symbols::Elf;
use crate::symbols::elf::Machine;

/// Enough return addresses to judge by.
const MOST_PROBES: usize = 500;
/// A signal handler's frames follow no call, so a few misses prove nothing.
const TOLERATED_MISSES: f64 = 0.02;

#[derive(Default)]
pub(super) struct Evidence {
    /// Each completes "... may be another build: ".
    pub(super) doubts: Vec<String>,
    /// Its code plainly differs, or differs along with something else, so its names would be wrong.
    pub(super) is_conclusive: bool,
}

/// `is_in_place` says that `file` is at the dump's own path, and is not a copy.
pub(super) fn gather(file: &Elf, module: &Module, provenance: &Provenance, is_in_place: bool) -> Evidence {
    let mut doubts = Vec::new();
    if file.segment_loaded_as(&module.mapping).is_none() {
        doubts.push("its code has another size or place than the dump's".to_owned());
    }
    let metadata = file.path.metadata().ok().filter(|_| is_in_place);
    let modified = metadata.as_ref().and_then(|metadata| metadata.modified().ok());
    if modified.zip(provenance.written).is_some_and(|(modified, written)| modified > written) {
        doubts.push("it is newer than the dump".to_owned());
    }
    if module.mapping.deleted && is_in_place {
        doubts.push("the loaded file had been deleted or replaced".to_owned());
    }
    let (missed, probed) = if provenance.is_dump { missed_calls(file, &module.offsets) } else { (0, 0) };
    let has_other_code = missed as f64 > TOLERATED_MISSES * probed as f64;
    let is_mostly_other = missed > 2 && 2 * missed > probed && !is_the_loaded_file(file, &module.mapping);
    let is_conclusive = has_other_code && !doubts.is_empty() || is_mostly_other;
    if has_other_code {
        doubts.push(format!("{missed} of {probed} return addresses do not follow a call in it"));
    }
    if metadata.is_some_and(|metadata| is_another_inode(&metadata, module.mapping.inode)) {
        doubts.push("it has another inode than the loaded file had".to_owned());
    }
    Evidence { doubts, is_conclusive }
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

/// How many of the probed `offsets` are not the last byte of a call, and how many were probed.
fn missed_calls(file: &Elf, offsets: &[u64]) -> (usize, usize) {
    let (Some(machine), true, Ok(mut code)) = (file.machine, file.has_code, File::open(&file.path)) else {
        return (0, 0);
    };
    let mut ends_a_call = |offset: u64| {
        let mut bytes = [0; 7];
        code.seek(SeekFrom::Start(offset.checked_sub(6)?)).and_then(|_| code.read_exact(&mut bytes)).ok()?;
        ends_with_call(bytes, machine).then_some(())
    };
    let probes = offsets.iter().step_by(offsets.len().div_ceil(MOST_PROBES).max(1));
    (probes.clone().filter(|&&offset| ends_a_call(offset).is_none()).count(), probes.len())
}

fn ends_with_call(bytes: [u8; 7], machine: Machine) -> bool {
    match machine {
        Machine::X86_64 => {
            // `call rel32`, or `call r/m` in any of its lengths.
            let is_indirect = |length: usize| bytes[7 - length] == 0xff && bytes[8 - length] & 0x38 == 0x10;
            bytes[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
        }
        Machine::Aarch64 => {
            // `bl`, or `blr` with or without pointer authentication.
            let word = u32::from_le_bytes([bytes[3], bytes[4], bytes[5], bytes[6]]);
            word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        assert!(ends_with_call([0x90, 0x90, 0xe8, 1, 2, 3, 4], Machine::X86_64));
        assert!(ends_with_call([0x90, 0xff, 0x15, 1, 2, 3, 4], Machine::X86_64));
        assert!(!ends_with_call([0x90, 0xff, 0x25, 1, 2, 3, 4], Machine::X86_64));
        assert!(ends_with_call([0, 0, 0, 0x10, 0, 0, 0x94], Machine::Aarch64));
        assert!(ends_with_call([0, 0, 0, 0x20, 0, 0x3f, 0xd6], Machine::Aarch64));
        assert!(!ends_with_call([0, 0, 0, 0xc0, 0x03, 0x5f, 0xd6], Machine::Aarch64));
    }
}
