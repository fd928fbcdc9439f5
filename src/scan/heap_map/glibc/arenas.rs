//! glibc's arenas, `malloc_state`, and their heaps, `heap_info`.

use std::ops::Range;

use crate::scan::heap_map::page_table::ADDRESS_LIMIT;
use crate::scan::{Buffer, Hidden, HiddenRange, Memory};

const HEAP_BYTES: u64 = 64 << 20;
/// Where `top` is in an arena: since 2.27, before that, and without fast bins. What follows it has not moved.
const TOP_OFFSETS: [u64; 4] = [96, 88, 8, 16];
const FAST_BINS: u64 = 10;
/// From `top` to the last bin, which is always empty, and so points to itself.
const TOP_TO_LAST_BIN: u64 = 254 * 8;
const TOP_TO_NEXT: u64 = 258 * 8;
const TOP_TO_END: u64 = 263 * 8;
/// Among the flags, which share the first word with the lock.
const IS_NOT_CONTIGUOUS: u64 = 2 << 32;
const MAX_ARENAS: usize = 1 << 14;
const MAX_HEAPS: usize = 1 << 16;
const MAX_DATA_BYTES: u64 = 1 << 20;
/// The newest heap of an arena may go while we read it.
const CHAIN_TRIES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Arena {
    address: Hidden,
    top_offset: u64,
    pub(super) is_main: bool,
}

/// Chunks that lie side by side.
#[derive(Clone, Copy)]
pub(super) struct Heap {
    pub(super) arena: Arena,
    /// With its header, and all that it may grow into.
    pub(super) area: HiddenRange,
    /// From the first chunk to the top chunk, or to the last fencepost.
    pub(super) chunks: HiddenRange,
    pub(super) has_fenceposts: bool,
}

impl Arena {
    /// All of them, if the main one is in `data`.
    pub(super) fn find_all(memory: &dyn Memory, data: Range<u64>) -> Option<Vec<Self>> {
        let mut words = Buffer::new((data.end.saturating_sub(data.start).min(MAX_DATA_BYTES) / 8) as usize);
        memory.read(data.start, &mut words);
        let bins = words.windows(2).zip((data.start..).step_by(8));
        let empty = bins.filter(|(links, at)| *links == [at.wrapping_sub(16); 2]);
        let tops = empty.filter_map(|(_, at)| at.checked_sub(TOP_TO_LAST_BIN));
        tops.flat_map(|top| TOP_OFFSETS.map(|offset| (top, offset)))
            .find_map(|(top, offset)| Self::ring(memory, top.checked_sub(offset)?, offset))
    }

    fn ring(memory: &dyn Memory, main: u64, top_offset: u64) -> Option<Vec<Self>> {
        let (mut arenas, mut address) = (Vec::new(), main);
        while arenas.len() < MAX_ARENAS {
            arenas.push(Self { address: Hidden::new(address), top_offset, is_main: address == main });
            address = memory.word(address + top_offset + TOP_TO_NEXT);
            if address == main {
                return Some(arenas);
            }
            let is_in_heap = address < ADDRESS_LIMIT && matches!(address % HEAP_BYTES, 32 | 48 | 64);
            if !is_in_heap || memory.word(address / HEAP_BYTES * HEAP_BYTES) != address {
                break;
            }
        }
        None
    }

    pub(super) fn range(self) -> Range<u64> {
        self.address.get()..self.address.get() + self.top_offset + TOP_TO_END
    }

    pub(super) fn top(self, memory: &dyn Memory) -> u64 {
        memory.word(self.address.get() + self.top_offset)
    }

    /// Whether the main arena has mapped memory in place of `brk`. glibc keeps no list of those mappings.
    pub(super) fn has_left_brk(self, memory: &dyn Memory) -> bool {
        self.is_main && memory.word(self.address.get()) & IS_NOT_CONTIGUOUS != 0
    }

    /// Where the head of each is, and the size of its chunks.
    pub(super) fn fast_bins(self) -> impl Iterator<Item = (u64, u64)> {
        let first = self.top_offset.checked_sub(FAST_BINS * 8).map(|offset| self.address.get() + offset);
        first.into_iter().flat_map(|first| (0..FAST_BINS).map(move |bin| (first + bin * 8, 32 + bin * 16)))
    }

    /// `None` while the arena is locked. Chunks are hardly ever split or merged without a change to this.
    pub(super) fn state(self, memory: &dyn Memory) -> Option<Buffer> {
        let mut words = Buffer::new(((self.top_offset + TOP_TO_END) / 8) as usize);
        memory.read(self.address.get(), &mut words);
        (words[0] as u32 == 0).then_some(words)
    }

    /// `brk` is the main arena's.
    pub(super) fn heaps(self, memory: &dyn Memory, brk: Range<u64>) -> Vec<Heap> {
        if !self.is_main {
            return (0..CHAIN_TRIES).find_map(|_| self.chain(memory)).unwrap_or_default();
        }
        let first = brk.start.next_multiple_of(16);
        Vec::from_iter((first < brk.end).then(|| self.heap(first..brk.end, first..brk.end, self.top(memory))))
    }

    fn chain(self, memory: &dyn Memory) -> Option<Vec<Heap>> {
        let (address, top) = (self.address.get(), self.top(memory));
        let (mut heaps, mut start) = (Vec::<Heap>::new(), top / HEAP_BYTES * HEAP_BYTES);
        while heaps.len() < MAX_HEAPS && start < ADDRESS_LIMIT && start.is_multiple_of(HEAP_BYTES) {
            let mut header = [0; 3];
            memory.read(start, &mut header);
            let [arena, previous, size] = header;
            // Damage may have closed the chain to a ring, which sooner or later repeats the heap halfway along.
            let is_ring = heaps.get(heaps.len() / 2).is_some_and(|heap| heap.area.get().start == start);
            if arena != address || size > HEAP_BYTES || is_ring {
                break;
            }
            let is_first = start == address / HEAP_BYTES * HEAP_BYTES;
            let first =
                if is_first { self.range().end.next_multiple_of(16) } else { start + address % HEAP_BYTES };
            heaps.push(self.heap(start..start + HEAP_BYTES, first..start + size, top));
            if is_first {
                return Some(heaps);
            }
            start = previous;
        }
        None
    }

    fn heap(self, area: Range<u64>, used: Range<u64>, top: u64) -> Heap {
        let has_fenceposts = !area.contains(&top);
        let end = if has_fenceposts { used.end.saturating_sub(16) } else { top };
        let chunks = HiddenRange::new(used.start..end & !15);
        Heap { arena: self, area: HiddenRange::new(area), chunks, has_fenceposts }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::scan::fake::FakeProcess;

    #[test]
    fn a_chain_of_heaps_that_runs_in_a_ring_is_soon_given_up() {
        let arena = Arena { address: Hidden::new(HEAP_BYTES + 48), top_offset: 96, is_main: false };
        let (mut process, reads) = (FakeProcess::default(), Cell::new(0));
        process.before_read = Some(Box::new(move |_, _| assert!(reads.replace(reads.get() + 1) < 200)));
        process.write(arena.address.get() + 96, &[2 * HEAP_BYTES + 64]);
        for (heap, previous) in [(2, 3), (3, 4), (4, 5), (5, 3)] {
            process.write(heap * HEAP_BYTES, &[arena.address.get(), previous * HEAP_BYTES, 4096]);
        }
        assert!(arena.heaps(&process, 0..0).is_empty());
    }
}
