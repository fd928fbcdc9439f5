//! Where an ELF file's code lands when it is loaded.

use super::Elf;
use super::elf::Segment;
use crate::profile::Mapping;

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

impl Segment {
    /// The range of addresses that it takes, as linked.
    fn pages(&self, page: u64) -> (u64, u64) {
        let end = self.address.saturating_add(self.size);
        (self.address / page * page, end.div_ceil(page).saturating_mul(page))
    }
}

impl Elf {
    /// The segment that would be mapped just so, with its true place in the program's file.
    pub(super) fn segment_loaded_as(&self, mapping: &Mapping) -> Option<Segment> {
        let fits = |segment: &Segment, page: u64| {
            let (start, end) = segment.pages(page);
            let file_offset = mapping.offset.checked_add(segment.address - start)?;
            let is_placed = (self.is_relocatable || start == mapping.start)
                && (!self.has_code || file_offset == segment.file_offset);
            (is_placed && mapping.end.checked_sub(mapping.start) == end.checked_sub(start))
                .then_some(Segment { file_offset, ..*segment })
        };
        PAGE_SIZES.iter().find_map(|&page| self.code.iter().find_map(|segment| fits(segment, page)))
    }

    /// A debug file keeps its segments' addresses but not their offsets, so those come from the mapping.
    pub(super) fn placed_as(self, mapping: &Mapping) -> Option<Self> {
        if self.has_code {
            Some(self)
        } else {
            Some(Self { code: vec![self.segment_loaded_as(mapping)?], ..self })
        }
    }

    pub(super) fn link_time_mappings(&self) -> Vec<Mapping> {
        let mapping = |segment: &Segment| {
            let (start, end) = segment.pages(PAGE_SIZES[0]);
            let offset = segment.file_offset.saturating_sub(segment.address - start);
            Mapping { start, end, offset, path: self.path.display().to_string(), ..Mapping::default() }
        };
        self.code.iter().map(mapping).collect()
    }
}
