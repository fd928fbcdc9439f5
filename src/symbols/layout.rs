//! Where an ELF file's code lands when it is loaded.

use super::Elf;
use super::elf::Segment;
use crate::profile::Mapping;

/// jemalloc_pprof up to 0.7 states segments to the byte. The largest is a huge page.
pub(crate) const PAGE_SIZES: [u64; 5] = [4 << 10, 16 << 10, 64 << 10, 1, 2 << 20];

impl Segment {
    /// The range of addresses that it takes, as linked.
    pub(crate) fn pages(&self, page: u64) -> (u64, u64) {
        let end = self.address.saturating_add(self.size);
        (self.address / page * page, end.div_ceil(page).saturating_mul(page))
    }
}

impl Elf {
    /// How far above its link addresses the file lies, if `mapping` starts at its first page.
    pub(crate) fn bias(&self, mapping: &Mapping) -> u64 {
        if self.is_relocatable && mapping.start > 0 { mapping.start.wrapping_sub(self.first_page) } else { 0 }
    }

    /// The mappings that the loader made, if it put the file's first page at `mapping.start`.
    pub(crate) fn mappings_within(&self, mapping: &Mapping) -> Vec<Mapping> {
        let bias = self.bias(mapping);
        let place = |segment: &Segment| {
            let (start, end) = segment.pages(PAGE_SIZES[0]);
            let offset = segment.file_offset.saturating_sub(segment.address - start);
            Mapping {
                start: start.wrapping_add(bias),
                end: end.wrapping_add(bias),
                offset,
                ..mapping.clone()
            }
        };
        let is_inside = |code: &Mapping| mapping.start <= code.start && code.start < mapping.end;
        self.code.iter().map(place).filter(is_inside).collect()
    }
}
