//! Finds the way through blocks that are newer than the map.
//!
//! The application goes on allocating. A list that grows at its front is reached only through its newest nodes, and a
//! table that has just doubled is itself new. So pointers to no known block are noted, and tried again on a later map.
//! The new blocks are hops, and their bytes are not counted.

use hashbrown::HashSet;

use super::occupancy::Occupancy;
use super::reader::Reader;
use super::referrers::class_of;
use super::states::Rank;
use super::traversal::{Referrer, Traversal, span};
use super::tree::{Label, Step};
use super::unknown_pointers::Pointer;
use super::{HeapMap, Memory};
use crate::error::Result;

const MAX_BLOCKS: usize = 1 << 20;

impl Traversal<'_> {
    /// `later` was made after the pointers were noted.
    pub(super) fn pass_newcomers(
        &mut self,
        later: &HeapMap,
        memory: &dyn Memory,
        reader: &mut Reader<'_>,
    ) -> Result<()> {
        let mut pointers = std::mem::take(&mut self.unknown.pointers);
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
                let from = Referrer {
                    node,
                    block: Some(block),
                    rank: Rank::Loose,
                    has_fields: false,
                    is_loose: false,
                    is_index: false,
                    occupancy,
                };
                let seen_before = seen.len();
                reader.uncached(span(block), &mut |address, words| {
                    for (index, &word) in words.iter().enumerate() {
                        if let Some(target) = self.map.find(word) {
                            self.reach(&from, target, (address, words, index));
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
