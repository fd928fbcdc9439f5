//! Reads at any offset of an ELF file, which may be on disk or in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use object::Pod;

/// For a table of headers, or a section that is read whole. Real ones take a few kilobytes.
const MAX_TABLE_BYTES: u64 = 4 << 20;

pub(super) enum Bytes {
    File(File),
    Memory(Vec<u8>),
}

/// Each has a position of its own, so that several can read one file in turn.
pub(super) struct Cursor<B> {
    pub(super) bytes: B,
    pub(super) offset: u64,
}

impl Bytes {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => {
                let mut file = file;
                file.seek(SeekFrom::Start(offset))?;
                file.read(buffer)
            }
            Self::Memory(bytes) => bytes.get(offset as usize..).unwrap_or_default().read(buffer),
        }
    }

    pub(super) fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut buffer = (size <= MAX_TABLE_BYTES).then(|| vec![0; size as usize])?;
        Cursor { bytes: self, offset }.read_exact(&mut buffer).ok()?;
        Some(buffer)
    }

    pub(super) fn table<T: Pod>(&self, offset: u64, count: u64) -> Option<Vec<T>> {
        let bytes = self.read(offset, count.checked_mul(size_of::<T>() as u64)?)?;
        Some(object::slice_from_all_bytes(&bytes).ok()?.to_vec())
    }
}

impl<B: std::ops::Deref<Target = Bytes>> Read for Cursor<B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read_at(self.offset, buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
