//! Walks a unit for the function that holds each address, and the calls that were inlined there.

use std::ops::Range;

use gimli::{AttributeValue, RangeListsOffset, Result};

use super::addresses::Addresses;
use super::compile_units::Units;
use super::entries::{EntryId, NameEntries, Naming};
use super::scopes::{Name, Namer};
use super::sections::Unit;
use super::strings::DwarfStrings;
use crate::symbols::file::Reader;
use crate::symbols::lookup_budget::{LookupBudget, Reservation};

/// Deeper nesting than this is damage.
const MAX_DEPTH: usize = 1024;

pub(super) struct InlinedCalls<'a> {
    pub(super) addresses: Addresses<'a>,
    pub(super) all: Vec<DwarfCall>,
    /// For each address, its function among `all`.
    functions: Vec<Option<usize>>,
    /// An address's index, how many calls deep it is, and the call.
    hits: Vec<(u32, u32, u32)>,
    naming: Naming,
    budget: LookupBudget,
    reservation: Reservation,
}

/// A function, or a call that was inlined into one.
pub(super) struct DwarfCall {
    /// The entry that names it, until it has been named.
    entry: Option<EntryId>,
    pub(super) name: Option<Name>,
    /// The offset of the unit in whose line program `file` is.
    pub(super) unit: usize,
    /// Where it was called from.
    pub(super) file: Option<u64>,
    pub(super) line: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Range(u64, u64),
    List(usize),
}

/// An inlined call in a function that has some of the addresses.
struct PendingCall {
    call: DwarfCall,
    extent: Extent,
    function: usize,
    level: u32,
}

/// An entry whose children are being walked.
struct OpenFunction {
    depth: isize,
    /// `None` for a nested function that has none of the addresses.
    function: Option<usize>,
    level: u32,
}

impl<'a> InlinedCalls<'a> {
    pub(super) fn new(addresses: Addresses<'a>, naming: Naming, budget: &LookupBudget) -> Result<Self> {
        let mut reservation = budget.reserve();
        reservation.grow_for::<Option<usize>>(addresses.all.len())?;
        let functions = vec![None; addresses.all.len()];
        Ok(Self {
            addresses,
            all: Vec::new(),
            functions,
            hits: Vec::new(),
            naming,
            budget: budget.clone(),
            reservation,
        })
    }

    pub(super) fn has_function(&self, index: usize) -> bool {
        self.functions[index].is_some()
    }

