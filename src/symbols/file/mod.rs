//! An open ELF file, read piece by piece.
//!
//! Nothing is mapped. Mapped pages would count in the host's RSS, and touching one after a deploy has
//! truncated the file would kill the host with SIGBUS. Here that is a read that fails.

mod bytes;
mod decompress;
mod reader;
mod section;
mod storage;

use std::fs::{File, Metadata};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use object::read::elf::{FileHeader, SectionHeader as _};
use object::{Endianness, elf};

use self::bytes::Bytes;
pub(super) use self::reader::Reader;
pub(super) use self::section::Section;
use self::storage::{Compression, Storage};
use super::lookup_budget::LookupBudget;
use crate::error::{Error, Result};

pub(super) type Header = elf::FileHeader64<Endianness>;
pub(super) type SectionHeader = elf::SectionHeader64<Endianness>;

pub(super) struct ElfFile {
    bytes: Rc<Bytes>,
    pub(super) header: Header,
    pub(super) endian: Endianness,
    pub(super) sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
}

/// Changes when a file is replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileVersion {
    size: u64,
    modified: Option<SystemTime>,
    inode: u64,
}

impl ElfFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::parse(Bytes::File(open_regular(path)?)).ok_or_else(|| not_elf(path))
    }

    pub(super) fn in_memory(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(Bytes::Memory(bytes))
    }

    fn parse(bytes: Bytes) -> Option<Self> {
        let start = bytes.read(0, size_of::<Header>() as u64)?;
        let header = *Header::parse(&start[..]).ok()?;
        let endian = header.endian().ok()?;
        let (offset, mut count) = (header.e_shoff(endian), u64::from(header.e_shnum(endian)));
        // Numbers that are too large for the file's header stand in the first section's.
        let first = bytes.table::<SectionHeader>(offset, 1).and_then(|mut first| first.pop());
        if count == 0 && offset != 0 {
            count = first?.sh_size(endian);
        }
        let sections: Vec<SectionHeader> = bytes.table(offset, count)?;
        let names = header.e_shstrndx(endian).index().map(u32::from).or(first.map(|it| it.sh_link(endian)));
        let names = names.and_then(|index| sections.get(index as usize)?.file_range(endian));
        let section_names = names.and_then(|(offset, size)| bytes.read(offset, size)).unwrap_or_default();
        Some(Self { bytes: Rc::new(bytes), header, endian, sections, section_names })
    }

    pub(super) fn version(&self) -> Option<FileVersion> {
        let Bytes::File(file) = &*self.bytes else { return None };
        let metadata = file.metadata().ok()?;
        Some(FileVersion {
            size: metadata.len(),
            modified: metadata.modified().ok(),
            inode: inode(&metadata),
        })
    }

    pub(super) fn segments(&self) -> Option<Vec<elf::ProgramHeader64<Endianness>>> {
        self.bytes.table(self.header.e_phoff(self.endian), self.header.e_phnum(self.endian).into())
    }

    pub(super) fn find(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| {
            let names = self.section_names.get(section.sh_name(self.endian) as usize..).unwrap_or_default();
            names.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    pub(super) fn find_kind(&self, kind: elf::SectionType) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| section.sh_type(self.endian) == kind)
    }

    /// For the few bytes of a note or a link.
    pub(super) fn read_small(&self, (offset, size): (u64, u64)) -> Option<Vec<u8>> {
        self.bytes.read(offset, size)
    }

    /// Empty if there is no such section.
    pub(super) fn section(&self, name: &str, budget: &LookupBudget) -> Section {
        let old_style = || self.find(&format!(".z{}", name.strip_prefix('.')?));
        match self.find(name) {
            Some(header) => self.section_at(Some(header), budget),
            None => self.open_section(old_style(), true, budget),
        }
    }

    pub(super) fn section_at(&self, header: Option<&SectionHeader>, budget: &LookupBudget) -> Section {
        self.open_section(header, false, budget)
    }

    fn open_section(
        &self,
        header: Option<&SectionHeader>,
        is_old_style: bool,
        budget: &LookupBudget,
    ) -> Section {
        let storage = header.and_then(|header| self.storage(header, is_old_style)).unwrap_or_default();
        Section::new(self.bytes.clone(), storage, self.endian, budget)
    }

    fn storage(&self, header: &SectionHeader, is_old_style: bool) -> Option<Storage> {
        let (offset, size) = header.file_range(self.endian)?;
        let (compression, header_size, size) = if is_old_style {
            let start = self.bytes.read(offset, 12)?;
            (Some(Compression::Zlib), 12, u64::from_be_bytes(start.strip_prefix(b"ZLIB")?.try_into().ok()?))
        } else if header.sh_flags(self.endian).contains(elf::SHF_COMPRESSED) {
            let start = self.bytes.table::<elf::CompressionHeader64<Endianness>>(offset, 1)?.pop()?;
            let compression = match start.ch_type.get(self.endian) {
                elf::ELFCOMPRESS_ZLIB => Compression::Zlib,
                elf::ELFCOMPRESS_ZSTD => Compression::Zstd,
                _ => return None,
            };
            (Some(compression), size_of_val(&start) as u64, start.ch_size.get(self.endian))
        } else {
            (None, 0, size)
        };
        // No sum of an offset and a size can then overflow.
        let is_sane = offset < 1 << 48 && size < 1 << 48;
        is_sane.then_some(Storage { offset: offset + header_size, size: size.try_into().ok()?, compression })
    }
}

pub(crate) fn open_regular(path: &Path) -> Result<File> {
    let unreadable = |cause| Error::io(format_args!("read {}", path.display()), &cause);
    // A path from a dump may name a pipe or a device, which could block when opened.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(not_elf(path));
    }
    File::open(path).map_err(unreadable)
}

pub(crate) fn not_elf(path: &Path) -> Error {
    Error::invalid_data(format!("{} is not a 64-bit ELF program or library", path.display()))
}

#[cfg(unix)]
fn inode(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

#[cfg(not(unix))]
fn inode(_: &Metadata) -> u64 {
    0
}
