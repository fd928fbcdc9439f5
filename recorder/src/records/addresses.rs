//! Where the listed blocks are, for those who would look at their pages.

use super::{BATCH, Block, Entry, Reader};

impl<const MAX_BLOCKS: usize> Reader<MAX_BLOCKS> {
    /// Visits every listed block with its address, witnesses too. It may have been freed by then. `visit` may
    /// allocate.
    pub fn for_each_address(&self, visit: impl FnMut((usize, Block))) {
        let end = self.records.with(|records| records.blocks.last_id() + 1);
        self.for_each(
            end,
            |records, id| records.blocks.get(id).map(|entry| (entry.address(), entry.block())),
            visit,
        );
    }

    /// Marks the blocks that are listed now. A block that comes later, or out of a realloc, has no mark, even at
    /// the same address.
    pub fn mark_all(&self) {
        let end = self.records.with(|records| records.blocks.last_id() + 1);
        for first in (0..end).step_by(BATCH as usize) {
            self.records.with(|records| {
                for id in first..first + BATCH {
                    if records.blocks.get(id).is_some() {
                        records.blocks[id].is_marked = true;
                    }
                }
            });
        }
    }

    /// Visits the blocks that have stayed as they were since [`Self::mark_all`] returned. `visit` may allocate.
    pub fn for_each_marked(&self, visit: impl FnMut((usize, Block))) {
        let end = self.records.with(|records| records.blocks.last_id() + 1);
        let has_stayed = |entry: &&Entry| entry.is_marked && !entry.is_resizing && !entry.is_replaced;
        self.for_each(
            end,
            |records, id| {
                records.blocks.get(id).filter(has_stayed).map(|entry| (entry.address(), entry.block()))
            },
            visit,
        );
    }

    /// Calls `look` if a block is listed at `address`, and holds up its free meanwhile. So `look` must not allocate,
    /// nor take a lock.
    pub fn while_listed<R>(&self, address: usize, look: impl FnOnce() -> R) -> Option<R> {
        self.records.with(|records| records.find(address, None).map(|_| look()))
    }
}
