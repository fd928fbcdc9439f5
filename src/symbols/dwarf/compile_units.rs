//! Finds and opens units, and tells which addresses each covers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAddrBase, DebugInfoOffset,
    DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase, Error, Reader as _, Result, Section as _,
    UnitType,
};

use super::addresses::Addresses;
use super::sections::{Dwarf, Unit};
use crate::symbols::file::Reader;
use crate::symbols::lookup_budget::{LimitHit, LookupBudget, Reservation};

pub(super) type Header<'a> = gimli::UnitHeader<Reader<'a>>;
/// A unit's first entry.
pub(super) type Root<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// The units of one file.
pub(super) struct Units<'a> {
    pub(super) dwarf: &'a Dwarf<'a>,
    pub(super) budget: LookupBudget,
    /// Where each unit ends, as far as headers have been read.
    ends: Vec<usize>,
    /// The last table that was parsed. Neighbouring units often share one.
    abbreviations: Option<(DebugAbbrevOffset, Arc<Abbreviations>)>,
    reservation: Reservation,
}

/// Which units have which of the addresses. `.debug_aranges` says so without a unit being opened, but
/// clang writes none, and a program may be linked from objects with and without.
pub(super) struct Coverage {
    /// By the unit's offset, the indexes of its addresses.
    claims: BTreeMap<usize, Vec<Range<usize>>>,
    /// The sorted offsets of the units that `.debug_aranges` describes.
    listed: Vec<usize>,
    is_claimed: Vec<bool>,
    unclaimed: usize,
    reservation: Reservation,
}

impl<'a> Units<'a> {
    pub(super) fn new(dwarf: &'a Dwarf<'a>, budget: &LookupBudget) -> Self {
        Self {
            dwarf,
            budget: budget.clone(),
            ends: Vec::new(),
            abbreviations: None,
            reservation: budget.reserve(),
        }
    }

    pub(super) fn header_at(&mut self, offset: usize) -> Result<Header<'a>> {
        let header = self.dwarf.unit_header(DebugInfoOffset(offset))?;
        if offset == self.ends.last().copied().unwrap_or(0) {
            self.reservation.grow_for::<usize>(1)?;
            self.ends.push(offset + header.length_including_self());
        }
        Ok(header)
    }

    /// The header of the unit that holds the entry at `offset`.
    pub(super) fn header_around(&mut self, offset: usize) -> Result<Header<'a>> {
        loop {
            let index = self.ends.partition_point(|&end| end <= offset);
            let header = self.header_at(index.checked_sub(1).map_or(0, |before| self.ends[before]))?;
            if self.ends.get(index).is_some_and(|&end| offset < end) {
                return Ok(header);
            }
        }
    }

    /// Unlike gimli's own constructor, this reads nothing from the strings or the line program.
    pub(super) fn open(&mut self, header: Header<'a>) -> Result<(gimli::Unit<Reader<'a>>, Root<'a>)> {
        let abbreviations = self.abbreviations(header.debug_abbrev_offset())?;
        let root = header.entry(&abbreviations, header.root_offset())?;
        let (encoding, kind) = (header.encoding(), self.dwarf.file_type);
        let mut unit = gimli::Unit {
            abbreviations,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, kind),
            addr_base: DebugAddrBase(0),
            loclists_base: DebugLocListsBase::default_for_encoding_and_file(encoding, kind),
            rnglists_base: DebugRngListsBase::default_for_encoding_and_file(encoding, kind),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
        };
        for attribute in root.attrs() {
            match attribute.value() {
                AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
                AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
                AttributeValue::DwoId(id) => unit.dwo_id = unit.dwo_id.or(Some(id)),
                _ => {}
            }
        }
        if let Some(low_pc) = root.attr_value(gimli::DW_AT_low_pc) {
            unit.low_pc = self.dwarf.attr_address(&unit, low_pc)?.unwrap_or(0);
        }
        Ok((unit, root))
    }

    fn abbreviations(&mut self, offset: DebugAbbrevOffset) -> Result<Arc<Abbreviations>> {
        if let Some(same) = self.abbreviations.take().filter(|(cached, _)| *cached == offset) {
            return Ok(self.abbreviations.insert(same).1.clone());
        }
        // Parsed, a table takes about ten times its size. Real ones are tens of kilobytes.
        let max_bytes = (self.budget.total() / 32).min(4 << 20);
        let mut table = self.dwarf.debug_abbrev.reader().at(offset.0)?;
        let is_cut = table.truncate(max_bytes).is_ok();
        let parsed = match DebugAbbrev::from(table).abbreviations(DebugAbbrevOffset(0)) {
            Err(Error::UnexpectedEof(_)) if is_cut => return Err(self.budget.give_up(LimitHit::Memory)),
            parsed => Arc::new(parsed?),
        };
        Ok(self.abbreviations.insert((offset, parsed)).1.clone())
    }
}

