//! A bounded table of live blocks, by address, that never calls the allocator.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::hash::mix;
use crate::region::{Plain, Region};
use crate::sites::SiteId;

const SHARDS: usize = 64;
const BUCKETS_PER_SHARD: usize = 4096;

/// A live block that was sampled or is tracked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Where it was allocated.
    pub site: SiteId,
    /// Its size.
    pub bytes: u64,
    /// The ledger keeps the sampling interval here, and the tracker the time of allocation in nanoseconds.
    pub detail: u64,
}

/// Sharded by address, so that threads seldom meet.
pub(crate) struct BlockTable<const CAPACITY: usize>([Padded<CAPACITY>; SHARDS]);

#[repr(align(128))]
struct Padded<const CAPACITY: usize>(Mutex<Shard<CAPACITY>>);

/// One address may be held twice: a realloc's new block arrives before its old one leaves.
pub(crate) struct Shard<const CAPACITY: usize>(Option<Chains>);

struct Chains {
    /// Nodes are numbered from 1; zero ends a chain. The newest node comes first.
    buckets: Region<u32>,
    nodes: Region<Node>,
    last_used: u32,
    first_free: u32,
}

#[derive(Clone, Copy)]
struct Node {
    /// Zero while the node is free.
    address: usize,
    bytes: u64,
    detail: u64,
    site: SiteId,
    next: u32,
}

// SAFETY: a node holds only integers.
unsafe impl Plain for Node {}

impl<const CAPACITY: usize> BlockTable<CAPACITY> {
    pub(crate) const fn new() -> Self {
        Self([const { Padded(Mutex::new(Shard(None))) }; SHARDS])
    }

