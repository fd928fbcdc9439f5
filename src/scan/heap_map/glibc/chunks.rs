//! Follows a heap from chunk to chunk, while other threads split and merge them.
//!
//! A header may have become a block's data by the time it is read. Mostly that shows as nonsense, and we step back
//! and read again. But data may also look like a header, and lead past live blocks. So wherever the arena has been
//! busy, a stretch is followed again from further back, and if the two disagree, a third pass decides. A block that
//! stays live is the same in every pass that does not go astray.

use super::arenas::Heap;
use super::headers::{Chunk, Fault, Headers};
use crate::error::Result;
use crate::scan::{Limits, Memory};

const STRETCH_BYTES: u64 = 128 << 10;
/// How many chunks before the stretch the second and the third pass begin.
const RUN_UPS: [usize; 2] = [6, 24];
/// How many chunks to step back at each new failure in one place.
const STEPS_BACK: [usize; 6] = [1, 2, 4, 8, 16, 32];
const RECENT_CHUNKS: usize = 64;
/// From this failure in one place on, the cause is no longer taken to be a torn read.
const PERSISTENT: usize = 2;
/// How often a walk waits for a thread that may be in the middle of writing headers.
const MAX_WAITS: u32 = 32;
/// So many chunks in a row show that the trail has been found again.
const CONVINCING: usize = 8;

pub(super) struct Follower<'a> {
    memory: &'a dyn Memory,
    let_threads_run: &'a dyn Fn() -> bool,
    limits: &'a dyn Limits,
    headers: Headers<'a>,
    waits_left: u32,
    /// The last chunks before the stretch, with no gap between them.
    recent: Vec<Chunk>,
    /// No block that stays live lies beyond this.
    end: u64,
}

#[derive(PartialEq)]
struct Pass {
    chunks: Vec<Chunk>,
    next: u64,
}

impl<'a> Follower<'a> {
    pub(super) fn new(
        memory: &'a dyn Memory,
        let_threads_run: &'a dyn Fn() -> bool,
        limits: &'a dyn Limits,
    ) -> Result<Self> {
        // Three passes, and their union.
        limits.reserve(6 * STRETCH_BYTES)?;
        let headers = Headers::new(memory, limits)?;
        Ok(Self {
            memory,
            let_threads_run,
            limits,
            headers,
            waits_left: MAX_WAITS,
            recent: Vec::new(),
            end: 0,
        })
    }

    /// Visits the chunks in order, some at a time.
    pub(super) fn follow(
        &mut self,
        heap: &Heap,
        visit: &mut dyn FnMut(&[Chunk]) -> Result<()>,
    ) -> Result<()> {
        let mut start = heap.chunks.get().start;
        self.end = heap.chunks.get().end;
        self.recent.clear();
        let (mut state, mut was_quiet) = (heap.arena.state(self.memory), true);
        while start < self.end {
            let mut pass = self.pass(heap, start, 0)?;
            let before = std::mem::replace(&mut state, heap.arena.state(self.memory));
            let is_quiet = before.is_some() && before.as_deref() == state.as_deref();
            if !(is_quiet && was_quiet) {
                let second = self.pass(heap, start, RUN_UPS[0])?;
                if second != pass {
                    pass = majority(&pass, &second, self.pass(heap, start, RUN_UPS[1])?);
                }
            }
            visit(&pass.chunks)?;
            self.remember(&pass);
            (start, was_quiet) = (pass.next, is_quiet);
        }
        Ok(())
    }

    fn remember(&mut self, pass: &Pass) {
        self.recent.extend(&pass.chunks[pass.chunks.len().saturating_sub(RECENT_CHUNKS)..]);
        let mut next = pass.next;
        let adjoins = |chunk: &&Chunk| std::mem::replace(&mut next, chunk.start()) == chunk.end();
        let count = self.recent.iter().rev().take(RECENT_CHUNKS).take_while(adjoins).count();
        self.recent.drain(..self.recent.len() - count);
    }

