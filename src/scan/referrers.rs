//! Learns which kinds of pointer own their blocks.
//!
//! Live blocks are full of stale pointers: in padding, in unused variants, in buffers not yet written. Their
//! targets were freed long ago, and the addresses now belong to other blocks, often to the very ones that leak. But a
//! live block also has its true owner. So a stale pointer is next to never a block's only referrer, and an owning one
//! often is. This pass counts that for each kind of pointer: the two sizes, and the place in the source.
//!
//! Where a few addresses are used over and over, each has stale pointers, and no owner is ever alone. There another
//! sign is left: stale pointers of one kind meet at the same blocks, and owners of one kind do not.

use super::limits::{Pace, Temporary};
use super::reader::Reader;
use super::states::{FETCH_WORDS, Flag, Referrers, State};
use super::{Block, HeapMap, Limits, RootKind, Roots};
use crate::error::Result;

const KINDS: usize = 1 << 16;
/// A larger block is most likely an array, where a pointer's place says nothing.
pub(super) const MAX_STRUCT_BYTES: u64 = 1024;
/// A kind is an owner's if it is the only referrer once in so many times.
const SOLE_ONE_IN: u32 = 4;
/// A block that is freed during the pass may leave a stale pointer as its only referrer.
const MIN_SOLE: u32 = 4;
/// A kind is exclusive if it has so many pointers for each that repeats a target, and one more such number.
const POINTERS_PER_REPEAT: u32 = 32;
const RECENT_TARGETS: usize = 256;
const RECENT_POINTERS: usize = 1 << 14;

/// Where a pointer is.
#[derive(Clone, Copy)]
struct Source {
    start: u64,
    /// Zero outside the heap.
    class: u16,
    is_struct: bool,
}

/// What was learned of each kind of pointer.
pub(super) struct Owners {
    owns: Vec<bool>,
    is_exclusive: Vec<bool>,
}

/// Of the pointers of one kind.
#[derive(Clone, Copy, Default)]
struct Counts {
    all: u32,
    /// Those that are their target's only referrer.
    sole: u32,
    /// Those whose target has another of this kind.
    repeats: u32,
}

struct Counter<'a> {
    map: &'a HeapMap,
    states: &'a mut [State],
    counts: Vec<Counts>,
    /// Kinds and targets, where the target has several referrers. A busy address recurs before it is forgotten.
    pointers: Vec<(u16, u32)>,
    /// A source that points to a block twice is one referrer.
    recent: [(u32, u32); RECENT_TARGETS],
    sources: u32,
}

/// Sizes up to a quarter apart count as one, as they do in jemalloc.
#[inline]
pub(super) fn class_of(size: u64) -> u16 {
    if size <= 128 {
        return size.div_ceil(16) as u16 + u16::from(size > 8);
    }
    let exponent = (size - 1).ilog2();
    (4 * exponent) as u16 + ((size - 1) >> (exponent - 2) & 3) as u16
}

impl Source {
    const ROOT: Self = Self { start: 0, class: 0, is_struct: false };

    #[inline]
    fn of(block: Block) -> Self {
        Self { start: block.start, class: class_of(block.size), is_struct: block.size <= MAX_STRUCT_BYTES }
    }

