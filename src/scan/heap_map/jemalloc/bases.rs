//! The mappings that hold jemalloc's own records: the blocks of each arena's `base_t`.

use std::ops::Range;

use crate::scan::Memory;
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;

const BLOCK_ALIGNMENT: u64 = 2 << 20;
/// Each block is larger than the last, so no chain is as long.
const MAX_BLOCKS: usize = 256;
/// A base lies near the start of its first block, and the head of its chain is among these words.
const HEAD_WORDS: usize = 64;

/// The base of `arena`, given the first arena's. An arena is the first thing to be put in its base's block.
pub(super) fn of_arena(arena: u64, first_base: u64) -> u64 {
    arena / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT + first_base % BLOCK_ALIGNMENT
}

/// The newest comes first. `None` if no chain leads from `base` back to the block that it is in.
pub(super) fn blocks(memory: &dyn Memory, base: u64) -> Option<Vec<Range<u64>>> {
    let mut words = [0; HEAD_WORDS];
    memory.read(base & !7, &mut words);
    words.into_iter().find_map(|head| chain(memory, head, base))
}

fn chain(memory: &dyn Memory, mut block: u64, base: u64) -> Option<Vec<Range<u64>>> {
    let mut blocks = Vec::new();
    while block != 0 {
        if blocks.len() == MAX_BLOCKS || block >= ADDRESS_LIMIT || !block.is_multiple_of(BLOCK_ALIGNMENT) {
            return None;
        }
        let mut header = [0; 2];
        memory.read(block, &mut header);
        let [size, next] = header;
        if size == 0 || size > ADDRESS_LIMIT - block || !size.is_multiple_of(4096) {
            return None;
        }
        blocks.push(block..block + size);
        block = next;
    }
    blocks.last()?.contains(&base).then_some(blocks)
}
