//! Which build a file is, and which one a process has loaded. After a deploy they differ.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use heaplens_recorder::elf::{Code, Head, PAGE};

use super::elf::hex;

#[derive(Clone, Debug, Default)]
pub(crate) struct Build {
    pub(crate) id: Option<String>,
    /// As in [`Mapping::digest`](crate::profile::Mapping::digest).
    pub(crate) digest: u64,
}

impl Build {
    pub(crate) fn new(id: &[u8], digest: u64) -> Self {
        Self { id: (!id.is_empty()).then(|| hex(id)), digest }
    }

    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        // Opening a device or a pipe could block.
        let file = path.is_file().then(|| File::open(path).ok())??;
        Self::read(&file, 0, |code| code.file_offset)
    }

    /// `source` has the ELF header at `start`, and `locate` says where it has a segment.
    pub(crate) fn read(source: &File, start: u64, locate: impl FnOnce(Code) -> u64) -> Option<Self> {
        let page = read_page(source, start)?;
        let head = Head::parse(&page)?;
        let digest = head.digest(|code| read_page(source, locate(code)))?;
        Some(Self::new(head.build_id().unwrap_or_default(), digest))
    }
}

/// Past the end of a file it holds zeros, as a mapping does.
fn read_page(mut source: &File, start: u64) -> Option<Vec<u8>> {
    let mut page = Vec::with_capacity(PAGE);
    source.seek(SeekFrom::Start(start)).and_then(|_| source.take(PAGE as u64).read_to_end(&mut page)).ok()?;
    page.resize(PAGE, 0);
    Some(page)
}
