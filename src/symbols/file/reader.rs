//! Lets gimli parse a section that is not in memory.

use std::borrow::Cow;
use std::{fmt, io, ptr};

use gimli::{Error, Reader as _, ReaderOffsetId, Result, RunTimeEndian};

use super::section::Section;

/// A longer name is cut here.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// A range of a section. Making, splitting and skipping one reads nothing.
#[derive(Clone, Copy)]
pub(in crate::symbols) struct Reader<'a> {
    section: &'a Section,
    start: usize,
    end: usize,
}

impl Section {
    pub(in crate::symbols) fn reader(&self) -> Reader<'_> {
        Reader { section: self, start: 0, end: self.size() }
    }
}

impl Reader<'_> {
    pub(in crate::symbols) fn at(mut self, offset: usize) -> Result<Self> {
        self.skip(offset).map(|()| self)
    }

    /// Readers that are sorted by this go through each section once.
    pub(in crate::symbols) fn position(&self) -> (usize, usize) {
        (ptr::from_ref(self.section).addr(), self.start)
    }

    /// Up to the first NUL, or the end.
    pub(in crate::symbols) fn text(mut self) -> Result<String> {
        self.end = self.end.min(self.start + MAX_TEXT_BYTES);
        self.end = self.start + self.search(0)?.unwrap_or(self.len());
        Ok(self.to_string_lossy()?.into_owned())
    }

    fn search(&self, byte: u8) -> Result<Option<usize>> {
        let mut offset = self.start;
        while offset < self.end {
            let (found, count) = self.section.at(offset, |bytes| {
                let bytes = &bytes[..bytes.len().min(self.end - offset)];
                (memchr::memchr(byte, bytes), bytes.len())
            })?;
            if let Some(index) = found {
                return Ok(Some(offset + index - self.start));
            }
            offset += count;
        }
        Ok(None)
    }

    #[inline]
    fn check_has(&self, count: usize) -> Result<()> {
        if count > self.end - self.start { Err(Error::UnexpectedEof(self.offset_id())) } else { Ok(()) }
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.section.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    #[inline]
    fn truncate(&mut self, len: usize) -> Result<()> {
        self.check_has(len).map(|()| self.end = self.start + len)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.saturating_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    /// Only gimli's error messages use this, and none is shown.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        self.search(byte)?.ok_or(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        self.check_has(len).map(|()| self.start += len)
    }

    #[inline]
    fn split(&mut self, len: usize) -> Result<Self> {
        let start = self.start;
        self.skip(len).map(|()| Self { section: self.section, start, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(MAX_TEXT_BYTES)];
        { *self }.read_slice(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        self.check_has(buffer.len())?;
        while !buffer.is_empty() {
            let count = self.section.at(self.start, |bytes| match bytes.get(..buffer.len()) {
                // Apart from the other arm, so that a copy of a fixed size is compiled as a move.
                Some(whole) => {
                    buffer.copy_from_slice(whole);
                    whole.len()
                }
                None => {
                    buffer[..bytes.len()].copy_from_slice(bytes);
                    bytes.len()
                }
            })?;
            self.start += count;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        self.check_has(1)?;
        self.start += 1;
        self.section.at(self.start - 1, |bytes| bytes[0])
    }
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.len());
        self.read_slice(&mut buffer[..count]).map_err(|_| io::ErrorKind::UnexpectedEof)?;
        Ok(count)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(f)
    }
}
