//! Finds the lines and inlined calls at a batch of addresses, in memory that does not grow with the DWARF.
//!
//! No section, unit or line table is ever held whole, and no index of the file is built. Instead the
//! sorted addresses are carried through the file in a few sweeps, and only what concerns them is kept:
//!
//! 1. `units` and `calls`: the units that cover the addresses, and in them the functions and inlined calls.
//! 2. `lines`: those units' line programs.
//! 3. `entries`: the entries that name the functions, wherever they are, and for C++ their scopes.
//! 4. `texts`: the strings that all of these point to.
//!
//! Each sweep goes through its sections forwards and leaves what lies elsewhere to a later one, because a
//! compressed section can only be read from its start. Whatever grows is charged to the [`Budget`] first;
//! once that has run out, the whole batch fails, so no answer is ever partial for want of memory. Damage
//! costs only the unit or the name that it is in. Nothing recurses or follows references without a bound.

mod calls;
mod entries;
mod lines;
mod scopes;
mod split;
mod texts;
mod units;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use gimli::{Result, SectionId};
use object::elf;
use object::read::elf::SectionHeader;

use self::calls::Calls;
use self::lines::{Lines, Program};
pub(super) use self::scopes::Name;
use self::split::SplitFiles;
use self::texts::Texts;
use self::units::{Coverage, Units};
use super::budget::Budget;
use super::file::{ElfFile, Reader, Section};
use crate::profile::LinkAddress;

type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type Unit<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// A frame as DWARF has it.
#[derive(Default)]
pub(super) struct RawFrame {
    pub(super) function: Option<Name>,
    pub(super) file: Option<Rc<str>>,
    pub(super) line: u32,
}

/// The sorted addresses that are asked for.
#[derive(Clone, Copy)]
struct Addresses<'a> {
    all: &'a [LinkAddress],
    /// Where the file's code begins. A function that the linker dropped is left at or near address zero,
    /// from where a large one reaches over real code.
    floor: u64,
}

/// The sections of one file that names and lines are in.
struct Sections(Vec<(SectionId, Section)>, Section);

/// Calls `found` with the index of each address and its frames, innermost first, if all could be read.
pub(super) fn frames_at(
    (file, path): (&ElfFile, &Path),
    supplement: Option<&ElfFile>,
    addresses: &[LinkAddress],
    budget: &Budget,
    mut found: impl FnMut(usize, Vec<RawFrame>) -> Result<()>,
) -> Result<()> {
    let addresses = Addresses { all: addresses, floor: start_of_code(file) };
    let sections = Sections::new(file, |id| Some(id.name()), budget);
    let supplement = supplement.map(|file| Sections::new(file, |id| Some(id.name()), budget));
    let mut dwarf = sections.dwarf();
    if let Some(supplement) = &supplement {
        dwarf.set_sup(supplement.dwarf());
    }
    let pause = || supplement.iter().chain([&sections]).for_each(Sections::pause);

    let mut units = Units::new(&dwarf, budget);
    let (mut calls, mut texts) = (Calls::new(addresses, budget)?, Texts::new(budget));
    let coverage = Coverage::read(&dwarf, addresses, budget);
    pause();
    let programs = find_calls(&mut units, coverage, &SplitFiles::new(path, budget), &mut calls, &mut texts)?;
    pause();
    calls.sort();
    let mut lines = Lines::read(&dwarf, programs, &calls, &mut texts, budget)?;
    pause();
    calls.name_from(0, units, &mut texts, pause)?;
    budget.check()?;

    for index in 0..addresses.all.len() {
        let (mut file, mut line) = lines.at(index);
        let mut frames = Vec::new();
        for call in calls.at(index).rev() {
            frames.push(RawFrame { function: call.name.clone(), file: lines.path(file, &texts)?, line });
            (file, line) = (call.file.map(|file| (call.unit, file)), call.line);
        }
        // Assembly has lines and no functions.
        if frames.is_empty() && file.is_some() {
            frames.push(RawFrame { function: None, file: lines.path(file, &texts)?, line });
        }
        found(index, frames)?;
    }
    Ok(())
}

/// The first sweep. Gives the line programs of the units that had any of the addresses.
fn find_calls<'a>(
    units: &mut Units<'a>,
    mut coverage: Coverage,
    split_files: &SplitFiles,
    calls: &mut Calls<'_>,
    texts: &mut Texts<'a>,
) -> Result<Vec<Program>> {
    let (dwarf, budget) = (units.dwarf, units.budget.clone());
    let (mut programs, mut next) = (Vec::new(), 0);
    while !coverage.is_complete_before(next) {
        let Ok(header) = units.header_at(next) else { break };
        let offset = next;
        next += header.length_including_self();
        if !coverage.may_have_any(offset) {
            continue;
        }
        let Ok((unit, root)) = units.open(header) else { continue };
        let unit_ref = unit.unit_ref(dwarf);
        let mut wanted = coverage.take(offset, unit_ref, &root, calls.addresses);
        wanted.retain(|&index| !calls.has_function(index));
        if wanted.is_empty() {
            continue;
        }
        // What was found before an error is sound.
        if !split_files.find_calls(unit_ref, &root, &wanted, calls) {
            let _ = calls.find(unit_ref, offset, &wanted);
            // Without its split part, a line may be that of an inlined function, and would go to its caller.
            wanted.retain(|&index| unit.dwo_id.is_none() || calls.has_function(index));
        }
        programs.extend(Program::new((dwarf, unit_ref), &root, wanted, texts, &budget));
        budget.check()?;
    }
    Ok(programs)
}

impl Addresses<'_> {
    /// The indexes of those from `begin` up to `end`.
    fn within(self, begin: u64, end: u64) -> Range<usize> {
        let first = self.all.partition_point(|address| address.0 < begin);
        if begin < self.floor || self.all.get(first).is_none_or(|address| address.0 >= end) {
            return 0..0;
        }
        first..self.all.partition_point(|address| address.0 < end)
    }
}

impl Sections {
    fn new(file: &ElfFile, name_of: fn(SectionId) -> Option<&'static str>, budget: &Budget) -> Self {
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
        Self(ids.into_iter().filter_map(open).collect(), file.section_at(None, budget))
    }

    fn reader(&self, wanted: SectionId) -> Reader<'_> {
        self.0.iter().find(|(id, _)| *id == wanted).map_or(&self.1, |(_, section)| section).reader()
    }

    fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.reader(id)));
        dwarf
    }

    fn pause(&self) {
        self.0.iter().for_each(|(_, section)| section.pause());
    }
}

fn start_of_code(file: &ElfFile) -> u64 {
    let code =
        file.sections.iter().filter(|section| section.sh_flags(file.endian).contains(elf::SHF_EXECINSTR));
    code.map(|section| section.sh_addr(file.endian)).min().unwrap_or(1)
}
