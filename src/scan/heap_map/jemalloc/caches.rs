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
        let count = count & 0xffff_ffff;
        (is_pointer(bins) && is_pointer(arena) && (1..=MAX_BINS).contains(&count)).then_some(())?;
        // The bins point back to the `tcache_slow_t` that the record is in, which until 5.4 began with two links.
        [record, record.wrapping_sub(16)].contains(&memory.word(bins - 8)).then_some(())?;
        let mut words = Buffer::new(count as usize * BIN_WORDS);
        memory.read(bins, &mut words);
        // Only the low 16 bits of a stack's end are kept.
        let stack = |bin: &[u64]| {
            let (head, bytes) = (bin[0], ((bin[2] >> 32) as u16).wrapping_sub(bin[0] as u16));
            let is_sound = is_pointer(head) && u64::from(bytes) <= (bin[2] >> 48) * 8;
            HiddenRange::new(if is_sound { head..head + u64::from(bytes & !7) } else { 0..0 })
        };
        let stacks = words.chunks_exact(BIN_WORDS).map(stack).collect();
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
