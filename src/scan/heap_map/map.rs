//! The finished map, and the questions that it answers.

use super::page_table::{Entry, PageTable};
use super::pieces::{ChunkPage, Run, Slot};
use crate::scan::HiddenRange;

/// There is one [`Hint`] for so many numbers.
pub(super) const IDS_PER_HINT: u32 = 128;

/// A live block of the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// Numbers rise with addresses.
    pub(crate) id: u32,
    pub(crate) start: u64,
    /// What can be used of it, a multiple of eight.
    pub(crate) size: u64,
}

/// Every number below `id_limit` belongs to one slot of a run or of a page of chunks.
#[derive(Default)]
pub(crate) struct HeapMap {
    pub(super) pages: PageTable,
    pub(super) runs: Vec<Run>,
    pub(super) chunk_pages: Vec<ChunkPage>,
    /// A bit for each number.
    pub(super) live: Vec<u64>,
    pub(super) hints: Vec<Hint>,
    pub(super) id_limit: u32,
    pub(super) areas: Vec<HiddenRange>,
    pub(super) private: Vec<HiddenRange>,
}

/// How many of each begin below some number.
#[derive(Clone, Copy)]
pub(super) struct Hint {
    pub(super) runs: u32,
    pub(super) chunk_pages: u32,
}

impl HeapMap {
    /// Above every block's number. Free slots may have numbers too.
    pub(crate) fn id_limit(&self) -> u32 {
        self.id_limit
    }

    /// The live block that `address` lies in. Any word of memory may be passed.
    #[inline(always)]
    pub(crate) fn find(&self, address: u64) -> Option<Block> {
        self.slot_at(address).filter(|block| self.is_live(block.id))
    }

    /// False for most words that are no pointers, without a branch.
    #[inline(always)]
    pub(crate) fn may_have(&self, address: u64) -> bool {
        self.pages.may_have(address)
    }

    /// As [`Self::find`], for a block that may be free.
    #[inline(always)]
    pub(crate) fn slot_at(&self, address: u64) -> Option<Block> {
        let slot = match self.pages.get(address)? {
            Entry::Run(index) => {
                self.runs.get(index)?.slot_at(address).or_else(|| self.in_runs_after(index, address))
            }
            Entry::ChunkPage(index) => self.in_chunk_page(index, address),
        };
        slot.map(Block::of)
    }

    /// No allocator that we know puts two runs in a page, but nothing rests on that.
    #[cold]
    fn in_runs_after(&self, index: usize, address: u64) -> Option<Slot> {
        let later = self.runs.iter().skip(index + 1);
        later.take_while(|run| run.range().start <= address).find_map(|run| run.slot_at(address))
    }

    #[inline(never)]
    fn in_chunk_page(&self, index: usize, address: u64) -> Option<Slot> {
        let from_before = || self.chunk_pages.get(index.checked_sub(1)?)?.last_up_to(address);
        let slot = self.chunk_pages.get(index)?.last_up_to(address).or_else(from_before)?;
        (address.wrapping_sub(slot.start) < slot.size).then_some(slot)
    }

    #[inline]
    pub(crate) fn is_live(&self, id: u32) -> bool {
        self.live.get(id as usize / 64).is_some_and(|bits| bits >> (id % 64) & 1 != 0)
    }

    /// `None` unless that block is live.
    #[inline]
    pub(crate) fn block(&self, id: u32) -> Option<Block> {
        if !self.is_live(id) {
            return None;
        }
        let index = (id / IDS_PER_HINT) as usize;
        let (from, to) = (self.hints.get(index)?, self.hints.get(index + 1)?);
        let in_run = last_where(&self.runs, from.runs, to.runs, |run| run.first_id <= id);
        let in_chunk_page = || {
            last_where(&self.chunk_pages, from.chunk_pages, to.chunk_pages, |page| page.first_id <= id)?
                .slot(id)
        };
        in_run.and_then(|run| run.slot(id)).or_else(in_chunk_page).map(Block::of)
    }

    /// The live blocks, in order.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        (0..self.id_limit).filter_map(|id| self.block(id))
    }

    /// Where the application's blocks are, or could be put without a new mapping. In order, and apart.
    pub(crate) fn areas(&self) -> &[HiddenRange] {
        &self.areas
    }

    /// The allocator's own tables and caches, and heaplens' arena. In order, and apart from each other and from
    /// [`Self::areas`].
    pub(crate) fn private(&self) -> &[HiddenRange] {
        &self.private
    }

    /// Says that `block` is not the application's after all.
    pub(crate) fn remove(&mut self, block: Block) {
        if let Some(bits) = self.live.get_mut(block.id as usize / 64) {
            *bits &= !(1 << (block.id % 64));
        }
    }

    /// Of these `(start, size)`, which are in order. All from the first to the last is one area.
    #[cfg(test)]
    pub(crate) fn of_blocks(blocks: &[(u64, u64)]) -> Self {
        let mut builder = super::builder::Builder::new(&());
        for &(start, size) in blocks {
            builder.add_block(start, size).unwrap();
        }
        let area = blocks.first().zip(blocks.last()).map(|(first, last)| first.0..last.0 + last.1);
        Self { areas: area.into_iter().map(HiddenRange::new).collect(), ..builder.finish().unwrap() }
    }
}

impl Block {
    #[inline]
    fn of(Slot { id, start, size }: Slot) -> Self {
        Self { id, start, size }
    }
}

/// The first `from` pieces are known to pass the test, and those from `to` on to fail it.
#[inline]
fn last_where<T>(pieces: &[T], from: u32, to: u32, test: impl Fn(&T) -> bool) -> Option<&T> {
    let passed = from as usize + pieces.get(from as usize..to as usize)?.partition_point(test);
    pieces.get(passed.checked_sub(1)?)
}