    /// The chunks of the stretch that begins at `start`.
    fn pass(&mut self, heap: &Heap, start: u64, run_up: usize) -> Result<Pass> {
        self.limits.check()?;
        let (mut chunks, stop) = (self.recent.clone(), start + STRETCH_BYTES);
        // `chunks` before `settled` are not gone back to.
        let (mut settled, mut failures, mut failed_at) = (0, 0, 0);
        let mut at = self.step_back(&mut chunks, settled, run_up).unwrap_or(start);
        while at < stop.min(self.end) {
            let fault = match self.headers.chunk_at(at, heap, self.end) {
                Ok(chunk) => {
                    chunks.push(chunk);
                    at = chunk.end();
                    continue;
                }
                Err(fault) => fault,
            };
            self.limits.check()?;
            let top = heap.arena.top(self.memory);
            if heap.area.get().contains(&top) && top.is_multiple_of(16) {
                self.end = self.end.min(top);
            }
            failures = if at > failed_at { 0 } else { failures + 1 };
            failed_at = failed_at.max(at);
            // A chunk that is too long each time has been cut from the top since the walk began.
            if at >= self.end || failures >= PERSISTENT && matches!(fault, Fault::TooLong) && top > at {
                at = self.end;
            } else if let Some(&steps) = STEPS_BACK.get(failures) {
                if failures > PERSISTENT && self.waits_left > 0 {
                    self.waits_left -= 1;
                    (self.let_threads_run)();
                }
                at = self.step_back(&mut chunks, settled, steps).unwrap_or(at);
            } else {
                (at, settled) = (self.find_trail(heap, at + 16, stop), chunks.len());
            }
        }
        chunks.drain(..chunks.partition_point(|chunk| chunk.start() < start));
        Ok(Pass { chunks, next: at.max(start + 16) })
    }

    /// Drops at least `steps` chunks, and more until one is still as it was. Gives where that one begins.
    fn step_back(&mut self, chunks: &mut Vec<Chunk>, settled: usize, steps: usize) -> Option<u64> {
        self.headers.forget();
        if steps == 0 {
            return None;
        }
        let latest = chunks.len().saturating_sub(steps).max(settled);
        let mut earlier = (settled..chunks.len().min(latest + 1)).rev();
        let index = earlier.find(|index| self.headers.is_unchanged(chunks[*index])).unwrap_or(settled);
        chunks.drain(index..).next().map(Chunk::start)
    }

    /// The first place from which chunks follow each other, or else `stop`.
    fn find_trail(&mut self, heap: &Heap, from: u64, stop: u64) -> u64 {
        let end = self.end;
        let mut next = |at: u64| {
            if at == end { Some(end) } else { self.headers.chunk_at(at, heap, end).ok().map(Chunk::end) }
        };
        let leads_on = |at: &u64| (0..CONVINCING).try_fold(*at, |at, _| next(at)).is_some();
        (from..stop.min(end)).step_by(16).find(leads_on).unwrap_or(stop.max(from))
    }
}

/// The chunks that two passes agree on, and between them those of the last pass.
fn majority(first: &Pass, second: &Pass, last: Pass) -> Pass {
    let mut all = [&first.chunks[..], &second.chunks, &last.chunks].concat();
    all.sort_unstable_by_key(|chunk| (chunk.start(), chunk.size, chunk.is_used));
    let agreed: Vec<Chunk> = all.chunk_by(PartialEq::eq).filter_map(|same| same.get(1).copied()).collect();
    let Some(next) = agreed.last().map(|chunk| chunk.end()) else { return last };
    let fits = |chunk: &Chunk| {
        let after = agreed.get(agreed.partition_point(|other| other.end() <= chunk.start()));
        after.is_some_and(|after| chunk.end() <= after.start())
    };
    let mut chunks: Vec<Chunk> = last.chunks.into_iter().filter(fits).chain(agreed.iter().copied()).collect();
    chunks.sort_unstable_by_key(|chunk| chunk.start());
    Pass { chunks, next }
}
