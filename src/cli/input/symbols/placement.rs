//! How the addresses in a dump's mapping lead back to a file that may or may not be the one that was mapped.

use crate::profile::{Mapping, Profile};
use crate::symbols::elf::Segment;
use crate::symbols::layout::PAGE_SIZES;
use crate::symbols::{Elf, ProcessFiles};

/// How the addresses in a mapping become those that symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placement {
    /// They lie this far above those.
    Bias(u64),
    /// By their offsets in the file.
    FileOffsets,
}

impl Elf {
    /// Also says whether the mapping has just the size and place of this file's code. `None` for a debug
    /// file that does not fit, since it keeps its segments' addresses but not their offsets.
    pub(super) fn placement(&self, mapping: &Mapping) -> Option<(Placement, bool)> {
        let segments =
            || PAGE_SIZES.iter().flat_map(|&page| self.code.iter().map(move |code| (code, code.pages(page))));
        let is_loaded_so = |&(segment, (start, end)): &(&Segment, (u64, u64))| {
            let file_offset = mapping.offset.checked_add(segment.address - start);
            (self.is_relocatable || start == mapping.start)
                && (!self.has_code || file_offset == Some(segment.file_offset))
                && mapping.end.checked_sub(mapping.start) == end.checked_sub(start)
        };
        if let Some((_, (start, _))) = segments().find(is_loaded_so) {
            return Some((Placement::Bias(mapping.start.wrapping_sub(start)), true));
        }
        // From the file's first page on: code that was moved, or jemalloc_pprof's whole address space.
        let bias = self.bias(mapping);
        let end = mapping.end.wrapping_sub(bias);
        if mapping.offset == 0 && self.code.iter().any(|code| code.pages(1).1 <= end) {
            let fits = mapping.end == u64::MAX || segments().any(|(_, pages)| pages.1 == end);
            return (fits || self.has_code).then_some((Placement::Bias(bias), fits));
        }
        self.has_code.then_some((Placement::FileOffsets, false))
    }

    /// `None` outside the file's code.
    pub(super) fn link_address(&self, placement: Placement, mapping: &Mapping, address: u64) -> Option<u64> {
        match placement {
            Placement::Bias(bias) => {
                Some(address.wrapping_sub(bias)).filter(|&at| self.offset_of(at).is_some())
            }
            Placement::FileOffsets => self.address_of(mapping.file_offset(address)),
        }
    }

    /// The inverse of [`Elf::address_of`].
    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&within| within < segment.size)?;
            segment.file_offset.checked_add(within)
        })
    }
}

#[cfg(profiling)]
impl ProcessFiles {
    /// A dump's mapping of moved code has no file offset. This adds mappings that do.
    pub(crate) fn place_moved_code(&self, profile: &mut Profile) {
        for index in 0..profile.mappings.len() {
            let whole = &profile.mappings[index];
            let Some(file) = (whole.offset == 0).then(|| self.open(whole).ok()).flatten() else { continue };
            if file
                .placement(whole)
                .is_none_or(|(placement, _)| placement != Placement::Bias(file.bias(whole)))
            {
                continue;
            }
            let mut parts = file.mappings_within(whole);
            parts.retain(|part| part.file_offset(0) != whole.file_offset(0));
            for location in profile.locations.iter_mut().filter(|location| location.mapping == Some(index)) {
                let part = parts.iter().position(|part| (part.start..part.end).contains(&location.address));
                location.mapping = Some(part.map_or(index, |part| profile.mappings.len() + part));
            }
            profile.mappings.extend(parts);
        }
    }
}
