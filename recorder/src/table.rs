//! A hash table whose members keep their numbers. It grows by doubling, straight from the kernel.

use std::ops::{Index, IndexMut};

use crate::region::{Plain, Region};

const MIN_NODES: usize = 1 << 10;
/// Members whose hashes agree in this many leading bits always share a chain.
pub(crate) const MAX_BUCKET_BITS: u32 = 20;

/// Members are numbered from 1 up to, and not including, `CAPACITY`.
pub(crate) struct Table<T: Plain + Copy, const CAPACITY: usize> {
    /// The first node of each chain. Zero ends a chain.
    buckets: Region<u32>,
    nodes: Region<Node<T>>,
    last_used: u32,
    first_free: u32,
    len: usize,
}

#[derive(Clone, Copy)]
struct Node<T> {
    value: T,
    /// Odd while the node is in use, and zero while it is free.
    hash: u32,
    next: u32,
}

// SAFETY: a node adds only integers.
unsafe impl<T: Plain> Plain for Node<T> {}

impl<T: Plain + Copy, const CAPACITY: usize> Table<T, CAPACITY> {
    /// Its node, and up to two buckets.
    pub(crate) const BYTES_PER_MEMBER: usize = size_of::<Node<T>>() + 2 * size_of::<u32>();

    pub(crate) const fn new() -> Self {
        Self { buckets: Region::EMPTY, nodes: Region::EMPTY, last_used: 0, first_free: 0, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The highest number given out.
    pub(crate) fn last_id(&self) -> u32 {
        self.last_used
    }

    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        self.nodes.get(id as usize).filter(|node| node.hash != 0).map(|node| &node.value)
    }

    /// The first member in the chain of `hash` that `is_wanted`.
    #[inline]
    pub(crate) fn find(&self, hash: u32, mut is_wanted: impl FnMut(&T) -> bool) -> Option<u32> {
        let mut id = *self.buckets.get(self.bucket(hash))?;
        while id != 0 {
            let node = &self.nodes[id as usize];
            if is_wanted(&node.value) {
                return Some(id);
            }
            id = node.next;
        }
        None
    }

    /// `None` if the table is full, or cannot grow.
    #[inline]
    pub(crate) fn insert(&mut self, hash: u32, value: T) -> Option<u32> {
        let id = self.take_node()?;
        self.nodes[id as usize] = Node { value, hash: hash | 1, next: 0 };
        self.link(id);
        self.len += 1;
        Some(id)
    }

    /// `id` is a member's.
    #[inline]
    pub(crate) fn remove(&mut self, id: u32) -> T {
        let Node { value, hash, next } = self.nodes[id as usize];
        let bucket = self.bucket(hash);
        let mut link = &mut self.buckets[bucket];
        while *link != id {
            let previous = *link as usize;
            link = &mut self.nodes[previous].next;
        }
        *link = next;
        self.nodes[id as usize] = Node { value, hash: 0, next: self.first_free };
        (self.first_free, self.len) = (id, self.len - 1);
        value
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        (hash as usize * self.buckets.len()) >> 32
    }

    #[inline]
    fn link(&mut self, id: u32) {
        let bucket = self.bucket(self.nodes[id as usize].hash);
        self.nodes[id as usize].next = std::mem::replace(&mut self.buckets[bucket], id);
    }

    #[inline]
    fn take_node(&mut self) -> Option<u32> {
        if self.first_free != 0 {
            let next = self.nodes[self.first_free as usize].next;
            return Some(std::mem::replace(&mut self.first_free, next));
        }
        if self.last_used as usize + 1 >= self.nodes.len() {
            self.grow()?;
        }
        self.last_used += 1;
        Some(self.last_used)
    }

    /// Every node is in use.
    #[cold]
    fn grow(&mut self) -> Option<()> {
        let length =
            Some((2 * self.nodes.len()).clamp(MIN_NODES, CAPACITY)).filter(|&new| new > self.nodes.len())?;
        let chains = 1 << length.ilog2().min(MAX_BUCKET_BITS);
        let buckets = if chains > self.buckets.len() { Some(Region::new(chains)?) } else { None };
        self.nodes.grow(length)?;
        if let Some(buckets) = buckets {
            self.buckets = buckets;
            (1..=self.last_used).for_each(|id| self.link(id));
        }
        Some(())
    }
}

impl<T: Plain + Copy, const CAPACITY: usize> Index<u32> for Table<T, CAPACITY> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.nodes[id as usize].value
    }
}

impl<T: Plain + Copy, const CAPACITY: usize> IndexMut<u32> for Table<T, CAPACITY> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.nodes[id as usize].value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::hash::mix;

    #[test]
    fn it_agrees_with_a_hash_map_as_it_grows_fills_and_empties() {
        let (mut table, mut model) = (Table::<u64, 4096>::new(), HashMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        let mut refusals = 0;
        for _ in 0..40_000 {
            let key = random.u64(..9000);
            let found = table.find(mix(key) as u32, |&held| held == key);
            assert_eq!(found, model.remove(&key));
            if let Some(id) = found {
                assert_eq!((table.remove(id), table.get(id)), (key, None));
            } else if let Some(id) = table.insert(mix(key) as u32, key) {
                model.insert(key, id);
            } else {
                assert_eq!(model.len(), 4095);
                refusals += 1;
            }
            assert_eq!(table.len(), model.len());
        }
        assert!(refusals > 0);
    }
}
