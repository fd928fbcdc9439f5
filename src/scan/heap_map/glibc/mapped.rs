//! Chunks that are mappings of their own. glibc keeps no list of them, and the kernel joins them with their neighbours.

use std::ops::Range;

use super::headers::{BEFORE_BLOCK, IS_MAPPED};
use crate::error::Result;
use crate::scan::{Limits, Memory};

/// Gives `visit` each such mapping in `range`, and where its block begins.
pub(super) fn for_each(
    memory: &dyn Memory,
    range: Range<u64>,
    page: u64,
    limits: &dyn Limits,
    visit: &mut dyn FnMut(Range<u64>, u64) -> Result<()>,
) -> Result<()> {
    let (mut at, mut outcome) = (range.start, Ok(()));
    let mut search = |part: Range<u64>| {
        at = at.max(part.start).next_multiple_of(page);
        while at < part.end {
            let [offset, size] = header(memory, at);
            let bytes = size ^ IS_MAPPED;
            let is_chunk = offset == 0 && bytes.is_multiple_of(page) && (1..=range.end - at).contains(&bytes);
            if is_chunk || (at / page).is_multiple_of(256) {
                limits.check()?;
            }
            if is_chunk {
                visit(at..at + bytes, block_in(memory, at, bytes))?;
            }
            at += if is_chunk { bytes } else { page };
        }
        Ok(())
    };
    memory.for_each_written(range.clone(), &mut |part| {
        if outcome.is_ok() {
            outcome = search(part);
        }
    });
    outcome
}

fn header(memory: &dyn Memory, chunk: u64) -> [u64; 2] {
    let mut words = [0; 2];
    memory.read(chunk, &mut words);
    words
}

/// An aligned block has a second header, which says how far it is from the first.
fn block_in(memory: &dyn Memory, start: u64, bytes: u64) -> u64 {
    let plain = start + BEFORE_BLOCK;
    let aligned = (5..bytes.ilog2() + 1).map(|bits| plain.next_multiple_of(1 << bits));
    let (mut last, end) = (0, start + bytes);
    let mut places = aligned.filter(|block| std::mem::replace(&mut last, *block) != *block && *block < end);
    let has_header = |block: &u64| {
        let offset = block - plain;
        header(memory, start + offset) == [offset, (bytes - offset) | IS_MAPPED]
    };
    places.find(has_header).unwrap_or(plain)
}
