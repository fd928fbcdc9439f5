//! Numbers the distinct pairs of a stack and a label set. They are most of a profile's memory.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::LocationId;

/// One array would be copied each time that it doubled, and could not be freed bit by bit.
const FRAMES_PER_CHUNK: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct StackTable {
    rows: Vec<Row>,
    /// The stacks, end to end, in the order of their rows.
    chunks: Vec<Vec<LocationId>>,
    row_ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

#[derive(Clone, Copy, Debug)]
struct Row {
    hash: u32,
    chunk: u32,
    start: u32,
    depth: u32,
    label_set: u32,
}

impl StackTable {
    /// A new pair gets the next index.
    pub(super) fn find_or_add(&mut self, stack: &[LocationId], label_set: u32) -> usize {
        let hash = self.hash(stack, label_set);
        let is_same =
            |&id: &u32| self.rows[id as usize].hash == hash && self.get(id as usize) == (stack, label_set);
        if let Some(&id) = self.row_ids.find(widen(hash), is_same) {
            return id as usize;
        }
        match self.chunks.last() {
            // Most profiles are small, so the first chunk grows as it must.
            None => self.chunks.push(Vec::new()),
            Some(last) if last.len() + stack.len() <= FRAMES_PER_CHUNK => {}
            Some(_) => self.chunks.push(Vec::with_capacity(FRAMES_PER_CHUNK)),
        }
        let (index, chunk) = (self.rows.len(), self.chunks.len() - 1);
        let start = self.chunks[chunk].len() as u32;
        self.chunks[chunk].extend_from_slice(stack);
        self.rows.push(Row { hash, chunk: chunk as u32, start, depth: stack.len() as u32, label_set });
        self.row_ids.insert_unique(widen(hash), index as u32, |&id| widen(self.rows[id as usize].hash));
        index
    }

    pub(super) fn reserve(&mut self, count: usize) {
        self.rows.reserve_exact(count);
        self.row_ids.reserve(count, |&id| widen(self.rows[id as usize].hash));
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> (&[LocationId], u32) {
        let row = self.rows[index];
        (row.stack_in(&self.chunks[row.chunk as usize]), row.label_set)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&[LocationId], u32)> {
        (0..self.rows.len()).map(|index| self.get(index))
    }

    /// Visits each row in order, with its index, and frees the stacks on the way.
    pub(super) fn consume(self, mut visit: impl FnMut(usize, &[LocationId], u32)) {
        drop(self.row_ids);
        let mut rows = self.rows.iter().enumerate().peekable();
        for (chunk, number) in self.chunks.into_iter().zip(0..) {
            while let Some((index, row)) = rows.next_if(|(_, row)| row.chunk == number) {
                visit(index, row.stack_in(&chunk), row.label_set);
            }
        }
    }

    /// Four frames at a time, which is several times as fast as the derived hash.
    fn hash(&self, stack: &[LocationId], label_set: u32) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        let (fours, rest) = stack.as_chunks::<4>();
        for four in fours {
            hasher.write_u128(four.iter().rfold(0, |bits, id| bits << 32 | u128::from(id.0)));
        }
        rest.iter().for_each(|id| hasher.write_u32(id.0));
        hasher.write_u32(label_set);
        hasher.write_u32(stack.len() as u32);
        hasher.finish() as u32
    }
}

impl Row {
    fn stack_in(self, chunk: &[LocationId]) -> &[LocationId] {
        &chunk[self.start as usize..][..self.depth as usize]
    }
}

/// The table looks at both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