impl Coverage {
    pub(super) fn read(dwarf: &Dwarf<'_>, addresses: Addresses<'_>, budget: &LookupBudget) -> Self {
        let mut coverage = Self {
            claims: BTreeMap::new(),
            listed: Vec::new(),
            is_claimed: vec![false; addresses.all.len()],
            unclaimed: addresses.all.len(),
            reservation: budget.reserve(),
        };
        let mut sets = dwarf.debug_aranges.headers();
        while let Ok(Some(set)) = sets.next() {
            // A unit whose set is damaged stays unlisted, so its ranges are read from the unit itself.
            let _ = coverage.read_set(&set, addresses);
        }
        coverage.listed.sort_unstable();
        coverage
    }

    fn read_set(&mut self, set: &gimli::ArangeHeader<Reader<'_>>, addresses: Addresses<'_>) -> Result<()> {
        let (unit, mut ranges, mut is_empty) = (set.debug_info_offset().0, set.entries(), true);
        while let Some(range) = ranges.next()? {
            self.claim(unit, addresses.within(range.range().begin, range.range().end))?;
            is_empty = false;
        }
        if !is_empty {
            self.reservation.grow_for::<usize>(1)?;
            self.listed.push(unit);
        }
        Ok(())
    }

    fn claim(&mut self, unit: usize, indexes: Range<usize>) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        self.reservation.grow_for::<Range<usize>>(2)?;
        for is_claimed in &mut self.is_claimed[indexes.clone()] {
            self.unclaimed -= usize::from(!std::mem::replace(is_claimed, true));
        }
        self.claims.entry(unit).or_default().push(indexes);
        Ok(())
    }

    /// Whether no unit from `offset` on can matter.
    pub(super) fn is_complete_before(&self, offset: usize) -> bool {
        self.unclaimed == 0 && self.claims.range(offset..).next().is_none()
    }

    pub(super) fn may_have_any(&self, unit: usize) -> bool {
        self.claims.contains_key(&unit) || self.unclaimed > 0 && self.listed.binary_search(&unit).is_err()
    }

    /// The sorted indexes of the unit's addresses.
    pub(super) fn take<'a>(
        &mut self,
        offset: usize,
        unit: Unit<'_, 'a>,
        root: &Root<'a>,
        addresses: Addresses<'_>,
    ) -> Vec<usize> {
        if self.listed.binary_search(&offset).is_err()
            && let Ok(mut ranges) = unit.die_ranges(root)
        {
            while let Ok(Some(range)) = ranges.next()
                && self.claim(offset, addresses.within(range.begin, range.end)).is_ok()
            {}
        }
        let mut claims = self.claims.remove(&offset).unwrap_or_default();
        claims.sort_unstable_by_key(|claim| claim.start);
        let mut indexes: Vec<usize> = Vec::new();
        for claim in claims {
            indexes.extend(claim.start.max(indexes.last().map_or(0, |last| last + 1))..claim.end);
        }
        indexes
    }
}