    /// `line_unit` is the unit itself, or its skeleton if it is split. `wanted` are indexes of addresses.
    pub(super) fn find(&mut self, unit: Unit<'_, '_>, line_unit: usize, wanted: &[usize]) -> Result<()> {
        // Range lists are not in the order of the entries, so they are read in sorted batches.
        let batch = (self.budget.total() / 16 / size_of::<PendingCall>()).clamp(1, 1 << 16);
        let (mut candidates, mut reservation) = (Vec::new(), self.budget.reserve());
        reservation.grow_for::<PendingCall>(batch)?;
        let (mut entries, mut open, mut missing) =
            (unit.entries_raw(None)?, Vec::<OpenFunction>::new(), wanted.len());
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while open.pop_if(|open| open.depth >= depth).is_some() {}
            if missing == 0 && open.is_empty() {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let inside = open.last().and_then(|open| Some((open.function?, open.level + 1)));
            let (function, level) = match (abbreviation.tag(), inside) {
                (gimli::DW_TAG_subprogram, _) => {
                    let (extent, _) = read(unit, &mut entries, abbreviation, line_unit)?;
                    let entry = EntryId::in_unit(unit, false, offset);
                    (self.add_function(unit, extent, entry, wanted, &mut missing)?, 0)
                }
                (gimli::DW_TAG_inlined_subroutine, Some((function, level))) => {
                    let (extent, mut call) = read(unit, &mut entries, abbreviation, line_unit)?;
                    call.entry.get_or_insert(EntryId::in_unit(unit, false, offset));
                    candidates.extend(extent.map(|extent| PendingCall { call, extent, function, level }));
                    if candidates.len() >= batch {
                        self.add_inlined(unit, &mut candidates)?;
                    }
                    (Some(function), level)
                }
                _ => {
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };
            if (function.is_some() || !open.is_empty()) && open.len() < MAX_DEPTH {
                open.push(OpenFunction { depth, function, level });
            }
        }
        self.add_inlined(unit, &mut candidates)
    }

    fn add_function(
        &mut self,
        unit: Unit<'_, '_>,
        extent: Option<Extent>,
        entry: EntryId,
        wanted: &[usize],
        missing: &mut usize,
    ) -> Result<Option<usize>> {
        let Some(extent) = extent else { return Ok(None) };
        let (call, hits_before) = (self.all.len(), self.hits.len());
        let walked = extent.for_each(unit, self.addresses, |index| {
            if self.functions[index].is_none() && wanted.binary_search(&index).is_ok() {
                self.add_hit(index, 0, call)?;
                self.functions[index] = Some(call);
                *missing -= 1;
            }
            Ok(())
        });
        if self.hits.len() == hits_before {
            return walked.map(|()| None);
        }
        self.all.push(DwarfCall { entry: Some(entry), name: None, unit: 0, file: None, line: 0 });
        walked.and_then(|()| self.reservation.grow_for::<DwarfCall>(1)).map(|()| Some(call))
    }

    fn add_inlined(&mut self, unit: Unit<'_, '_>, candidates: &mut Vec<PendingCall>) -> Result<()> {
        candidates.sort_unstable_by_key(|candidate| candidate.extent);
        for PendingCall { call, extent, function, level } in candidates.drain(..) {
            let (id, hits_before) = (self.all.len(), self.hits.len());
            let walked = extent.for_each(unit, self.addresses, |index| {
                if self.functions[index] == Some(function) { self.add_hit(index, level, id) } else { Ok(()) }
            });
            if self.hits.len() > hits_before {
                self.all.push(call);
                self.reservation.grow_for::<DwarfCall>(1)?;
            }
            walked?;
        }
        Ok(())
    }

    fn add_hit(&mut self, index: usize, level: u32, call: usize) -> Result<()> {
        self.reservation.grow_for::<(u32, u32, u32)>(1)?;
        self.hits.push((index as u32, level, call as u32));
        Ok(())
    }

    /// Must come between the last `find` and the first `at`.
    pub(super) fn sort(&mut self) {
        self.hits.sort_unstable();
        self.hits.dedup_by_key(|&mut (index, level, _)| (index, level));
    }

    /// The function at an address, and then each call that was inlined into the one before.
    pub(super) fn at(&self, index: usize) -> impl DoubleEndedIterator<Item = &DwarfCall> {
        let hits = &self.hits[self.hits.partition_point(|hit| (hit.0 as usize) < index)..];
        let count =
            hits.iter().zip(0..).take_while(|(hit, level)| (hit.0 as usize, hit.1) == (index, *level));
        hits[..count.count()].iter().map(|hit| &self.all[hit.2 as usize])
    }

    /// Names the calls from `first` on, whose entries are in `units`, and reads all of `strings`.
    pub(super) fn name_from<'d>(
        &mut self,
        first: usize,
        units: Units<'d>,
        strings: &mut DwarfStrings<'d>,
        free_decoders: impl Fn(),
    ) -> Result<()> {
        let calls = &mut self.all[first..];
        let entries =
            NameEntries::read(units, calls.iter().filter_map(|call| call.entry), self.naming, strings);
        free_decoders();
        strings.read_all();
        free_decoders();
        let mut namer = Namer::new(&entries, strings, &mut self.reservation);
        for call in calls {
            if let Some(entry) = call.entry.take() {
                call.name = namer.name(entry);
            }
        }
        self.budget.check()
    }
}

impl Extent {
    fn for_each(
        self,
        unit: Unit<'_, '_>,
        addresses: Addresses<'_>,
        mut visit: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let mut visit_all = |mut indexes: Range<usize>| indexes.try_for_each(&mut visit);
        let mut ranges = match self {
            Self::Range(begin, end) => return visit_all(addresses.within(begin, end)),
            Self::List(offset) => unit.ranges(RangeListsOffset(offset))?,
        };
        while let Some(range) = ranges.next()? {
            visit_all(addresses.within(range.begin, range.end))?;
        }
        Ok(())
    }
}

/// Reads the attributes of a function or an inlined call.
fn read<'a>(
    unit: Unit<'_, 'a>,
    entries: &mut gimli::EntriesRaw<'_, Reader<'a>>,
    abbreviation: &gimli::Abbreviation,
    line_unit: usize,
) -> Result<(Option<Extent>, DwarfCall)> {
    let mut call = DwarfCall { entry: None, name: None, unit: line_unit, file: None, line: 0 };
    let specs = abbreviation.attributes();
    // Most functions' entries only declare one.
    if !specs.iter().any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges)) {
        return entries.skip_attributes(specs).map(|()| (None, call));
    }
    let (mut begin, mut end, mut size, mut list) = (None, None, None, None);
    for &spec in specs {
        let attribute = entries.read_attribute(spec)?;
        match spec.name() {
            gimli::DW_AT_low_pc => begin = unit.attr_address(attribute.value())?,
            gimli::DW_AT_high_pc => match attribute.value() {
                AttributeValue::Udata(bytes) => size = Some(bytes),
                address => end = unit.attr_address(address)?,
            },
            gimli::DW_AT_ranges => list = unit.attr_ranges_offset(attribute.value())?,
            gimli::DW_AT_abstract_origin => call.entry = EntryId::of(unit, false, attribute.value()),
            gimli::DW_AT_call_file => call.file = attribute.udata_value(),
            gimli::DW_AT_call_line => call.line = attribute.udata_value().unwrap_or(0) as u32,
            _ => {}
        }
    }
    let range = || Some(Extent::Range(begin?, end.or_else(|| begin?.checked_add(size?))?));
    Ok((list.map(|offset| Extent::List(offset.0)).or_else(range), call))
}
