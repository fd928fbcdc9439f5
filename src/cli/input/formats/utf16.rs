//! UTF-16, as PowerShell's `>` writes it, read as UTF-8.

use std::io::{self, Cursor, Read};

/// Makes a code unit of two bytes.
pub(super) type ByteOrder = fn([u8; 2]) -> u16;

pub(super) struct Utf16<R> {
    input: R,
    order: ByteOrder,
    /// The first half of a surrogate pair, whose second is in the next chunk.
    high_surrogate: Option<u16>,
    decoded: Cursor<String>,
}

impl<R: Read> Utf16<R> {
    const CHUNK_BYTES: usize = 64 << 10;

    pub(super) fn new(input: R, order: ByteOrder) -> Self {
        Self { input, order, high_surrogate: None, decoded: Cursor::default() }
    }

    fn decode_chunk(&mut self) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(Self::CHUNK_BYTES);
        self.input.by_ref().take(Self::CHUNK_BYTES as u64).read_to_end(&mut bytes)?;
        let fresh = bytes.as_chunks().0.iter().copied().map(self.order);
        let mut units: Vec<u16> = self.high_surrogate.take().into_iter().chain(fresh).collect();
        self.high_surrogate =
            units.pop_if(|last| bytes.len() == Self::CHUNK_BYTES && (0xd800..0xdc00).contains(last));
        self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        Ok(())
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            self.decode_chunk()?;
        }
        self.decoded.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_may_straddle_two_chunks() {
        let text = format!("a{}", "🦀".repeat(20_000));
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(io::read_to_string(Utf16::new(&bytes[..], u16::from_be_bytes)).unwrap(), text);
    }
}
