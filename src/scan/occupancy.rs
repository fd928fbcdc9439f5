//! Which parts of a vector's or a hash table's block are in use, going by the words beside the pointer to it.
//!
//! The rest is full of pointers that were once valid. Rust promises none of these layouts, so a guess here only
//! makes a pointer count last.

use super::{Block, Buffer, Memory};

/// hashbrown repeats its first control bytes after the last: 16 with SSE2, and 8 elsewhere.
const GROUP_BYTES: u64 = if cfg!(target_arch = "x86_64") { 16 } else { 8 };
/// An allocator rounds a size up by a quarter at most.
const MIN_FILLED_PERCENT: u64 = 75;
/// A vector that grows begins with so many. Smaller numbers stand before all kinds of pointer.
const MIN_CAPACITY: u64 = 4;
const NEAR_WORDS: usize = 32;
const CONTROL_WORDS: u64 = 512;

/// In bytes from the block's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occupancy {
    /// Nothing from `spare_from` on is in use.
    Vector { spare_from: u64 },
    /// Buckets lie in reverse order before `control`, which has one byte for each.
    Table { control: u64, buckets: u64 },
}

/// Reads a table's control bytes, a window at a time.
pub(super) struct Controls<'a> {
    memory: &'a dyn Memory,
    window: Buffer,
    /// The window's address, in words.
    first: u64,
}

impl Occupancy {
    /// `words[index]` points into `block`.
    #[inline]
    pub(super) fn guess(block: Block, words: &[u64], index: usize) -> Option<Self> {
        let (offset, next) = (words[index] - block.start, *words.get(index + 1)?);
        if offset > 0 {
            return Self::of_table(block.size, offset, next.checked_add(1)?);
        }
        let capacity = *words.get(index.checked_sub(1)?)?;
        let vector = Self::of_vector(block.size, capacity, next, words.get(index + 2).copied())?;
        // A bounded channel has a slice of slots, beside the next two powers of two above its length.
        let is_its_pair = |&word: &u64| word == 2 * capacity || word == capacity / 2 && word > next;
        let mut near = words.iter().take(index + NEAR_WORDS).skip(index.saturating_sub(NEAR_WORDS));
        (!(capacity.is_power_of_two() && next >= capacity / 4 && near.any(is_its_pair))).then_some(vector)
    }

    /// A table's buckets among its block's `first_words`, each with its offset.
    pub(super) fn buckets(self, first_words: &[u64]) -> impl Iterator<Item = (u64, &[u64])> {
        let (size, count) = match self {
            Self::Table { control, buckets } if (control / buckets).is_multiple_of(8) => {
                (control / buckets, buckets)
            }
            _ => (8, 0),
        };
        (0..count).map(move |nth| nth * size).zip(first_words.chunks(size as usize / 8))
    }

    /// The pointer is to the control bytes, and the number of buckets less one comes after it.
    fn of_table(size: u64, control: u64, buckets: u64) -> Option<Self> {
        let end = control.checked_add(buckets)?.checked_add(GROUP_BYTES)?;
        let is_table = buckets >= 16
            && buckets.is_power_of_two()
            && control.is_multiple_of(buckets)
            && (size / 100 * MIN_FILLED_PERCENT..=size).contains(&end);
        is_table.then_some(Self::Table { control, buckets })
    }

    /// A `Vec` has its capacity before the pointer and its length after it. A `VecDeque` has its head there, and
    /// then its length. Either may be meant.
    fn of_vector(size: u64, capacity: u64, first: u64, second: Option<u64>) -> Option<Self> {
        if first >= capacity || !(MIN_CAPACITY..=size / 8).contains(&capacity) {
            return None;
        }
        let element = size / capacity / 8 * 8;
        let used = first + second.filter(|&length| length <= capacity).unwrap_or(0);
        (used < capacity && element * capacity >= size / 100 * MIN_FILLED_PERCENT)
            .then_some(Self::Vector { spare_from: used * element })
    }
}

impl<'a> Controls<'a> {
    pub(super) fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, window: Buffer::new(CONTROL_WORDS as usize), first: u64::MAX }
    }

    pub(super) fn is_spare(&mut self, block: Block, occupancy: Occupancy, location: u64) -> bool {
        let offset = location - block.start;
        match occupancy {
            Occupancy::Vector { spare_from } => offset >= spare_from,
            Occupancy::Table { control, buckets } => {
                let Some(before) = control.checked_sub(offset + 1) else { return true };
                !self.is_full(block.start + control, before / (control / buckets))
            }
        }
    }

    /// How many entries a table has.
    pub(super) fn count(&mut self, block: Block, occupancy: Occupancy) -> Option<u64> {
        let Occupancy::Table { control, buckets } = occupancy else { return None };
        Some((0..buckets).filter(|&bucket| self.is_full(block.start + control, bucket)).count() as u64)
    }

    /// An empty or a deleted bucket's byte has its top bit set.
    fn is_full(&mut self, control: u64, bucket: u64) -> bool {
        // Windows are whole pages, so none reaches past the block's last page.
        let word = (control + bucket) / 8;
        let first = word - word % CONTROL_WORDS;
        if self.first != first {
            self.memory.read(8 * first, &mut self.window);
            self.first = first;
            // The window may also hold buckets, whose pointers must not be found here.
            self.window.iter_mut().for_each(|word| *word &= 0x8080_8080_8080_8080);
        }
        self.window[(word - first) as usize].to_ne_bytes()[((control + bucket) % 8) as usize] == 0
    }
}
