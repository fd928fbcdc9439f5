//! Where an ELF file's code lands when it is loaded.

use std::ops::Range;

use super::Elf;
use super::elf::Segment;
use crate::profile::{FileOffset, LinkAddress, Mapping, ProcessAddress};

pub(crate) const MIN_PAGE_SIZE: u64 = 4 << 10;

/// The load bias: how far above its link addresses a file lies in a process. It wraps if the file lies below.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bias(pub(crate) u64);

impl Bias {
    pub(crate) const NONE: Self = Self(0);

    /// The bias of a file whose address `linked` was loaded at `loaded`.
    pub(crate) fn between(linked: LinkAddress, loaded: ProcessAddress) -> Self {
        Self(loaded.0.wrapping_sub(linked.0))
    }

    fn process_address(self, linked: LinkAddress) -> ProcessAddress {
        ProcessAddress(linked.0.wrapping_add(self.0))
    }

    pub(crate) fn link_address(self, loaded: ProcessAddress) -> LinkAddress {
        LinkAddress(loaded.0.wrapping_sub(self.0))
    }
}

impl Segment {
    /// Its addresses, rounded out to whole pages.
    pub(crate) fn pages(&self, page_size: u64) -> Range<LinkAddress> {
        let (start, end) = (self.address.0, self.address.saturating_add(self.size).0);
        LinkAddress(start / page_size * page_size)
            ..LinkAddress(end.div_ceil(page_size).saturating_mul(page_size))
    }

    /// How many bytes of its first page come before it.
    pub(crate) fn padding(&self, page_size: u64) -> u64 {
        self.address.0 % page_size
    }
}

impl Elf {
    /// The file's load bias, if `mapping` starts at its first page.
    pub(crate) fn bias(&self, mapping: &Mapping) -> Bias {
        if self.is_relocatable && mapping.start > ProcessAddress::ZERO {
            Bias::between(self.first_page, mapping.start)
        } else {
            Bias::NONE
        }
    }

    /// The file's load bias, if `mapping` holds some of its code.
    pub(super) fn bias_of_code(&self, mapping: &Mapping) -> Option<Bias> {
        self.code.iter().find_map(|segment| {
            let shared = segment.file_offset.max(mapping.offset);
            let loaded = ProcessAddress(mapping.start.0.checked_add(shared.bytes_after(mapping.offset)?)?);
            mapping.contains(loaded).then_some(Bias::between(self.address_of(shared)?, loaded))
        })
    }

    /// The mappings that the loader made, if it put the file's first page at `mapping.start`.
    pub(crate) fn mappings_within(&self, mapping: &Mapping) -> Vec<Mapping> {
        let bias = self.bias(mapping);
        let load = |segment: &Segment| {
            let pages = segment.pages(MIN_PAGE_SIZE);
            Mapping {
                start: bias.process_address(pages.start),
                end: bias.process_address(pages.end),
                offset: FileOffset(segment.file_offset.0.saturating_sub(segment.padding(MIN_PAGE_SIZE))),
                ..mapping.clone()
            }
        };
        self.code.iter().map(load).filter(|code| mapping.contains(code.start)).collect()
    }
}
