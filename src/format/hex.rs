//! Hexadecimal numbers and build IDs.

use crate::profile::ProcessAddress;

/// A build ID becomes part of paths and URLs, so only hex is taken.
pub(super) fn parse_build_id(text: &str) -> Option<String> {
    let is_hex = (4..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then(|| text.to_ascii_lowercase())
}

pub(crate) fn parse_hex(word: &[u8]) -> Option<u64> {
    split_hex(word).and_then(|(value, rest)| rest.is_empty().then_some(value))
}

pub(crate) fn parse_address(word: &str) -> Option<ProcessAddress> {
    parse_hex(word.as_bytes()).map(ProcessAddress)
}

/// The number that `text` starts with, and the rest. Most of a dump passes through here.
pub(super) fn split_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    const DIGITS: [u8; 256] = {
        let mut digits = [u8::MAX; 256];
        let mut value = 0;
        while value < 16 {
            digits[b"0123456789abcdef"[value] as usize] = value as u8;
            digits[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        digits
    };
    let text = text.strip_prefix(b"0x").unwrap_or(text);
    let (mut value, mut length) = (0, 0);
    while let Some(digit @ 0..16) = text.get(length).map(|&byte| DIGITS[usize::from(byte)]) {
        value = value << 4 | u64::from(digit);
        length += 1;
    }
    (1..=16).contains(&length).then(|| (value, &text[length..]))
}
