//! Words that point to no block of the map, and may point to a newer one.

use std::ops::Range;

use super::heap_map::HeapMap;
use super::tree::NodeId;
use super::vtables::is_within;
use super::{Hidden, HiddenRange, Limits, Roots};
use crate::error::Result;

const MAX_POINTERS: usize = 1 << 14;
/// One large buffer full of stale pointers must leave room for the others.
const MAX_IN_A_ROW: usize = 256;
/// The kernel puts a new mapping beside the old ones.
const MAX_DISTANCE: u64 = 64 << 30;

pub(super) struct UnknownPointers {
    /// Where a new block may be, and the mappings within that which are surely not the heap.
    near: HiddenRange,
    elsewhere: Vec<HiddenRange>,
    pub(super) pointers: Vec<Pointer>,
}

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub(super) node: NodeId,
    pub(super) location: Hidden,
    pub(super) value: Hidden,
}

impl UnknownPointers {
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
