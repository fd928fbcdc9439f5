//! Where the heap's blocks begin and end, and which are live.

use super::HiddenRange;

/// A live block of the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// Numbers rise with addresses.
    pub(crate) id: u32,
    pub(crate) start: u64,
    /// What can be used of it, a multiple of eight.
    pub(crate) size: u64,
}

/// PLACEHOLDER: the methods' signatures are fixed, and the inside is to be replaced.
#[derive(Default)]
pub(crate) struct HeapMap {
    blocks: Vec<Block>,
    areas: Vec<HiddenRange>,
    private: Vec<HiddenRange>,
}

impl HeapMap {
    /// Above every block's number. Free slots may have numbers too.
    pub(crate) fn id_limit(&self) -> u32 {
        self.blocks.len() as u32
    }

    /// The live block that `address` lies in. Any word of memory may be passed.
    #[inline]
    pub(crate) fn find(&self, address: u64) -> Option<Block> {
        let after = self.blocks.partition_point(|block| block.start <= address);
        self.blocks[..after].last().filter(|block| address - block.start < block.size).copied()
    }

    /// `None` unless that block is live.
    #[inline]
    pub(crate) fn block(&self, id: u32) -> Option<Block> {
        self.blocks.get(id as usize).copied()
    }

    /// The live blocks, in order.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter().copied()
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

    /// Of these `(start, size)`, which are in order. All from the first to the last is one area.
    #[cfg(test)]
    pub(crate) fn of_blocks(blocks: &[(u64, u64)]) -> Self {
        let area = blocks.first().zip(blocks.last()).map(|(first, last)| first.0..last.0 + last.1);
        let blocks = blocks.iter().zip(0..).map(|(&(start, size), id)| Block { id, start, size }).collect();
        Self { blocks, areas: area.into_iter().map(HiddenRange::new).collect(), private: Vec::new() }
    }
}
