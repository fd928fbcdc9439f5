//! A heap profile's numbers without its stacks, keyed as scrapers key them: by addresses and labels.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::DefaultHashBuilder;

use crate::profile::{EVICTED, Label, Location, LocationId, Profile, REMAINDER};

static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) objects: i64,
    pub(super) bytes: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Values {
    /// Zero where the profile has only live memory.
    pub(super) allocated: Amount,
    pub(super) live: Amount,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) key: u64,
    /// An index into the profile's samples.
    pub(super) sample: usize,
    pub(super) values: Values,
}

pub(super) struct Rows {
    /// In the order of their keys, each key once. The rows that stand for many stacks are not among them.
    pub(super) stacks: Vec<Row>,
    pub(super) total: Values,
    /// What was merged for lack of memory. Unlike an evicted stack, these may come back with their past.
    pub(super) hidden: Values,
}

impl Rows {
    pub(super) fn of(heap: &Profile) -> Self {
        let hasher = &*HASHER;
        // One address may have been in several libraries, one after another.
        let files: Vec<u64> = heap.mappings.iter().map(|file| hasher.hash_one(file.digest)).collect();
        let place =
            |at: &Location| hasher.hash_one((at.address, at.mapping.and_then(|file| files.get(file))));
        let addresses: Vec<u64> = heap.locations.iter().map(place).collect();
        let (mut total, mut hidden) = (Values::default(), Values::default());
        let mut stacks = Vec::with_capacity(heap.samples.len());
        let mut labels: (&[Label], u64) = (&[], hasher.hash_one::<&[Label]>(&[]));
        for (index, sample) in heap.samples.iter().enumerate() {
            let values = Values::read(sample.values);
            total = total.plus(values);
            match heap.only_function(sample.stack) {
                Some(REMAINDER) => hidden = hidden.plus(values),
                Some(EVICTED) => {}
                _ => {
                    // Equal labels are stored once, and neighbours often have the same.
                    if !std::ptr::eq(sample.labels, labels.0) {
                        labels = (sample.labels, hasher.hash_one(sample.labels));
                    }
                    let key = key_of(sample.stack, &addresses, labels.1);
                    stacks.push(Row { key, sample: index, values });
                }
            }
        }
        stacks.sort_unstable_by_key(|row| row.key);
        stacks.dedup_by(|next, kept| {
            let is_same = next.key == kept.key;
            if is_same {
                kept.values = kept.values.plus(next.values);
            }
            is_same
        });
        Self { stacks, total, hidden }
    }

    /// The most bytes that a hidden stack can have allocated, and the most that it can hold. The stacks that
    /// are hidden are those that hold least, and among equals those that have allocated least.
    pub(super) fn most_hidden(&self) -> (i64, i64) {
        let sizes = self.stacks.iter().map(|row| (row.values.live.bytes, row.values.allocated.bytes));
        let (live, allocated) = sizes.min().unwrap_or((i64::MAX, i64::MAX));
        let allocated = if live == 0 { allocated } else { i64::MAX };
        (allocated.min(self.hidden.allocated.bytes), live.min(self.hidden.live.bytes))
    }
}

/// `addresses` are hashes already, so four of them can share one multiplication.
fn key_of(stack: &[LocationId], addresses: &[u64], labels: u64) -> u64 {
    let mix = |key: u64, bits: u64| (key ^ bits).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let at = |id: &LocationId, turn: u32| addresses[id.index()].rotate_left(turn);
    let (fours, rest) = stack.as_chunks::<4>();
    let key =
        fours.iter().fold(labels, |key, [a, b, c, d]| mix(key, at(a, 0) ^ at(b, 13) ^ at(c, 27) ^ at(d, 43)));
    rest.iter().fold(key, |key, id| mix(key, at(id, 7)))
}

impl Amount {
    pub(super) const ZERO: Self = Self { objects: 0, bytes: 0 };

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_add(other.objects),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_sub(other.objects),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    pub(super) fn at_least_zero(self) -> Self {
        Self { objects: self.objects.max(0), bytes: self.bytes.max(0) }
    }

    /// The part above `bytes`, with its share of the objects.
    pub(super) fn beyond(self, bytes: i64) -> Self {
        if bytes <= 0 {
            return self;
        }
        let left = self.bytes.saturating_sub(bytes).max(0);
        let objects = (self.objects as f64 * left as f64 / self.bytes.max(1) as f64).ceil() as i64;
        Self { objects, bytes: left }
    }
}

impl Values {
    /// From a sample of a whole heap or of a live one. In both, the live values come last.
    fn read(values: &[i64]) -> Self {
        let mut from_last = values.iter().rev().copied();
        let mut amount = || {
            let bytes = from_last.next().unwrap_or(0);
            Amount { objects: from_last.next().unwrap_or(0), bytes }
        };
        let live = amount();
        Self { allocated: amount(), live }
    }

    /// In the order of `Metric::whole_heap`.
    pub(super) fn to_array(self) -> [i64; 4] {
        [self.allocated.objects, self.allocated.bytes, self.live.objects, self.live.bytes]
    }

    pub(super) fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { allocated: self.allocated.plus(other.allocated), live: self.live.plus(other.live) }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { allocated: self.allocated.minus(other.allocated), live: self.live.minus(other.live) }
    }
}
