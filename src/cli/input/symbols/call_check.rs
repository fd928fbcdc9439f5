//! Checks return addresses against a file's code. One that does not follow a call instruction belongs to
//! other code.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use crate::profile::LinkAddress;
use crate::symbols::Elf;
use crate::symbols::elf::Machine;

pub(super) struct CallChecker<'a> {
    file: &'a Elf,
    code: File,
    machine: Machine,
}

impl<'a> CallChecker<'a> {
    /// `None` for a debug file, and for a machine whose instructions are unknown.
    pub(super) fn of(file: &'a Elf) -> Option<Self> {
        let machine = file.machine.filter(|_| file.has_code)?;
        Some(Self { file, code: File::open(&file.path).ok()?, machine })
    }

    /// Whether `address` is the last byte of a call.
    pub(super) fn ends_at(&self, address: LinkAddress) -> bool {
        let (mut code, mut bytes) = (&self.code, [0; 7]);
        let Some(start) = self.file.offset_of(address).and_then(|offset| offset.0.checked_sub(6)) else {
            return false;
        };
        let read = code.seek(SeekFrom::Start(start)).and_then(|_| code.read_exact(&mut bytes));
        read.is_ok() && ends_with_call(bytes, self.machine)
    }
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
