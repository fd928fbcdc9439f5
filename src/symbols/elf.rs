//! What an ELF file says about itself, and its symbol table. Reads only the parts it needs.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{Architecture, Endianness, Object, ObjectKind, ObjectSection, ReadCache, elf};

use crate::error::{Error, Result};

pub(crate) type Parsed<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command matches files to dumps"))]
pub(crate) struct Elf {
    pub(crate) path: PathBuf,
    /// Lower-case hex.
    pub(crate) build_id: Option<String>,
    /// Without one, only exported functions have names.
    pub(crate) has_symbol_table: bool,
    /// About how much memory reading its DWARF takes. `None` if it has no DWARF.
    pub(crate) dwarf_memory: Option<u64>,
    /// The name and CRC of its separate debug file.
    pub(super) debug_link: Option<(String, u32)>,
    /// The path and build ID of the DWARF that `dwz` moved out of it.
    pub(super) supplement_link: Option<(String, String)>,
    pub(super) code: Vec<Segment>,
    /// A separate debug file has none.
    pub(super) has_code: bool,
    /// As against a library.
    pub(super) is_program: bool,
    pub(super) is_relocatable: bool,
    pub(super) machine: Option<Machine>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Machine {
    X86_64,
    Aarch64,
}

/// An executable `PT_LOAD`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) file_offset: u64,
    pub(super) size: u64,
    pub(super) address: u64,
}

impl Elf {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        with_parsed(path, |file| {
            let endian = file.endian();
            let is_code = |header: &&elf::ProgramHeader64<Endianness>| {
                header.p_type(endian) == elf::PT_LOAD && header.p_flags(endian).contains(elf::PF_X)
            };
            let segment = |header: &elf::ProgramHeader64<Endianness>| Segment {
                file_offset: header.p_offset(endian),
                size: header.p_memsz(endian),
                address: header.p_vaddr(endian),
            };
            let debug_link = file.gnu_debuglink().ok().flatten();
            let supplement_link = file.gnu_debugaltlink().ok().flatten();
            let is_relocatable = file.kind() == ObjectKind::Dynamic;
            let has_interpreter =
                file.elf_program_headers().iter().any(|header| header.p_type(endian) == elf::PT_INTERP);
            // A static PIE has no interpreter, but like any program it has somewhere to start.
            let is_named_as_library =
                path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
            let starts =
                has_interpreter || file.section_by_name(".gnu.version_r").is_none() && file.entry() != 0;
            Self {
                supplement_link: supplement_link
                    .map(|(path, id)| (String::from_utf8_lossy(path).into_owned(), hex(id))),
                has_code: file.section_by_name(".text").is_none_or(|text| text.file_range().is_some()),
                is_program: !is_relocatable || starts && !is_named_as_library,
                is_relocatable,
                machine: match file.architecture() {
                    Architecture::X86_64 => Some(Machine::X86_64),
                    Architecture::Aarch64 => Some(Machine::Aarch64),
                    _ => None,
                },
                path: path.to_owned(),
                build_id: file.build_id().ok().flatten().map(hex),
                has_symbol_table: !file.elf_symbol_table().is_empty(),
                dwarf_memory: dwarf_memory(file),
                debug_link: debug_link.map(|(name, crc)| (String::from_utf8_lossy(name).into_owned(), crc)),
                code: file.elf_program_headers().iter().filter(is_code).map(segment).collect(),
            }
        })
    }

    /// The address that symbols and DWARF use for the code at `file_offset`.
    pub(super) fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let within =
                file_offset.checked_sub(segment.file_offset).filter(|&within| within < segment.size)?;
            segment.address.checked_add(within)
        })
    }

    /// The mangled name of the function whose range holds each of the sorted `addresses`.
    pub(super) fn function_names(&self, addresses: &[u64]) -> Result<Vec<Option<String>>> {
        with_parsed(&self.path, |file| {
            let endian = file.endian();
            let table =
                if self.has_symbol_table { file.elf_symbol_table() } else { file.elf_dynamic_symbol_table() };
            // Among aliases, the tightest range wins, and then a name that is exported.
            let rank = |symbol: &elf::Sym64<Endianness>| (symbol.st_size(endian), symbol.is_local());
            let mut best: Vec<Option<&elf::Sym64<Endianness>>> = vec![None; addresses.len()];
            for symbol in table.iter() {
                if !matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
                    || symbol.is_undefined(endian)
                {
                    continue;
                }
                let start = symbol.st_value(endian);
                let end = start.saturating_add(symbol.st_size(endian));
                let first = addresses.partition_point(|&address| address < start);
                let inside = addresses[first..].iter().take_while(|&&address| address < end).count();
                for slot in &mut best[first..first + inside] {
                    if slot.is_none_or(|held| rank(symbol) < rank(held)) {
                        *slot = Some(symbol);
                    }
                }
            }
            // `object` reads a name of up to 4 KiB alone; a longer one needs the whole string table.
            let long_name = |symbol: &elf::Sym64<Endianness>| {
                let section = file.elf_section_table().section(table.string_section()).ok()?;
                let strings = section.data(endian, file.data()).ok()?;
                strings.get(symbol.st_name(endian) as usize..)?.split(|&byte| byte == 0).next()
            };
            let name = |symbol| table.symbol_name(endian, symbol).ok().or_else(|| long_name(symbol));
            best.into_iter()
                .map(|symbol| Some(String::from_utf8_lossy(name(symbol?)?).into_owned()))
                .collect()
        })
    }
}

pub(super) fn with_parsed<T>(path: &Path, read: impl FnOnce(&Parsed<'_>) -> T) -> Result<T> {
    let unreadable = |cause| Error::io(format_args!("read {}", path.display()), &cause);
    let not_elf =
        || Error::invalid_data(format!("{} is not a 64-bit ELF program or library", path.display()));
    // A path from a dump may name a pipe or a device, which could block when opened.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(not_elf());
    }
    let cache = ReadCache::new(File::open(path).map_err(unreadable)?);
    Ok(read(&Parsed::parse(&cache).map_err(|_| not_elf())?))
}

/// Plain sections are mapped, and the kernel can drop their pages. What counts is the index that
/// addr2line builds, and any section that must be decompressed.
fn dwarf_memory(file: &Parsed<'_>) -> Option<u64> {
    const FLOOR: u64 = 8 << 20;
    let (mut indexed, mut decompressed, mut has_units) = (0_u64, 0_u64, false);
    for section in file.sections() {
        let name = section
            .name()
            .ok()
            .and_then(|name| name.strip_prefix(".debug_").or(name.strip_prefix(".zdebug_")));
        let (Some(name), Ok(range)) = (name, section.compressed_file_range()) else { continue };
        has_units |= name == "info" && range.uncompressed_size > 0;
        indexed = indexed.saturating_add(match name {
            "info" | "ranges" | "rnglists" => range.uncompressed_size,
            "line" => range.uncompressed_size.saturating_mul(4),
            _ => 0,
        });
        if range.format != object::CompressionFormat::None {
            decompressed = decompressed.saturating_add(range.uncompressed_size);
        }
    }
    has_units.then_some(FLOOR.saturating_add(indexed).saturating_add(decompressed))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
