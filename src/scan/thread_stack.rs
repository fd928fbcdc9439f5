//! Finds the stack of another process's thread in glibc's descriptor of that thread, the `struct pthread`.
//!
//! The maps cannot tell. Neighbouring stacks share a mapping if they have no guards, and from glibc 2.42 and
//! Linux 6.13 on also if they have.

use std::ops::Range;

use super::{Buffer, Memory};

/// A descriptor takes about 2,300 bytes.
const DESCRIPTOR_WORDS: usize = 512;
/// It lies at the top of the stack's block, as far as the alignment of the thread-locals allows.
const MAX_BYTES_TO_TOP: u64 = 16 << 10;

/// Without the guard. `descriptor` may lead anywhere into its first half. `None` for the main thread, and if the
/// thread's stack `pointer` is elsewhere, as in a coroutine.
pub(crate) fn of_thread(memory: &dyn Memory, descriptor: u64, pointer: u64) -> Option<Range<u64>> {
    let mut words = Buffer::new(DESCRIPTOR_WORDS);
    memory.read(descriptor & !7, &mut words);
    words.windows(3).find_map(|three| {
        let (start, size, guard) = (three[0], three[1], three[2]);
        let stack = start.checked_add(guard)?..start.checked_add(size)?;
        // A zero before one of the descriptor's pointers to itself would add up to the same end.
        let is_block = size < start && stack.end.checked_sub(descriptor)? <= MAX_BYTES_TO_TOP;
        (is_block && (stack.start..descriptor).contains(&pointer)).then_some(stack)
    })
}
