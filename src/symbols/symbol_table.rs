//! A file's symbol tables, which are streamed: a million symbols take no more memory than a hundred.

use std::io::Read;

use gimli::{Reader as _, Result};
use object::read::elf::{SectionHeader as _, Sym};
use object::{Endianness, elf};

use super::file::{ElfFile, Section};
use super::lookup_budget::{LimitHit, LookupBudget, Reservation};
use crate::profile::LinkAddress;

type RawSymbol = elf::Sym64<Endianness>;

pub(super) struct SymbolTable {
    entries: Section,
    pub(super) names: Section,
    endian: Endianness,
    /// For a table that had to be decompressed into memory.
    _reservation: Option<Reservation>,
}

#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub(super) address: LinkAddress,
    pub(super) size: u64,
    /// An offset into [`SymbolTable::names`].
    pub(super) name: u32,
    pub(super) is_local: bool,
}

#[derive(Clone, Copy)]
pub(super) enum SymbolKind {
    Function,
    Static,
    /// Its address is an offset into the module's block of thread-locals.
    ThreadLocal,
}

impl SymbolTable {
    /// `.gnu_debugdata` holds only the symbols that `.dynsym` lacks, so a stripped file may have two.
    ///
    /// Only decompression is charged to `budget`. Plain tables take a few pages, and are read however little
    /// memory is left.
    pub(super) fn all_of(file: &ElfFile, budget: &LookupBudget) -> Vec<Self> {
        if let Some(whole) = Self::new(file, elf::SHT_SYMTAB, None) {
            return vec![whole];
        }
        let compressed = decompress_debug_data(file, budget)
            .and_then(|(inner, reservation)| Self::new(&inner, elf::SHT_SYMTAB, Some(reservation)));
        Self::new(file, elf::SHT_DYNSYM, None).into_iter().chain(compressed).collect()
    }

    fn new(file: &ElfFile, kind: elf::SectionType, reservation: Option<Reservation>) -> Option<Self> {
        let (header, budget) = (file.find_kind(kind)?, LookupBudget::new(None));
        Some(Self {
            entries: file.section_at(Some(header), &budget),
            names: file.section_at(file.sections.get(header.sh_link(file.endian) as usize), &budget),
            endian: file.endian,
            _reservation: reservation,
        })
    }

    pub(super) fn for_each_function(&self, visit: impl FnMut(Symbol)) -> Result<()> {
        self.for_each(SymbolKind::Function, visit)
    }

    fn for_each(&self, kind: SymbolKind, mut visit: impl FnMut(Symbol)) -> Result<()> {
        const SIZE: usize = size_of::<RawSymbol>();
        let (mut reader, endian, mut buffer) = (self.entries.reader(), self.endian, vec![0; 512 * SIZE]);
        while reader.len() >= SIZE {
            buffer.truncate(reader.len() / SIZE * SIZE);
            reader.read_slice(&mut buffer)?;
            for entry in object::slice_from_all_bytes::<RawSymbol>(&buffer).unwrap_or_default() {
                let is_wanted = match kind {
                    SymbolKind::Function => matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC),
                    SymbolKind::Static => entry.st_type() == elf::STT_OBJECT,
                    SymbolKind::ThreadLocal => entry.st_type() == elf::STT_TLS,
                };
                if is_wanted && !entry.is_undefined(endian) {
                    visit(Symbol {
                        address: LinkAddress(entry.st_value(endian)),
                        size: entry.st_size(endian),
                        name: entry.st_name(endian),
                        is_local: entry.is_local(),
                    });
                }
            }
        }
        Ok(())
    }

    pub(super) fn name(&self, offset: u32) -> Result<String> {
        self.names.reader().at(offset as usize)?.text()
    }
}

/// For each of the sorted `addresses`, the symbol whose range holds it, with its table's index.
pub(super) fn symbols_at(
    tables: &[SymbolTable],
    kind: SymbolKind,
    addresses: &[LinkAddress],
) -> Vec<Option<(usize, Symbol)>> {
    // Among aliases, the tightest range wins, and then a name that is exported.
    let rank = |symbol: Symbol| (symbol.size, symbol.is_local);
    let mut best: Vec<Option<(usize, Symbol)>> = vec![None; addresses.len()];
    for (index, table) in tables.iter().enumerate() {
        // A table that is cut short still has the symbols before the cut.
        let _ = table.for_each(kind, |symbol| {
            let end = symbol.address.saturating_add(symbol.size);
            let first = addresses.partition_point(|&address| address < symbol.address);
            let inside = addresses[first..].iter().take_while(|&&address| address < end).count();
            for slot in &mut best[first..first + inside] {
                if slot.is_none_or(|(_, best_so_far)| rank(symbol) < rank(best_so_far)) {
                    *slot = Some((index, symbol));
                }
            }
        });
    }
    best
}

/// Fedora's and RHEL's programs carry their symbols as a small ELF file, packed with xz.
fn decompress_debug_data(file: &ElfFile, budget: &LookupBudget) -> Option<(ElfFile, Reservation)> {
    const STEP: usize = 64 << 10;
    let compressed = file.section_at(Some(file.find(".gnu_debugdata")?), budget);
    let mut decoder = lzma_rust2::XzReader::new(compressed.reader(), false);
    let (mut bytes, mut reservation, mut window) = (Vec::new(), budget.reserve(), budget.reserve());
    loop {
        // The decoder's window grows with its output, and either may be half empty.
        reservation.grow(STEP).and_then(|()| window.grow(2 * STEP)).ok()?;
        if bytes.try_reserve(STEP).is_err() {
            budget.give_up(LimitHit::Memory);
            return None;
        }
        if (&mut decoder).take(STEP as u64).read_to_end(&mut bytes).ok()? < STEP {
            bytes.shrink_to_fit();
            return Some((ElfFile::in_memory(bytes)?, reservation));
        }
    }
}
