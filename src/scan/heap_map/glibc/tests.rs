//! Made-up heaps, for the habits of other versions than the one that the tests run on.

use super::{Start, map};
use crate::error::Result;
use crate::scan::HiddenRange;
use crate::scan::fake::FakeProcess;

const ARENA: u64 = 0x10_0000;
const TOP: u64 = ARENA + 96;
/// As low as in a program that is not position-independent.
const BRK: u64 = 0x102_0000;

struct Heap {
    memory: FakeProcess,
    end: u64,
    is_scrambled: bool,
}

impl Heap {
    fn new(is_scrambled: bool) -> Self {
        let memory = FakeProcess::default();
        memory.write(TOP + 254 * 8, &[TOP + 252 * 8; 2]);
        memory.write(TOP + 258 * 8, &[ARENA]);
        Self { memory, end: BRK, is_scrambled }
    }

    /// Gives its block.
    fn chunk(&mut self, size: u64) -> u64 {
        self.memory.write(self.end + 8, &[size | 1]);
        self.end += size;
        self.end - size + 16
    }

    /// Links lead to `before` bytes before each block.
    fn list(&mut self, head: u64, sizes: &[u64], before: u64) {
        let first = sizes.iter().fold(0, |next, &size| {
            let block = self.chunk(size);
            self.memory.write(block, &[if self.is_scrambled { next ^ block >> 12 } else { next }]);
            block - before
        });
        self.memory.write(head, &[first]);
    }

    fn live_blocks(&self, minor_version: u32) -> Result<Vec<u64>> {
        self.memory.write(TOP, &[self.end]);
        self.memory.write(self.end + 8, &[4096 | 1]);
        let (data, brk) =
            (vec![HiddenRange::new(ARENA..ARENA + 4096)], HiddenRange::new(BRK..self.end + 4096));
        let start = Start { minor_version, page: 4096, data, brk, anonymous: Vec::new() };
        Ok(map(&start, &self.memory, &|| true, &())?.unwrap().blocks().map(|block| block.start).collect())
    }
}

#[test]
fn an_old_version_may_have_the_lists_of_a_newer_one() {
    for (counter_bytes, is_scrambled) in [(1, false), (2, false), (2, true)] {
        let mut heap = Heap::new(is_scrambled);
        let cache = heap.chunk(64 * (counter_bytes + 8) + 16);
        heap.memory.write(cache, &[3 << (8 * counter_bytes)]);
        heap.list(cache + 64 * counter_bytes + 8, &[48; 3], 0);
        heap.list(ARENA + 16, &[32; 5], 16);
        // The fast bin's links lead among these if they are read in the wrong form.
        let live = Vec::from_iter((0..300).map(|_| heap.chunk(32)));
        assert_eq!(heap.live_blocks(28).unwrap(), live, "{counter_bytes}, {is_scrambled}");
    }
}

#[test]
fn a_main_arena_that_has_left_brk_is_refused() {
    let heap = Heap::new(true);
    heap.memory.write(ARENA, &[2 << 32]);
    assert!(heap.live_blocks(36).unwrap_err().to_string().contains("in place of brk"));
}

#[test]
fn the_large_bins_of_a_cache_are_not_live() {
    let mut heap = Heap::new(true);
    let (cache, live) = (heap.chunk(768), heap.chunk(5008));
    // Four bins to a word, and each counts down from seven.
    heap.memory.write(cache, &[0x0007_0007_0007_0007; 19]);
    heap.memory.write(cache + 64 * 2, &[0x0007_0005_0007_0006]);
    heap.list(cache + 76 * 2 + 64 * 8, &[1056], 0);
    heap.list(cache + 76 * 2 + 66 * 8, &[8176, 4096], 0);
    assert_eq!(heap.live_blocks(42).unwrap(), [live]);
}
