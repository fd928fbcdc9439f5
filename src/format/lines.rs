//! Splits text into trimmed lines, whatever ends them, without holding more than one.

use std::io::BufRead;

use super::limits::{self, MAX_RECORD_BYTES};
use crate::error::Result;

pub(crate) struct Lines<R> {
    input: R,
    text: Vec<u8>,
    newlines: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Never empty.
    pub(crate) text: &'a [u8],
    pub(crate) number: usize,
    /// Only the last line can lack an ending.
    pub(crate) is_ended: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, text: Vec::new(), newlines: 0 }
    }

    /// The next line that is not blank.
    pub(crate) fn next(&mut self) -> Result<Option<Line<'_>>> {
        self.text.clear();
        let is_ended = loop {
            let chunk = self.input.fill_buf().map_err(limits::read_error)?;
            if chunk.is_empty() {
                break false;
            }
            let mut start = 0;
            if self.text.is_empty() {
                start = chunk.iter().position(|&byte| !is_blank(byte)).unwrap_or(chunk.len());
                self.newlines += memchr::memchr_iter(b'\n', &chunk[..start]).count();
            }
            let ending = memchr::memchr2(b'\n', b'\r', &chunk[start..]);
            let end = ending.map_or(chunk.len(), |length| start + length);
            self.text.extend_from_slice(&chunk[start..end]);
            self.input.consume(end);
            if self.text.len() > MAX_RECORD_BYTES {
                return Err(limits::too_large(
                    &format!("line {}", self.newlines + 1),
                    MAX_RECORD_BYTES as u64,
                ));
            }
            if ending.is_some() {
                break true;
            }
        };
        let last = self.text.iter().rposition(|&byte| !is_blank(byte));
        Ok(last.map(|last| Line { text: &self.text[..=last], number: self.newlines + 1, is_ended }))
    }
}

/// A crash can pad a file with NUL, and DOS tools end one with Ctrl-Z.
pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | 0 | 0x1a)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_buffer_ends() {
        for capacity in 1..20 {
            let mut lines = Lines::new(BufReader::with_capacity(capacity, &b"\n a b \r\r\n\n\tc\rd\0\0"[..]));
            let mut seen = Vec::new();
            while let Some(line) = lines.next().unwrap() {
                seen.push(format!("{} {} {}", line.number, line.text.escape_ascii(), line.is_ended));
            }
            assert_eq!(seen, ["2 a b true", "4 c true", "4 d false"]);
        }
    }
}
