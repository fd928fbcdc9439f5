//! Tells one build of a program or library from another, by the same rule in memory and on disk.

use object::Endianness;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::hash::hash;

/// The smallest page size of any platform.
pub const PAGE: usize = 4096;
/// The allocator marks an address in a library that may be unloaded with that library's number, above
/// this many bits.
pub const ADDRESS_BITS: u32 = 48;
/// The mark when the table of libraries is full.
pub const UNKNOWN_LIBRARY: u64 = 0x7fff;

/// The first page of an ELF file, which is loaded unchanged.
pub struct Head<'a> {
    bytes: &'a [u8],
    endian: Endianness,
    segments: &'a [ProgramHeader64<Endianness>],
}

/// The whole pages of an executable segment.
#[derive(Clone, Copy)]
pub struct Code {
    /// From the first page, when loaded.
    pub distance: u64,
    /// In bytes.
    pub size: u64,
    /// Where the first page lies in the file.
    pub file_offset: u64,
}

impl<'a> Head<'a> {
    /// `None` unless `bytes` start with a 64-bit ELF header and its program headers.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        Some(Self { bytes, endian, segments: header.program_headers(endian, bytes).ok()? })
    }

    /// Linkers put it in the first page, though patchelf may move it out.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        let lists = self.segments.iter().filter_map(|segment| segment.notes(self.endian, self.bytes).ok()?);
        let mut notes = lists.flat_map(|mut list| std::iter::from_fn(move || list.next().ok()?));
        let found = notes.find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(self.endian) == elf::NT_GNU_BUILD_ID
        });
        found.map(|note| note.desc())
    }

    /// The executable segments.
    pub fn code(&self) -> impl Iterator<Item = Code> {
        let (endian, page) = (self.endian, PAGE as u64);
        let loaded = self.segments.iter().filter(move |segment| segment.p_type(endian) == elf::PT_LOAD);
        let first = loaded.clone().next().map_or(0, |segment| segment.p_vaddr(endian) / page * page);
        loaded.filter(move |segment| segment.p_flags(endian).contains(elf::PF_X)).map(move |segment| {
            let lead = segment.p_vaddr(endian) % page;
            Code {
                distance: (segment.p_vaddr(endian) - lead).wrapping_sub(first),
                size: lead.saturating_add(segment.p_memsz(endian)).div_ceil(page).saturating_mul(page),
                file_offset: segment.p_offset(endian).saturating_sub(lead),
            }
        })
    }

    /// Never zero. It is of the build ID, or else of this page and the first page of code. Between them
    /// those hold the file's size and layout, and all of a small library's code.
    pub fn digest<T: AsRef<[u8]>>(&self, first_page_of: impl FnOnce(Code) -> Option<T>) -> Option<u64> {
        let digest = match self.build_id() {
            Some(id) => hash(0, id),
            None => hash(hash(0, self.bytes), first_page_of(self.code().next()?)?.as_ref()),
        };
        Some(digest | 1)
    }
}
