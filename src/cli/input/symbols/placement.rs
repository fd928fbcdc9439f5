//! Converts the addresses in a dump's mapping to link addresses, for a file that may not be the one that was
//! mapped.

use crate::profile::{FileOffset, LinkAddress, Mapping, ProcessAddress};
use crate::symbols::Elf;
use crate::symbols::elf::Segment;
use crate::symbols::load_bias::{Bias, MIN_PAGE_SIZE};

/// jemalloc_pprof up to 0.7 gives segments to the byte, hence the 1. The largest is a huge page.
const PAGE_SIZES: [u64; 5] = [MIN_PAGE_SIZE, 16 << 10, 64 << 10, 1, 2 << 20];

/// The end of a mapping that stands for the whole address space.
pub(super) const END_OF_MEMORY: ProcessAddress = ProcessAddress(u64::MAX);

/// How the addresses in a mapping become those that symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placement {
    /// Subtract the load bias.
    Bias(Bias),
    /// Go through the file offset.
    FileOffsets,
}

impl Elf {
    /// The flag says whether the mapping has exactly the size and position of this file's code. `None` for a
    /// debug file that does not fit, since it keeps its segments' addresses but not their offsets.
    pub(super) fn placement(&self, mapping: &Mapping) -> Option<(Placement, bool)> {
        let segments =
            || PAGE_SIZES.iter().flat_map(|&page_size| self.code.iter().map(move |code| (code, page_size)));
        let is_exact = |&(segment, page_size): &(&Segment, u64)| {
            let pages = segment.pages(page_size);
            let file_offset = mapping.offset.checked_add(segment.padding(page_size));
            (self.is_relocatable || Bias::between(pages.start, mapping.start) == Bias::NONE)
                && (!self.has_code || file_offset == Some(segment.file_offset))
                && mapping.end.bytes_after(mapping.start) == pages.end.bytes_after(pages.start)
        };
        if let Some((segment, page_size)) = segments().find(is_exact) {
            return Some((
                Placement::Bias(Bias::between(segment.pages(page_size).start, mapping.start)),
                true,
            ));
        }
        // From the file's first page on: code that was moved, or jemalloc_pprof's whole address space.
        let bias = self.bias(mapping);
        let end = bias.link_address(mapping.end);
        if mapping.offset == FileOffset::ZERO && self.code.iter().any(|code| code.pages(1).end <= end) {
            let fits = mapping.end == END_OF_MEMORY
                || segments().any(|(code, page_size)| code.pages(page_size).end == end);
            return (fits || self.has_code).then_some((Placement::Bias(bias), fits));
        }
        self.has_code.then_some((Placement::FileOffsets, false))
    }

    /// `None` outside the file's code.
    pub(super) fn link_address(
        &self,
        placement: Placement,
        mapping: &Mapping,
        address: ProcessAddress,
    ) -> Option<LinkAddress> {
        match placement {
            Placement::Bias(bias) => {
                Some(bias.link_address(address)).filter(|&at| self.offset_of(at).is_some())
            }
            Placement::FileOffsets => self.address_of(mapping.file_offset(address)),
        }
    }
}
