//! The threads' caches of freed blocks: a record in a ring, and a stack of pointers for each size class.
//!
//! A stack keeps the pointers that it has handed out, beyond its head. A thread that frees a block moves the head
//! before it writes there, so the top entry can be trusted only once that thread has gone on.

use std::ops::Range;

use crate::error::Result;
use crate::scan::heap_map::page_table::{ADDRESS_LIMIT, push};
use crate::scan::{Buffer, Hidden, HiddenRange, Limits, Memory};

/// An arena's ring begins behind its statistics, within so many words.
const ARENA_WORDS: usize = 4096;
const MAX_THREADS: usize = 1 << 16;
const MAX_BINS: u64 = 256;
/// 5.3.0 caches no block above 8 MiB, and has so many classes up to there if they are 8 bytes apart.
const MAX_UNCOUNTED_BINS: u64 = 76;
const BIN_WORDS: usize = 3;
const RING_TRIES: usize = 4;
/// A cache's record and its bins are this near each other in the thread's variables.
const NEAR: u64 = 4096;

pub(super) struct Cache {
    record: Hidden,
    bins: Hidden,
    /// For each bin, from its head to its end, when the cache was found.
    stacks: Vec<HiddenRange>,
}

impl Cache {
    /// Also gives the next in the ring. `None` if there is no cache at `record`, as after its thread has ended.
    fn read(memory: &dyn Memory, record: u64) -> Option<(Self, u64)> {
        let is_pointer = |word: u64| (8..ADDRESS_LIMIT).contains(&word) && word.is_multiple_of(8);
        let mut words = [0; 5];
        memory.read(Some(record).filter(|record| is_pointer(*record))?, &mut words);
        let [next, _, bins, arena, count] = words;
        (is_pointer(bins) && is_pointer(arena)).then_some(())?;
        // The bins point back to the `tcache_slow_t` that the record is in, which until 5.4 began with two links.
        [record, record.wrapping_sub(16)].contains(&memory.word(bins - 8)).then_some(())?;
        // 5.3.0 has neither the number of bins nor their capacities here. Later, only a bin without room has none.
        let [_, full, empty, capacity] = limits_of(memory.word(bins + 16));
        let is_counted = capacity != 0 || full == empty;
        let count = if is_counted { count & 0xffff_ffff } else { MAX_UNCOUNTED_BINS };
        (1..=MAX_BINS).contains(&count).then_some(())?;
        let mut words = Buffer::new(count as usize * BIN_WORDS);
        memory.read(bins, &mut words);
        let stack = |bin: &[u64]| {
            let (head, [_, full, empty, _]) = (bin[0], limits_of(bin[2]));
            let bytes = empty.wrapping_sub(head as u16);
            let is_sound = is_pointer(head) && bytes <= empty.wrapping_sub(full);
            HiddenRange::new(if is_sound { head..head + u64::from(bytes & !7) } else { 0..0 })
        };
        let mut stacks = Vec::from_iter(words.chunks_exact(BIN_WORDS).map(stack));
        if !is_counted {
            // The stacks lie one behind the other.
            let follows = |two: &[HiddenRange]| two[1].get().end.wrapping_sub(two[0].get().end) < 1 << 16;
            stacks.truncate(1 + stacks.windows(2).take_while(|two| follows(two)).count());
            stacks.shrink_to_fit();
        }
        Some((Self { record: Hidden::new(record), bins: Hidden::new(bins), stacks }, next))
    }

    /// jemalloc's variables in that thread, some of which look like pointers into the heap.
    pub(super) fn variables(&self) -> Range<u64> {
        let (record, bins) = (self.record.get(), self.bins.get());
        let start = if bins.wrapping_sub(record) < NEAR { record } else { bins };
        start..bins + (self.stacks.len() * BIN_WORDS * 8) as u64
    }

    /// How many blocks of each size class it had when it was found.
    pub(super) fn counts(&self) -> impl Iterator<Item = u64> {
        self.stacks.iter().map(|stack| (stack.get().end - stack.get().start) / 8)
    }

    /// An address in each stack. They all share one block.
    pub(super) fn stack_ends(&self) -> impl Iterator<Item = u64> {
        self.stacks.iter().map(|stack| stack.get().end)
    }

