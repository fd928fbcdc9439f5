//! Finds jemalloc's records in another process, where it may have no symbols.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::facts::JemallocFacts;
use crate::error::{Error, Result};
use crate::scan::heap_map::jemalloc::usage::Usage;
use crate::scan::heap_map::jemalloc::{Probe, ProbeState, Start, Walker};
use crate::scan::{Hidden, Limits, Memory};
use crate::target::inspect::writable::Writable;

/// An arena's record is smaller, on either side of any of its fields.
const ARENA_BYTES: u64 = 128 << 10;
/// The length of jemalloc's array of arenas, which is aligned to a cache line.
const MAX_ARENAS: usize = 4096;
const BASE_ALIGNMENT: u64 = 2 << 20;

/// The sums of the latest walk over the records.
#[derive(Clone)]
pub(super) struct LastWalk {
    pub(super) walker: Arc<Walker>,
    pub(super) usage: Usage,
    /// The sampled total at that time.
    pub(super) sampled: u64,
    pub(super) ended: Instant,
    pub(super) took: Duration,
}

/// The first arena points to the tree of extents, and the array of arenas points to that arena. Both are among the
/// variables of jemalloc's module. Each guess is tried on the blocks whose state is known.
pub(super) fn locate(
    facts: &JemallocFacts,
    writable: &Writable,
    memory: &dyn Memory,
    limits: &dyn Limits,
) -> Result<Walker> {
    let read = |range: Range<u64>| {
        let mut words = vec![0; ((range.end - range.start) / 8) as usize];
        memory.read(range.start, &mut words);
        words
    };
    let module = &facts.module;
    let variables =
        writable.all.iter().map(|range| range.get().start.max(module.start)..range.get().end.min(module.end));
    let variables = Vec::from_iter(variables.filter(|range| !range.is_empty()));
    let inside = facts.in_first_arena & !7;

    let mut pointers = Vec::new();
    for range in &variables {
        memory.for_each_written(range.clone(), &mut |part| {
            for start in part.clone().step_by(ARENA_BYTES as usize) {
                let words = (start..).step_by(8).zip(read(start..part.end.min(start + ARENA_BYTES)));
                pointers.extend(
                    words.filter(|(at, word)| at % 64 == 0 && inside.wrapping_sub(*word) < ARENA_BYTES),
                );
            }
        });
    }
    // Other variables point to the first arena or into it, but are not followed by nothing but arenas.
    let is_array = |&&(at, word): &&(u64, u64)| {
        let is_arena =
            |other: &u64| *other == 0 || (other % BASE_ALIGNMENT).abs_diff(word % BASE_ALIGNMENT) < 4096;
        read(at..at + 8 * (MAX_ARENAS as u64 - 1)).iter().all(is_arena)
    };
    // One that points a little before the arena is of its base.
    let (arenas, _) =
        *pointers.iter().filter(is_array).max_by_key(|(_, word)| *word).ok_or_else(unknown_layout)?;

    let live = ProbeState::Live { arena: 0 };
    let probes = facts.probes.map(|(start, size)| Probe { start: Hidden::new(start), size, state: live });
    let mut trees = read(inside..inside.saturating_add(ARENA_BYTES));
    trees.retain(|word| word % 8 == 0 && variables.iter().any(|range| range.contains(word)));
    trees.sort_unstable();
    trees.dedup();
    for tree in trees {
        let start = Start {
            tree,
            arenas,
            arena_count: MAX_ARENAS as u32 - 1,
            own_arena: None,
            classes: facts.classes.clone(),
        };
        // A guess that lies a little before the tree finds the blocks too, but no base.
        if let Some(walker) = Walker::new(start, &probes, memory, limits)? {
            return Ok(walker);
        }
    }
    Err(unknown_layout())
}

pub(super) fn unknown_layout() -> Error {
    Error::unavailable(
        "Holders need jemalloc's own records, and those of the program's jemalloc are not as expected.",
    )
    .with_fix("Use jemalloc 5.3 or 5.4 without hpa:true, or run the program with the system allocator.")
}
