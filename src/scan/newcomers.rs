//! Finds the way through blocks that are newer than the map.
//!
//! The application goes on allocating. A list that grows at its front is reached only through its newest nodes, and a
//! table that has just doubled is itself new. So pointers to no known block are noted, and tried again on a later map.
//! The new blocks are hops, and their bytes are not counted.

use std::ops::Range;

use hashbrown::HashSet;

use super::occupancy::Occupancy;
use super::reader::Reader;
use super::referrers::class_of;
use super::states::Rank;
use super::traversal::{Referrer, Traversal, span};
use super::tree::{Label, NodeId, Step};
use super::vtables::is_within;
use super::{HeapMap, Hidden, HiddenRange, Limits, Memory, Roots};
use crate::error::Result;

const MAX_POINTERS: usize = 1 << 14;
/// One large buffer full of stale pointers must leave room for the others.
const MAX_IN_A_ROW: usize = 256;
const MAX_BLOCKS: usize = 1 << 20;
/// The kernel puts a new mapping beside the old ones.
const MAX_DISTANCE: u64 = 64 << 30;

pub(super) struct Newcomers {
    /// Where a new block may be, and the mappings within that which are surely not the heap.
    near: HiddenRange,
    elsewhere: Vec<HiddenRange>,
    pointers: Vec<Pointer>,
}

#[derive(Clone, Copy)]
struct Pointer {
    node: NodeId,
    location: Hidden,
    value: Hidden,
}

impl Newcomers {
    pub(super) fn new(map: &HeapMap, roots: &Roots, limits: &dyn Limits) -> Result<Self> {
        limits.reserve((MAX_POINTERS * size_of::<Pointer>()) as u64)?;
        let ends = map.areas().first().zip(map.areas().last());
        let Range { start, end } = ends.map_or(0..0, |(first, last)| first.get().start..last.get().end);
        let near =
            start.saturating_sub(MAX_DISTANCE).max(start.min(1 << 24))..end.saturating_add(MAX_DISTANCE);
        let known =
            roots.areas.iter().filter(|root| root.kind != super::RootKind::Other).map(|root| root.range);
        let mut elsewhere: Vec<HiddenRange> =
            known.chain([&roots.code, &roots.constants, map.private()].concat()).collect();
        elsewhere.sort_unstable_by_key(|range| range.get().end);
        Ok(Self { near: HiddenRange::new(near), elsewhere, pointers: Vec::new() })
    }

    /// For a word that points into no block of the map.
    #[inline]
    pub(super) fn may_be_one(&self, word: u64) -> bool {
        self.near.get().contains(&word)
            && word.is_multiple_of(8)
            && self.pointers.len() < MAX_POINTERS
            && !is_within(&self.elsewhere, word)
    }

    pub(super) fn note(&mut self, node: NodeId, location: u64, value: u64) {
        let earlier = self.pointers.len().checked_sub(MAX_IN_A_ROW).map(|index| self.pointers[index]);
        if earlier.is_none_or(|earlier| earlier.node != node) {
            self.pointers.push(Pointer { node, location: Hidden::new(location), value: Hidden::new(value) });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pointers.is_empty()
    }
}

impl Traversal<'_> {
    /// `later` was made after the pointers were noted.
    pub(super) fn pass_newcomers(
        &mut self,
        later: &HeapMap,
        memory: &dyn Memory,
        reader: &mut Reader<'_>,
    ) -> Result<()> {
        let mut pointers = std::mem::take(&mut self.newcomers.pointers);
        pointers.retain(|pointer| later.find(pointer.value.get()).is_some());
        // A stale pointer may hit a new block by chance, but it never changes. The head of a growing list does.
        pointers.sort_by_cached_key(|pointer| memory.word(pointer.location.get()) == pointer.value.get());
        reader.forget();
        let mut seen = HashSet::new();
        for Pointer { node, location, value } in pointers {
            let Some(first) = later.find(value.get()).filter(|block| seen.insert(block.id)) else { continue };
            let words = [value.get(), memory.word(location.get() + 8)];
            let mut queue = vec![(node, first.id, Occupancy::guess(first, &words, 0))];
            while let Some((parent, id, occupancy)) = queue.pop() {
                let Some(block) = later.block(id) else { continue };
                let label = if occupancy.is_some() { Label::Table } else { Label::Plain };
                let (node, _) =
                    self.tree.follow(Step { parent, field: 0, class: class_of(block.size), label }, true);
                let from =
                    Referrer { node, block: Some(block), rank: Rank::Stack, has_fields: false, occupancy };
                let seen_before = seen.len();
                reader.uncached(span(block), &mut |address, words| {
                    for (index, &word) in words.iter().enumerate() {
                        if let Some(target) = self.map.find(word) {
                            self.reach(from, target, (address, words, index));
                        } else if let Some(new) = later.find(word).filter(|_| seen.len() < MAX_BLOCKS) {
                            queue.extend(seen.insert(new.id).then_some((node, new.id, None)));
                        }
                    }
                    self.pace.add(words.len())
                })?;
                self.limits.reserve(16 * (seen.len() - seen_before) as u64)?;
            }
        }
        Ok(())
    }
}
