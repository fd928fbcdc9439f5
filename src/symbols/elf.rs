//! What an ELF file says about itself. Reads only its headers.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, elf};

use super::file::{self, ElfFile, FileVersion, Header};
use super::lookup_budget::LookupBudget;
use crate::error::{Error, Result};
use crate::profile::{FileOffset, LinkAddress};

type Segments = [elf::ProgramHeader64<Endianness>];

#[derive(Clone, Debug)]
pub(crate) struct Elf {
    pub(crate) path: PathBuf,
    /// Lower-case hex.
    pub(crate) build_id: Option<String>,
    /// Without one, plain or in `.gnu_debugdata`, only exported functions have names.
    pub(crate) has_symbol_table: bool,
    /// The decompressed size of its `.debug_info`. `None` if it has no DWARF.
    pub(crate) dwarf_size: Option<u64>,
    /// The name and CRC of its separate debug file.
    pub(super) debug_link: Option<(String, u32)>,
    /// The path and build ID of the DWARF that `dwz` moved out of it.
    pub(crate) supplement_link: Option<(String, String)>,
    pub(crate) code: Vec<Segment>,
    /// The address that its headers were linked for.
    pub(super) first_page: LinkAddress,
    /// False for a separate debug file.
    pub(crate) has_code: bool,
    /// False for a library.
    pub(crate) is_program: bool,
    pub(crate) is_relocatable: bool,
    pub(crate) machine: Option<Machine>,
    pub(super) version: Option<FileVersion>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Machine {
    X86_64,
    Aarch64,
}

/// An executable `PT_LOAD`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) file_offset: FileOffset,
    pub(super) size: u64,
    pub(super) address: LinkAddress,
}

impl Elf {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = ElfFile::open(path)?;
        let (endian, segments) = (file.endian, file.segments().ok_or_else(|| file::not_elf(path))?);
        let is_code = |header: &&elf::ProgramHeader64<Endianness>| {
            header.p_type(endian) == elf::PT_LOAD && header.p_flags(endian).contains(elf::PF_X)
        };
        let segment = |header: &elf::ProgramHeader64<Endianness>| Segment {
            file_offset: FileOffset(header.p_offset(endian)),
            size: header.p_memsz(endian),
            address: LinkAddress(header.p_vaddr(endian)),
        };
        let is_relocatable = file.header.e_type(endian) == elf::ET_DYN;
        let has_interpreter = segments.iter().any(|header| header.p_type(endian) == elf::PT_INTERP);
        // A static PIE has no interpreter, but like any program it has somewhere to start.
        let is_named_as_library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
        let starts =
            has_interpreter || file.find(".gnu.version_r").is_none() && file.header.e_entry(endian) != 0;
        let has_bytes = |section: &file::SectionHeader| section.file_range(endian).is_some_and(|at| at.1 > 0);
        let dwarf_size = file.section(".debug_info", &LookupBudget::new(None)).size() as u64;
        Ok(Self {
            path: path.to_owned(),
            build_id: build_id(&file, &segments),
            has_symbol_table: [file.find_kind(elf::SHT_SYMTAB), file.find(".gnu_debugdata")]
                .into_iter()
                .flatten()
                .any(has_bytes),
            dwarf_size: Some(dwarf_size).filter(|&size| size > 0),
            debug_link: link(&file, ".gnu_debuglink")
                .and_then(|(name, rest)| Some((name, endian.read_u32(*rest.last_chunk()?)))),
            supplement_link: link(&file, ".gnu_debugaltlink").map(|(path, id)| (path, hex(&id))),
            code: segments.iter().filter(is_code).map(segment).collect(),
            has_code: file.find(".text").is_none_or(|text| text.file_range(endian).is_some()),
            is_program: !is_relocatable || starts && !is_named_as_library,
            is_relocatable,
            first_page: (segments.iter().find(|header| header.p_type(endian) == elf::PT_LOAD))
                .map_or(LinkAddress(0), |header| LinkAddress(header.p_vaddr(endian) & !0xfff)),
            machine: match file.header.e_machine(endian) {
                elf::EM_X86_64 => Some(Machine::X86_64),
                elf::EM_AARCH64 => Some(Machine::Aarch64),
                _ => None,
            },
            version: file.version(),
        })
    }

    /// The address that symbols and DWARF use for the code at `file_offset`.
    pub(crate) fn address_of(&self, file_offset: FileOffset) -> Option<LinkAddress> {
        self.code.iter().find_map(|segment| {
            let within =
                file_offset.bytes_after(segment.file_offset).filter(|&within| within < segment.size)?;
            segment.address.checked_add(within)
        })
    }

    /// The inverse of [`Elf::address_of`].
    pub(crate) fn offset_of(&self, address: LinkAddress) -> Option<FileOffset> {
        self.code.iter().find_map(|segment| {
            let within = address.bytes_after(segment.address).filter(|&within| within < segment.size)?;
            segment.file_offset.checked_add(within)
        })
    }

    /// Opens the file again. Fails if a deploy has changed it since it was first opened, because the symbols
    /// would be another build's.
    pub(super) fn read<T>(&self, read: impl FnOnce(&ElfFile) -> T) -> Result<T> {
        let file = ElfFile::open(&self.path)?;
        let found = read(&file);
        if file.version() != self.version {
            return Err(Error::unavailable(format!("{} changed while it was read", self.path.display())));
        }
        Ok(found)
    }
}

fn build_id(file: &ElfFile, segments: &Segments) -> Option<String> {
    let endian = file.endian;
    let in_sections = (file.sections.iter().filter(|section| section.sh_type(endian) == elf::SHT_NOTE))
        .filter_map(|section| Some((section.file_range(endian)?, section.sh_addralign(endian))));
    let in_segments = (segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_NOTE))
        .map(|segment| (segment.file_range(endian), segment.p_align(endian)));
    // A debug file's segments no longer say where anything is.
    in_sections.chain(in_segments.filter(|_| file.sections.is_empty())).find_map(|(range, alignment)| {
        let bytes = file.read_small(range)?;
        NoteIterator::<Header>::new(endian, alignment, &bytes)
            .ok()?
            .map_while(|note| note.ok())
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID)
            .map(|note| hex(note.desc()))
    })
}

/// A section that holds a path, and then what identifies the file there.
fn link(file: &ElfFile, section: &str) -> Option<(String, Vec<u8>)> {
    let bytes = file.read_small(file.find(section)?.file_range(file.endian)?)?;
    let end = memchr::memchr(0, &bytes)?;
    Some((String::from_utf8_lossy(&bytes[..end]).into_owned(), bytes[end + 1..].to_vec()))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
