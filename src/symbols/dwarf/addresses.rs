//! The batch of addresses that one lookup asks for.

use std::ops::Range;

use object::elf;
use object::read::elf::SectionHeader;

use crate::profile::LinkAddress;
use crate::symbols::file::ElfFile;

/// The sorted addresses that are asked for.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a> {
    pub(super) all: &'a [LinkAddress],
    /// Where the file's code begins. A function that the linker dropped is left at or near address zero,
    /// from where a large one reaches over real code.
    pub(super) floor: u64,
}

impl<'a> Addresses<'a> {
    pub(super) fn new(all: &'a [LinkAddress], file: &ElfFile) -> Self {
        Self { all, floor: start_of_code(file) }
    }

    /// The indexes of those from `begin` up to `end`.
    pub(super) fn within(self, begin: u64, end: u64) -> Range<usize> {
        let first = self.all.partition_point(|address| address.0 < begin);
        if begin < self.floor || self.all.get(first).is_none_or(|address| address.0 >= end) {
            return 0..0;
        }
        first..self.all.partition_point(|address| address.0 < end)
    }
}

fn start_of_code(file: &ElfFile) -> u64 {
    let code =
        file.sections.iter().filter(|section| section.sh_flags(file.endian).contains(elf::SHF_EXECINSTR));
    code.map(|section| section.sh_addr(file.endian)).min().unwrap_or(1)
}
