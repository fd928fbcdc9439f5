//! The blocks that have been reached, and are yet to be read.
//!
//! The best rank comes first. Within a rank, they come in sweeps from low addresses to high ones, so that a page
//! is read once for all its blocks. A list of the blocks themselves could be as large as their states, so only
//! runs of them are listed.

use std::collections::BTreeSet;

use super::Limits;
use super::states::{Flag, Rank, State};
use crate::error::Result;

const RUN: u32 = 64;
const MAX_NEXT: usize = 1024;

pub(super) struct Pending {
    /// For each rank, the runs that may have such a block.
    runs: [BTreeSet<u32>; Rank::ALL.len()],
    /// The same for each run, with a bit for each rank.
    ranks: Vec<u16>,
    /// The last run that was taken, and for which rank.
    cursor: u32,
    rank: Rank,
    next: Vec<u32>,
}

impl Pending {
    pub(super) fn new(blocks: u32, limits: &dyn Limits) -> Result<Self> {
        let runs = blocks.div_ceil(RUN);
        limits.reserve(12 * u64::from(runs))?;
        Ok(Self {
            runs: Default::default(),
            ranks: vec![0; runs as usize],
            cursor: 0,
            rank: Rank::Owner,
            next: Vec::new(),
        })
    }

    /// A block that `may_be_next` is near the one being read, and of no worse a rank.
    #[inline]
    pub(super) fn push(&mut self, id: u32, rank: Rank, may_be_next: bool) {
        if may_be_next && self.next.len() < MAX_NEXT {
            return self.next.push(id);
        }
        let (ranks, bit) = (&mut self.ranks[(id / RUN) as usize], 1 << rank as u8);
        if *ranks & bit == 0 {
            *ranks |= bit;
            self.runs[rank as usize - 1].insert(id / RUN);
        }
    }

    /// What [`Self::push`] would read.
    #[inline]
    pub(super) fn ranks_near(&self, id: u32) -> u16 {
        self.ranks.get((id / RUN) as usize).copied().unwrap_or(0)
    }

    /// A block of rank `worst` or better.
    #[inline]
    pub(super) fn pop(&mut self, worst: Rank, states: &[State]) -> Option<u32> {
        loop {
            match self.next.pop() {
                Some(id) if !states[id as usize].is(Flag::Done) => return Some(id),
                Some(_) => {}
                None => self.take_run(worst, states)?,
            }
        }
    }

    fn take_run(&mut self, worst: Rank, states: &[State]) -> Option<()> {
        let is_waiting = |rank: &Rank| *rank <= worst && !self.runs[*rank as usize - 1].is_empty();
        // To stop for each node's own blocks would read a page for every one of them.
        let goes_on = Some(self.rank).filter(|rank| (Rank::Shared..=Rank::Crowd).contains(rank));
        let rank = goes_on.into_iter().chain(Rank::ALL).find(is_waiting)?;
        let runs = &mut self.runs[rank as usize - 1];
        let run = *runs.range(self.cursor..).next().or(runs.first())?;
        runs.remove(&run);
        self.ranks[run as usize] &= !(1 << rank as u8);
        (self.cursor, self.rank) = (run, rank);
        let ids = run * RUN..(run * RUN).saturating_add(RUN).min(states.len() as u32);
        let is_waiting = |state: State| state.has_rank(rank) && !state.is(Flag::Done);
        self.next.extend(ids.rev().filter(|&id| is_waiting(states[id as usize])));
        Some(())
    }
}
