//! Reads gzip leniently: it may have several members, be padded, or be cut off.

use std::io::{self, Read};

use flate2::bufread::GzDecoder;

use super::limits;
use crate::error::{Error, Result};

pub(crate) const MAGIC: &[u8] = b"\x1f\x8b";

pub(crate) struct Gunzip<'a> {
    member: GzDecoder<&'a [u8]>,
    /// The data ended early. All before that point has been given.
    pub(crate) is_cut: bool,
}

impl<'a> Gunzip<'a> {
    pub(crate) fn new(compressed: &'a [u8]) -> Self {
        Self { member: GzDecoder::new(compressed), is_cut: false }
    }
}

impl Read for Gunzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_cut && !buffer.is_empty() {
            match self.member.read(buffer) {
                Ok(0) if self.member.get_ref().starts_with(MAGIC) => *self = Self::new(self.member.get_ref()),
                Ok(count) => return Ok(count),
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => self.is_cut = true,
                Err(cause) => {
                    return Err(io::Error::other(
                        Error::invalid_data(format!("the gzip data is damaged ({cause})"))
                            .with_fix("copy it again as binary, as with `curl -o FILE`"),
                    ));
                }
            }
        }
        Ok(0)
    }
}

/// Reads the rest of a binary input, up to the size limit.
pub(crate) fn read_whole(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limits::MAX_BINARY_BYTES + 1).read_to_end(&mut bytes).map_err(limits::read_error)?;
    if bytes.len() as u64 > limits::MAX_BINARY_BYTES {
        return Err(limits::too_large("the binary data", limits::MAX_BINARY_BYTES));
    }
    Ok(bytes)
}
