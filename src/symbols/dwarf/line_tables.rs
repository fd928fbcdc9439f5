//! Runs line programs, and keeps only the rows and the files that the addresses need.

use std::rc::Rc;

use gimli::{AttributeValue, DebugLineOffset, Reader as _, Result, Section as _};
use hashbrown::HashMap;

use super::addresses::Addresses;
use super::compile_units::Root;
use super::inlined_calls::InlinedCalls;
use super::sections::{Dwarf, Unit};
use super::strings::{DwarfStrings, StringBase, StringId};
use crate::symbols::file::Reader;
use crate::symbols::lookup_budget::{LimitHit, LookupBudget, Reservation};
use crate::symbols::paths;

/// A unit's offset, and an index into its line program's files.
type FileId = (usize, u64);
type Rows<'a> = gimli::LineRows<Reader<'a>, gimli::IncompleteLineProgram<Reader<'a>>, usize>;

/// What is kept of a unit until its line program is run.
pub(super) struct LineProgram {
    offset: DebugLineOffset,
    unit: usize,
    address_size: u8,
    base: StringBase,
    directory: Option<StringId>,
    /// The sorted indexes of the unit's addresses.
    wanted: Vec<usize>,
    _reservation: Reservation,
}

pub(super) struct SourceLines {
    /// For each address.
    rows: Vec<Option<(FileId, u32)>>,
    files: HashMap<FileId, File>,
    reservation: Reservation,
}

struct File {
    /// Where it was compiled, its directory and its name. Each may be relative to the one before.
    parts: [Option<StringId>; 3],
    path: Option<Rc<str>>,
}

impl LineProgram {
    pub(super) fn new<'a>(
        (dwarf, unit): (&Dwarf<'a>, Unit<'_, '_>),
        root: &Root<'a>,
        wanted: Vec<usize>,
        strings: &mut DwarfStrings<'a>,
        budget: &LookupBudget,
    ) -> Option<Self> {
        let AttributeValue::DebugLineRef(offset) = root.attr_value(gimli::DW_AT_stmt_list)? else {
            return None;
        };
        let (base, mut reservation) = ((unit.header.format(), unit.str_offsets_base), budget.reserve());
        reservation.grow_for::<Self>(1).and_then(|()| reservation.grow_for::<usize>(wanted.len())).ok()?;
        Some(Self {
            offset,
            unit: unit.header.offset().0,
            address_size: unit.header.address_size(),
            base,
            directory: root
                .attr_value(gimli::DW_AT_comp_dir)
                .and_then(|value| strings.add(dwarf, base, value)),
            wanted,
            _reservation: reservation,
        })
    }

    fn open<'a>(&self, dwarf: &Dwarf<'a>, budget: &LookupBudget) -> Result<Rows<'a>> {
        // gimli holds the tables of directories and files whole, at several times their size.
        let mut start = dwarf.debug_line.reader().at(self.offset.0)?;
        let (length, format) = start.read_initial_length()?;
        if start.read_u16()? >= 5 {
            start.skip(2)?;
        }
        if (budget.total() / 16..=length).contains(&start.read_length(format)?) {
            return Err(budget.give_up(LimitHit::Memory));
        }
        Ok(dwarf.debug_line.program(self.offset, self.address_size, None, None)?.rows())
    }
}

impl SourceLines {
    pub(super) fn read<'a>(
        dwarf: &Dwarf<'a>,
        mut programs: Vec<LineProgram>,
        calls: &InlinedCalls<'_>,
        strings: &mut DwarfStrings<'a>,
        budget: &LookupBudget,
    ) -> Result<Self> {
        let (count, mut reservation) = (calls.addresses.all.len(), budget.reserve());
        reservation.grow(count * size_of::<Option<(FileId, u32)>>())?;
        let mut lines = Self { rows: vec![None; count], files: HashMap::new(), reservation };
        programs.sort_by_key(|program| program.offset.0);
        for program in programs {
            let Ok(mut rows) = program.open(dwarf, budget) else { continue };
            // The rows before an error are sound.
            let _ = lines.run(&mut rows, &program, calls.addresses);
            for &index in &program.wanted {
                let call_files = calls.at(index).filter_map(|call| Some((call.unit, call.file?)));
                for id in call_files.chain(lines.at(index).0).filter(|id| id.0 == program.unit) {
                    lines.add_file(id, dwarf, &program, rows.header(), strings)?;
                }
            }
        }
        Ok(lines)
    }

    fn run(&mut self, rows: &mut Rows<'_>, program: &LineProgram, addresses: Addresses<'_>) -> Result<()> {
        let wanted = &program.wanted[..];
        let mut missing = wanted.iter().filter(|&&index| self.rows[index].is_none()).count();
        // Within a sequence: the addresses that lie ahead, and the place that holds until the next row.
        let (mut ahead, mut place) = (wanted, None);
        while missing > 0
            && let Some((_, row)) = rows.next_row()?
        {
            if place.is_none() {
                let passed = wanted.partition_point(|&index| addresses.all[index].0 < row.address());
                ahead = if row.address() < addresses.floor { &[] } else { &wanted[passed..] };
            }
            while let [index, rest @ ..] = ahead
                && addresses.all[*index].0 < row.address()
            {
                if self.rows[*index].is_none() {
                    self.rows[*index] = place;
                    missing -= 1;
                }
                ahead = rest;
            }
            let line = row.line().map_or(0, |line| line.get() as u32);
            place = (!row.end_sequence()).then_some(((program.unit, row.file_index()), line));
        }
        Ok(())
    }

    fn add_file<'a>(
        &mut self,
        id: FileId,
        dwarf: &Dwarf<'a>,
        program: &LineProgram,
        header: &gimli::LineProgramHeader<Reader<'a>>,
        strings: &mut DwarfStrings<'a>,
    ) -> Result<()> {
        let Some(file) = header.file(id.1).filter(|_| !self.files.contains_key(&id)) else { return Ok(()) };
        self.reservation.grow_for::<(FileId, File)>(1)?;
        // Directory 0 is where the unit was compiled.
        let directory =
            file.directory(header).filter(|_| file.directory_index() != 0 || program.directory.is_none());
        let mut add = |value| strings.add(dwarf, program.base, value);
        let parts = [program.directory, directory.and_then(&mut add), add(file.path_name())];
        self.files.insert(id, File { parts, path: None });
        Ok(())
    }

    pub(super) fn at(&self, index: usize) -> (Option<FileId>, u32) {
        self.rows[index].map_or((None, 0), |(file, line)| (Some(file), line))
    }

    pub(super) fn path(&mut self, id: Option<FileId>, strings: &DwarfStrings<'_>) -> Result<Option<Rc<str>>> {
        let Some(file) = id.and_then(|id| self.files.get_mut(&id)) else { return Ok(None) };
        if file.path.is_none() && strings.get(file.parts[2]).is_some() {
            let path = paths::join(file.parts.iter().filter_map(|&part| strings.get(part)));
            self.reservation.grow(path.len())?;
            file.path = Some(path.into());
        }
        Ok(file.path.clone())
    }
}
