//! A file's DWARF sections, in the form that gimli reads.

use gimli::SectionId;

use crate::symbols::file::{ElfFile, Reader, Section};
use crate::symbols::lookup_budget::LookupBudget;

pub(super) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub(super) type Unit<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// The sections of one file that names and lines are in.
pub(super) struct Sections {
    by_id: Vec<(SectionId, Section)>,
    /// Stands in for a section that the file lacks.
    pub(super) empty: Section,
}

impl Sections {
    pub(super) fn new(
        file: &ElfFile,
        name_of: fn(SectionId) -> Option<&'static str>,
        budget: &LookupBudget,
    ) -> Self {
        use SectionId::*;
        let ids = [
            DebugAbbrev,
            DebugAddr,
            DebugAranges,
            DebugCuIndex,
            DebugInfo,
            DebugLine,
            DebugLineStr,
            DebugRanges,
            DebugRngLists,
            DebugStr,
            DebugStrOffsets,
            // These are never read, but a package's index must find that its ranges of them exist.
            DebugLoc,
            DebugLocLists,
            DebugMacinfo,
            DebugMacro,
            DebugTypes,
        ];
        let open = |id| Some((id, file.section(name_of(id)?, budget)));
        Self { by_id: ids.into_iter().filter_map(open).collect(), empty: file.section_at(None, budget) }
    }

    pub(super) fn reader(&self, wanted: SectionId) -> Reader<'_> {
        self.by_id.iter().find(|(id, _)| *id == wanted).map_or(&self.empty, |(_, section)| section).reader()
    }

    pub(super) fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.reader(id)));
        dwarf
    }

    pub(super) fn free_decoders(&self) {
        self.by_id.iter().for_each(|(_, section)| section.free_decoder());
    }
}
