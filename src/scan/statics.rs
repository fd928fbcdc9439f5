//! Lets the words of a large static array share nodes, which the tree would otherwise run out of.
//!
//! The scan has no symbols, so it cannot see where a static ends, and a node is named after its first word. So words
//! share one only if statics have very many pointers, and only with the next ones that lead to blocks of the same
//! size class. The first and the last few of each class never do: they may be small statics beside the array.

use hashbrown::HashMap;

use super::reader::Reader;
use super::referrers::class_of;
use super::{Block, HeapMap, Limits, RootKind, Roots};
use crate::error::Result;

/// About so many nodes are divided among the classes.
const NODES: u64 = 4000;
const EDGE_WORDS: u64 = 16;

/// The size classes that have too many words for a node each.
pub(super) struct Statics(HashMap<u16, Words>);

#[derive(Default)]
struct Words {
    total: u64,
    per_node: u64,
    seen: u64,
    first: u64,
}

impl Statics {
    pub(super) fn count(
        map: &HeapMap,
        roots: &Roots,
        reader: &mut Reader<'_>,
        limits: &dyn Limits,
    ) -> Result<Self> {
        let mut classes = HashMap::<u16, Words>::new();
        for root in roots.areas.iter().filter(|root| root.kind == RootKind::Statics) {
            reader.uncached(root.range.get(), &mut |_, words| {
                for block in words.iter().filter_map(|&word| map.find(word)) {
                    classes.entry(class_of(block.size)).or_default().total += 1;
                }
                limits.check()
            })?;
        }
        // The rare classes come first, and leave what they do not need to the others.
        let (mut sorted, mut nodes_left) = (Vec::from_iter(classes.values_mut()), NODES);
        sorted.sort_unstable_by_key(|words| words.total);
        for (classes_left, words) in (1..=sorted.len() as u64).rev().zip(sorted) {
            let nodes = (nodes_left / classes_left).min(words.total);
            nodes_left -= nodes;
            words.per_node = words.total.div_ceil(nodes.max(1));
        }
        classes.retain(|_, words| words.per_node > 1);
        Ok(Self(classes))
    }

    /// The word whose node the one at `location` goes to. They must be asked for in order.
    pub(super) fn first_word(&mut self, location: u64, target: Block) -> u64 {
        let Some(words) = self.0.get_mut(&class_of(target.size)) else { return location };
        let is_inside = (EDGE_WORDS..words.total.saturating_sub(EDGE_WORDS)).contains(&words.seen);
        if !is_inside || (words.seen - EDGE_WORDS).is_multiple_of(words.per_node) {
            words.first = location;
        }
        words.seen += 1;
        words.first
    }
}
