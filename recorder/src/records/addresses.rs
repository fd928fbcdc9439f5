//! Where the listed blocks are, for those who would look at their pages.

use super::{Block, Reader};

impl<const MAX_BLOCKS: usize> Reader<MAX_BLOCKS> {
    /// Visits every listed block with its address. It may have been freed by then. `visit` may allocate.
    pub fn for_each_address(&self, visit: impl FnMut((usize, Block))) {
        let end = self.records.with(|records| records.blocks.last_id() + 1);
        self.for_each(
            end,
            |records, id| records.blocks.get(id).map(|entry| (entry.address, entry.block())),
            visit,
        );
    }

    /// Calls `look` if a block is listed at `address`, and holds up its free meanwhile. So `look` must not allocate,
    /// nor take a lock.
    pub fn while_listed<R>(&self, address: usize, look: impl FnOnce() -> R) -> Option<R> {
        self.records.with(|records| records.find(address, None).map(|_| look()))
    }
}