    /// Adds blocks that have been in the cache at some time since it was found. False if it is gone.
    pub(super) fn add_blocks(
        &self,
        memory: &dyn Memory,
        trusts_top: bool,
        blocks: &mut Vec<Hidden>,
        limits: &dyn Limits,
    ) -> Result<bool> {
        let read = |stack: &HiddenRange| {
            let Range { start, end } = stack.get();
            let mut entries = Buffer::new(((end - start) / 8) as usize);
            memory.read(start, &mut entries);
            entries
        };
        let contents: Vec<Buffer> = self.stacks.iter().map(read).collect();
        // If the thread has ended, its stacks may be the application's memory by now.
        let now = Self::read(memory, self.record.get()).map(|(now, _)| now);
        let Some(now) = now.filter(|now| now.stack_ends().eq(self.stack_ends())) else { return Ok(false) };
        for ((entries, then), now) in contents.iter().zip(&self.stacks).zip(&now.stacks) {
            let handed_out = (now.get().start.saturating_sub(then.get().start) / 8) as usize;
            for entry in entries.iter().skip(handed_out.max((!trusts_top).into())) {
                push(blocks, Hidden::new(*entry), limits)?;
            }
        }
        Ok(true)
    }
}

/// A bin's last word: the low 16 bits of its stack's low-water mark, start and end, and its capacity.
fn limits_of(word: u64) -> [u16; 4] {
    [0, 16, 32, 48].map(|shift| (word >> shift) as u16)
}

/// The caches of all the threads that use `arenas`.
pub(super) fn find(memory: &dyn Memory, arenas: &[u64], limits: &dyn Limits) -> Result<Vec<Cache>> {
    let (mut caches, mut offset) = (Vec::new(), None);
    for &arena in arenas {
        limits.check()?;
        offset = offset.or_else(|| ring_offset(memory, arena));
        let Some(offset) = offset else { continue };
        let mut seen = hashbrown::HashSet::new();
        // A ring breaks off at a thread that ends while we are there.
        for _ in 0..RING_TRIES {
            let first = memory.word(arena + offset);
            let (mut record, mut round) = (first, hashbrown::HashSet::new());
            while round.len() < MAX_THREADS && round.insert(Hidden::new(record)) {
                limits.check()?;
                let Some((cache, next)) = Cache::read(memory, record) else { break };
                if seen.insert(cache.record) {
                    limits.reserve(size_of_val(&*cache.stacks) as u64)?;
                    push(&mut caches, cache, limits)?;
                }
                record = next;
            }
            if first == 0 || record == first && seen.contains(&Hidden::new(first)) {
                break;
            }
        }
    }
    Ok(caches)
}

/// Of the first word that points to a cache of this arena.
fn ring_offset(memory: &dyn Memory, arena: u64) -> Option<u64> {
    let mut words = Buffer::new(ARENA_WORDS);
    memory.read(arena, &mut words);
    let is_head = |word: &u64| Cache::read(memory, *word).is_some() && memory.word(word + 24) == arena;
    words.iter().position(is_head).map(|index| index as u64 * 8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scan::fake::FakeProcess;

    #[test]
    fn a_cache_is_read_with_or_without_its_number_of_bins() {
        // Where 5.3.1 has that number, 5.3.0 has the bin that it will tidy next.
        for (number, capacity) in [(41, 20), (0, 0), (7, 0)] {
            let (memory, arena, record, bins) = (FakeProcess::default(), 0x10_0000, 0x20_0010, 0x20_0208);
            memory.write(arena + 80, &[record]);
            memory.write(record, &[record, record, bins, arena, number]);
            memory.write(bins - 8, &[record - 16]);
            for bin in 0..41 {
                let (full, empty) = (0x30_ff00 + bin * 160, 0x30_ff00 + (bin + 1) * 160);
                let limits = (full & 0xffff) << 16 | (empty & 0xffff) << 32 | capacity << 48;
                memory.write(bins + bin * 24, &[empty - bin % 21 * 8, 0, limits]);
            }
            let counts = Vec::from_iter(find(&memory, &[arena], &()).unwrap().iter().flat_map(Cache::counts));
            assert_eq!(counts, Vec::from_iter((0..41).map(|bin| bin % 21)), "{number}");
        }
    }
}