    /// The holder must not allocate.
    pub(crate) fn shard(&self, address: usize) -> MutexGuard<'_, Shard<CAPACITY>> {
        self.0[(mix(address as u64) >> 32) as usize % SHARDS].lock()
    }

    /// `visit` may allocate: it runs on copies, while no shard is locked.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Block)) {
        let mut copies = [Block::default(); 256];
        for shard in &self.0 {
            let mut next = Some(0);
            while let Some(first) = next {
                let count;
                (count, next) = shard.lock().copy_blocks(first, &mut copies);
                copies[..count].iter().copied().for_each(&mut visit);
            }
        }
    }

    /// Frees every shard. `meanwhile` runs when no thread can be in the middle of a change.
    pub(crate) fn clear(&self, meanwhile: impl FnOnce()) {
        let mut shards = self.0.each_ref().map(Padded::lock);
        shards.iter_mut().for_each(|shard| shard.0 = None);
        meanwhile();
    }

    /// After a fork, a held shard stays held for ever.
    pub(crate) fn is_held(&self) -> bool {
        self.0.iter().any(|shard| matches!(shard.0.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

impl<const CAPACITY: usize> Padded<CAPACITY> {
    fn lock(&self) -> MutexGuard<'_, Shard<CAPACITY>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<const CAPACITY: usize> Shard<CAPACITY> {
    /// `None` if the shard is full.
    pub(crate) fn insert(&mut self, address: usize, block: Block) -> Option<()> {
        if self.0.is_none() {
            let (buckets, nodes) = (Region::new(BUCKETS_PER_SHARD)?, Region::new(CAPACITY / SHARDS + 1)?);
            self.0 = Some(Chains { buckets, nodes, last_used: 0, first_free: 0 });
        }
        let chains = self.0.as_mut()?;
        let id = chains.take_node()?;
        let next = std::mem::replace(&mut chains.buckets[bucket(address)], id);
        let Block { site, bytes, detail } = block;
        chains.nodes[id as usize] = Node { address, bytes, detail, site, next };
        Some(())
    }

    pub(crate) fn newest(&self, address: usize, size: usize) -> Option<Block> {
        let chains = self.0.as_ref()?;
        chains.find(address, size).next().map(|(_, id)| chains.nodes[id as usize].block())
    }

    pub(crate) fn remove_oldest(&mut self, address: usize, size: usize) -> Option<Block> {
        let chains = self.0.as_mut()?;
        let (previous, id) = chains.find(address, size).last()?;
        let node = chains.nodes[id as usize];
        match previous {
            0 => chains.buckets[bucket(address)] = node.next,
            _ => chains.nodes[previous as usize].next = node.next,
        }
        chains.nodes[id as usize] = Node { address: 0, next: chains.first_free, ..node };
        chains.first_free = id;
        Some(node.block())
    }

    /// Copies the blocks in as many nodes as `into` is long, from node `first` on. Gives their count, and the
    /// node to go on from.
    fn copy_blocks(&self, first: usize, into: &mut [Block]) -> (usize, Option<usize>) {
        let Some(chains) = &self.0 else { return (0, None) };
        let nodes = chains.nodes.get(first..=chains.last_used as usize).unwrap_or_default();
        let next = (nodes.len() > into.len()).then_some(first + into.len());
        let mut count = 0;
        for node in nodes.iter().take(into.len()).filter(|node| node.address != 0) {
            into[count] = node.block();
            count += 1;
        }
        (count, next)
    }
}

impl Chains {
    fn take_node(&mut self) -> Option<u32> {
        if self.first_free != 0 {
            let next = self.nodes[self.first_free as usize].next;
            return Some(std::mem::replace(&mut self.first_free, next));
        }
        (self.last_used as usize + 1 < self.nodes.len()).then(|| {
            self.last_used += 1;
            self.last_used
        })
    }

    /// Each node that holds a block of `size` bytes at `address`, with the node before it.
    fn find(&self, address: usize, size: usize) -> impl Iterator<Item = (u32, u32)> {
        let link = |previous: u32, id: u32| (id != 0).then_some((previous, id));
        let first = link(0, self.buckets[bucket(address)]);
        std::iter::successors(first, move |&(_, id)| link(id, self.nodes[id as usize].next)).filter(
            move |&(_, id)| {
                let node = &self.nodes[id as usize];
                node.address == address && node.bytes == size as u64
            },
        )
    }
}

impl Node {
    fn block(&self) -> Block {
        Block { site: self.site, bytes: self.bytes, detail: self.detail }
    }
}

fn bucket(address: usize) -> usize {
    mix(address as u64) as usize % BUCKETS_PER_SHARD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(bytes: u64) -> Block {
        Block { site: SiteId::OVERFLOW, bytes, detail: 0 }
    }

    #[test]
    fn a_block_that_grew_in_place_outlives_its_old_self() {
        let table = BlockTable::<1024>::new();
        let mut shard = table.shard(64);
        shard.insert(64, block(1)).unwrap();
        shard.insert(64, block(2)).unwrap();
        assert_eq!((shard.newest(64, 2), shard.remove_oldest(64, 1)), (Some(block(2)), Some(block(1))));
        assert_eq!(shard.remove_oldest(64, 1), None);
        assert_eq!(shard.newest(64, 2), Some(block(2)));
    }

    #[test]
    fn every_block_is_visited_once() {
        let table = BlockTable::<{ 1 << 16 }>::new();
        for size in 1..=40_000 {
            table.shard(16 * size).insert(16 * size, block(size as u64)).unwrap();
        }
        for size in (2..=40_000).step_by(2) {
            table.shard(16 * size).remove_oldest(16 * size, size).unwrap();
        }
        let (mut count, mut bytes) = (0, 0);
        table.for_each(|block| (count, bytes) = (count + 1, bytes + block.bytes));
        assert_eq!((count, bytes), (20_000, 20_000 * 20_000));
    }

    #[test]
    fn a_full_shard_refuses_until_a_block_leaves() {
        let mut shard = Shard::<{ 2 * SHARDS }>(None);
        assert_eq!([16, 32, 48].map(|address| shard.insert(address, block(1))), [Some(()), Some(()), None]);
        shard.remove_oldest(16, 1).unwrap();
        assert_eq!(shard.insert(48, block(3)), Some(()));
        assert_eq!(shard.newest(48, 3), Some(block(3)));
    }
}
