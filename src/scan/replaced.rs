//! Notices a container that has moved during the scan, as a table does when it doubles.
//!
//! Its entries are then split between the old block and the new, and neither has a name. Another scan sees it whole.

use hashbrown::HashMap;

use super::address::Hidden;
use super::referrers::class_of;
use super::tree::{Label, Node, NodeId};

/// A smaller one is not sure to have a record, and is soon outgrown.
pub(super) const MIN_CONTAINER_BYTES: u64 = 32 << 10;
const MIN_HELD_BYTES: u64 = 1 << 20;
const MIN_OF_HEAP_ONE_IN: u64 = 100;
/// If more was missed at first and turned up later, its container has moved unseen.
const MAX_MOVED_ONE_IN: u64 = 10;

/// `before` has the nodes of the large blocks that were recorded at the start, and `recorded` those that still are.
pub(super) fn has_container(
    nodes: &[Node],
    before: &HashMap<Hidden, NodeId>,
    recorded: &HashMap<Hidden, NodeId>,
) -> bool {
    let heap: u64 = nodes.iter().map(|node| node.bytes).sum();
    let min_bytes = MIN_HELD_BYTES.max(heap / MIN_OF_HEAP_ONE_IN);
    let gone =
        before.iter().filter(|(block, _)| !recorded.contains_key(*block)).map(|(_, &id)| usize::from(id));
    let is_new = |&id: &usize| nodes[id].blocks == 0 && nodes[id].class >= class_of(MIN_CONTAINER_BYTES);
    let totals = Node::totals(nodes);
    let holds_much = |id: usize| nodes[id].blocks <= 1 && totals[id] - nodes[id].bytes >= min_bytes;
    let moved = nodes.iter().position(|node| node.label == Label::Moved).map_or(0, |id| totals[id]);
    moved >= min_bytes.max(heap / MAX_MOVED_ONE_IN)
        || gone
            .chain((0..nodes.len()).filter(is_new))
            .filter(|&id| id != usize::from(Node::TOP))
            .any(holds_much)
}