    /// Of the pointer at `location`. Those outside the heap are of kind zero, which never owns.
    #[inline]
    fn kind(self, location: u64, pointer: u64, target: Block) -> u16 {
        if self.class == 0 {
            return 0;
        }
        let place = if self.is_struct { location - self.start + 8 } else { 0 };
        let sizes = u64::from(self.class) << 16 | u64::from(class_of(target.size));
        let key = place << 33 | sizes << 1 | u64::from(pointer == target.start);
        ((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16).max(1)
    }
}

impl Owners {
    /// Leaves each block's [`Referrers`] in `states`.
    pub(super) fn learn(
        map: &HeapMap,
        roots: &Roots,
        reader: &mut Reader<'_>,
        states: &mut [State],
        limits: &dyn Limits,
    ) -> Result<Self> {
        limits.reserve(2 * KINDS as u64)?;
        let for_counter = Temporary::new(limits);
        for_counter
            .reserve((KINDS * size_of::<Counts>() + RECENT_POINTERS * size_of::<(u16, u32)>()) as u64)?;
        let (counts, pointers) = (vec![Counts::default(); KINDS], vec![(0, 0); RECENT_POINTERS]);
        let (recent, mut pace) = ([(0, 0); RECENT_TARGETS], Pace::new(limits));
        let mut counter = Counter { map, states, counts, pointers, recent, sources: 0 };
        for block in map.blocks() {
            let source = counter.begin(Source::of(block));
            for words in reader.new_page(block.start).unwrap_or_default().as_chunks().0 {
                State::fetch(counter.states, map, words, |_| 0);
            }
            reader.block(block.start..block.start + block.size, |address, words| {
                counter.count(source, block.id, address, words);
                pace.add(words.len())
            })?;
        }
        for root in roots.areas.iter().filter(|root| root.kind != RootKind::DeadStack) {
            let source = counter.begin(Source::ROOT);
            reader.uncached(root.range.get(), &mut |address, words| {
                counter.count(source, u32::MAX, address, words);
                pace.add(words.len())
            })?;
        }
        counter.counts[0] = Counts::default();
        let kinds = |test: fn(&Counts) -> bool| Vec::from_iter(counter.counts.iter().map(test));
        let owns = kinds(|it| it.sole >= MIN_SOLE && it.sole >= it.all / SOLE_ONE_IN);
        let is_exclusive = kinds(|it| it.repeats < it.all / POINTERS_PER_REPEAT);
        for state in states {
            if state.referrers() == Referrers::Several && owns[usize::from(state.tag())] {
                state.set_referrers(Referrers::Owner);
            }
            state.set(Flag::Done, false);
        }
        Ok(Self { owns, is_exclusive })
    }

    #[inline]
    pub(super) fn include(&self, from: Option<Block>, location: u64, pointer: u64, target: Block) -> bool {
        self.owns[usize::from(from.map_or(Source::ROOT, Source::of).kind(location, pointer, target))]
    }

    /// Whether pointers of this kind each have a block to themselves.
    #[inline]
    pub(super) fn is_exclusive(&self, from: Block, location: u64, pointer: u64, target: Block) -> bool {
        self.is_exclusive[usize::from(Source::of(from).kind(location, pointer, target))]
    }

    /// Whether the kind that was `counted` for `target` owns, and this pointer's does not.
    #[inline]
    pub(super) fn is_beside_owner(
        &self,
        counted: u16,
        from: Option<Block>,
        location: u64,
        pointer: u64,
        target: Block,
    ) -> bool {
        self.owns[usize::from(counted)] && !self.include(from, location, pointer, target)
    }
}

impl Counter<'_> {
    fn begin(&mut self, source: Source) -> Source {
        self.sources = self.sources.wrapping_add(1);
        source
    }

    #[inline]
    fn count(&mut self, source: Source, id: u32, address: u64, words: &[u64]) {
        for (index, &word) in words.iter().enumerate() {
            if index.is_multiple_of(FETCH_WORDS)
                && let Some(ahead) = words[index..].first_chunk()
            {
                State::fetch(self.states, self.map, ahead, |_| 0);
            }
            let Some(target) = self.map.find(word).filter(|target| target.id != id) else { continue };
            let recent = &mut self.recent[target.id as usize % RECENT_TARGETS];
            if std::mem::replace(recent, (target.id, self.sources)) == (target.id, self.sources) {
                continue;
            }
            let kind = source.kind(address + 8 * index as u64, word, target);
            let Some(state) = self.states.get_mut(target.id as usize) else { continue };
            let (known, counts) = (usize::from(state.tag()), &mut self.counts[usize::from(kind)]);
            counts.all = counts.all.saturating_add(1);
            let is_neighbour = source.class == class_of(target.size);
            let had_neighbour = state.is(Flag::Head);
            state.set(Flag::Head, had_neighbour || is_neighbour);
            if !state.is(Flag::Done) {
                counts.sole += 1;
                state.set(Flag::Done, true);
                state.set_tag(kind);
                continue;
            }
            let slot = (target.id as usize).wrapping_add(usize::from(kind)) % RECENT_POINTERS;
            let last = std::mem::replace(&mut self.pointers[slot], (kind, target.id));
            let is_repeat = usize::from(kind) == known || last == (kind, target.id);
            counts.repeats = counts.repeats.saturating_add(is_repeat.into());
            if state.referrers() == Referrers::Sole {
                state.set_referrers(Referrers::Several);
                self.counts[known].sole -= 1;
            }
            if had_neighbour && is_neighbour && source.is_struct {
                state.set_referrers(Referrers::Neighbours);
            }
            // There is room for one kind, and the counts so far say which is the likelier owner.
            if kind != 0 && (known == 0 || self.counts[usize::from(kind)].sole > self.counts[known].sole) {
                state.set_tag(kind);
            }
        }
    }
}
