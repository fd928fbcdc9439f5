//! Finds the lines and inlined calls at a batch of addresses, in memory that does not grow with the DWARF.
//!
//! No section, unit or line table is ever held whole, and no index of the file is built. Instead the
//! sorted addresses are carried through the file in a few passes, and only what concerns them is kept:
//!
//! 1. `compile_units`, `inlined_calls`: the units that cover the addresses, their functions and inlined calls.
//! 2. `line_tables`: those units' line programs.
//! 3. `entries`: the entries that name the functions, wherever they are, and for C++ their scopes.
//! 4. `strings`: the strings that all of these point to.
//!
//! Each pass goes through its sections forwards and leaves what lies elsewhere to a later one, because a
//! compressed section can only be read from its start. Whatever grows is charged to the [`LookupBudget`]
//! first; once that has run out, the whole batch fails, so lack of memory never gives a partial answer.
//! Damage costs only the unit or the name that it is in. Nothing recurses or follows references without a
//! bound.

mod addresses;
mod compile_units;
mod entries;
mod inlined_calls;
mod line_tables;
mod scopes;
mod sections;
mod split;
mod strings;

use std::path::Path;
use std::rc::Rc;

use gimli::Result;

use self::addresses::Addresses;
use self::compile_units::{Coverage, Units};
pub(super) use self::entries::Naming;
use self::inlined_calls::InlinedCalls;
use self::line_tables::{LineProgram, SourceLines};
pub(super) use self::scopes::Name;
use self::sections::Sections;
use self::split::SplitFiles;
use self::strings::DwarfStrings;
use super::file::ElfFile;
use super::lookup_budget::LookupBudget;
use crate::profile::LinkAddress;

/// A frame as DWARF has it.
#[derive(Default)]
pub(super) struct RawFrame {
    pub(super) function: Option<Name>,
    pub(super) file: Option<Rc<str>>,
    pub(super) line: u32,
}

/// Calls `found` with the index of each address and its frames, innermost first, if all could be read.
pub(super) fn frames_at(
    (file, path): (&ElfFile, &Path),
    supplement: Option<&ElfFile>,
    addresses: &[LinkAddress],
    naming: Naming,
    budget: &LookupBudget,
    mut found: impl FnMut(usize, Vec<RawFrame>) -> Result<()>,
) -> Result<()> {
    let addresses = Addresses::new(addresses, file);
    let sections = Sections::new(file, |id| Some(id.name()), budget);
    let supplement = supplement.map(|file| Sections::new(file, |id| Some(id.name()), budget));
    let mut dwarf = sections.dwarf();
    if let Some(supplement) = &supplement {
        dwarf.set_sup(supplement.dwarf());
    }
    let free_decoders = || supplement.iter().chain([&sections]).for_each(Sections::free_decoders);

    let mut units = Units::new(&dwarf, budget);
    let (mut calls, mut strings) = (InlinedCalls::new(addresses, naming, budget)?, DwarfStrings::new(budget));
    let coverage = Coverage::read(&dwarf, addresses, budget);
    free_decoders();
    let programs =
        find_calls(&mut units, coverage, &SplitFiles::new(path, budget), &mut calls, &mut strings)?;
    free_decoders();
    calls.sort();
    let mut lines = SourceLines::read(&dwarf, programs, &calls, &mut strings, budget)?;
    free_decoders();
    calls.name_from(0, units, &mut strings, free_decoders)?;
    budget.check()?;

    for index in 0..addresses.all.len() {
        let (mut file, mut line) = lines.at(index);
        let mut frames = Vec::new();
        for call in calls.at(index).rev() {
            frames.push(RawFrame { function: call.name.clone(), file: lines.path(file, &strings)?, line });
            (file, line) = (call.file.map(|file| (call.unit, file)), call.line);
        }
        // Assembly has lines and no functions.
        if frames.is_empty() && file.is_some() {
            frames.push(RawFrame { function: None, file: lines.path(file, &strings)?, line });
        }
        found(index, frames)?;
    }
    Ok(())
}

/// The first pass. Gives the line programs of the units that had any of the addresses.
fn find_calls<'a>(
    units: &mut Units<'a>,
    mut coverage: Coverage,
    split_files: &SplitFiles,
    calls: &mut InlinedCalls<'_>,
    strings: &mut DwarfStrings<'a>,
) -> Result<Vec<LineProgram>> {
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
        programs.extend(LineProgram::new((dwarf, unit_ref), &root, wanted, strings, &budget));
        budget.check()?;
    }
    Ok(programs)
}
