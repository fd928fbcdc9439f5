//! The paths from the roots, as a tree whose nodes each stand for many blocks.
//!
//! Blocks share a node if they have the same parent and are alike. A list or a tree is one node, since a step that
//! repeats an earlier one goes back to that one's node.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::Limits;
use super::referrers::{MAX_STRUCT_BYTES, class_of};
use crate::error::Result;

pub(crate) type NodeId = u16;

/// Less than this is never reported by itself.
pub(crate) const MIN_BYTES: u64 = 64 << 10;
/// A block of this size gets a node of its own wherever it is.
pub(super) const LARGE_BYTES: u64 = 16 << 10;
/// Beyond this many nodes, only large and shared blocks get new ones.
const MANY_NODES: usize = 20_000;
/// Each of these may still get one child for the rest, and all must fit a [`NodeId`].
const MAX_NODES: usize = 32_000;
const MAX_STEPS: usize = 100_000;
const BYTES_PER_STEP: u64 = 256;
/// How far below a node of many blocks the small ones are told apart.
const MAX_CROWD_DEPTH: u8 = 4;
const MAX_DEPTH: u8 = 48;
/// The longest run of steps that is recognized when it repeats.
const MAX_PERIOD: usize = 6;
const MAX_OTHER_PARENTS: usize = 20_000;

/// What is known of a node's blocks, or what a node without blocks stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Label {
    Plain,
    Table,
    /// A trait object, which this function drops.
    Object(u64),
    /// Reached only by a pointer that looks stale.
    Doubtful,
    /// Whatever else lies below the parent.
    Rest,
    // The others are children of the top.
    /// A tokio task, which this function polls.
    Task(u64),
    /// The word at this address, and in a large array some that follow it. Zero for those that found no room.
    Static(u64),
    /// The offset is into the program's own thread-locals.
    ThreadLocal(Arc<str>, Option<u64>),
    Thread(Arc<str>),
    UnknownMemory,
    /// Its children are topmost blocks, or one block of each cycle.
    Lost,
    /// Only spare capacity points to its children.
    Spare,
    /// They seemed lost, and then a pointer to them turned up.
    Moved,
}

/// From a node to a child.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub(super) parent: NodeId,
    /// Tells the fields of a single block apart. Zero among many blocks.
    pub(super) field: u16,
    pub(super) class: u16,
    pub(super) label: Label,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) parent: NodeId,
    pub(crate) label: Label,
    pub(crate) class: u16,
    pub(crate) blocks: u64,
    pub(crate) bytes: u64,
    /// The blocks that were entered from the parent. The others are further along a list or a tree.
    pub(crate) heads: u64,
    /// If its blocks are hash tables, their entries.
    pub(crate) entries: u64,
    /// For a child of [`Label::Lost`]: the node that points back to it.
    pub(crate) cycle_end: Option<NodeId>,
    /// For such a child: what hung from those of its blocks that were later freed, or found.
    pub(crate) disturbed_bytes: u64,
    /// How often it has been stepped to, which is known before its blocks are read.
    arrivals: u32,
    depth: u8,
    crowd_depth: u8,
}

pub(super) struct Tree {
    pub(super) nodes: Vec<Node>,
    /// Where a step leads, and whether that is a child of its parent.
    steps: HashMap<Step, (NodeId, bool)>,
    /// Some plain steps again, without the cost of hashing a label.
    recent: [(u64, (NodeId, bool)); 256],
    /// A single block's node, and another that points to it.
    other_parents: HashSet<(NodeId, NodeId)>,
    /// For a list's node and a table's: the table's pointers to members that were reached before it.
    indexed: HashMap<(NodeId, NodeId), u64>,
    reserved_steps: usize,
}

impl Node {
    /// The parent of all roots, and of itself.
    pub(crate) const TOP: NodeId = 0;

    /// Each node's bytes, with all that is below it.
    pub(crate) fn totals(nodes: &[Self]) -> Vec<u64> {
        let mut totals = vec![0; nodes.len()];
        for (mut id, node) in nodes.iter().enumerate() {
            while id != usize::from(Self::TOP) {
                totals[id] += node.bytes;
                id = usize::from(nodes[id].parent);
            }
        }
        totals
    }

    pub(crate) fn new(parent: NodeId, label: Label, class: u16) -> Self {
        let (blocks, bytes, heads, entries, cycle_end, disturbed_bytes, arrivals, depth, crowd_depth) =
            Default::default();
        Self {
            parent,
            label,
            class,
            blocks,
            bytes,
            heads,
            entries,
            cycle_end,
            disturbed_bytes,
            arrivals,
            depth,
            crowd_depth,
        }
    }
}

impl Tree {
    pub(super) fn new() -> Self {
        let (steps, other_parents, indexed, reserved_steps) = Default::default();
        let (nodes, recent) = (vec![Node::new(Node::TOP, Label::Plain, 0)], [(u64::MAX, (0, false)); 256]);
        let mut tree = Self { nodes, steps, recent, other_parents, indexed, reserved_steps };
        // These must be there even when the tree is full.
        for label in [Label::UnknownMemory, Label::Lost, Label::Spare, Label::Moved, Label::Static(0)] {
            tree.root(label);
        }
        tree
    }

    /// Accounts for what it has grown by.
    #[inline]
    pub(super) fn reserve(&mut self, limits: &dyn Limits) -> Result<()> {
        const AHEAD: usize = 512;
        while self.steps.len() > self.reserved_steps {
            self.reserved_steps += AHEAD;
            limits.reserve(AHEAD as u64 * BYTES_PER_STEP)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[usize::from(id)]
    }

    #[inline]
    pub(super) fn is_single(&self, id: NodeId) -> bool {
        self.nodes[usize::from(id)].arrivals <= 1
    }

    /// Whether it is single, and no part of one of many blocks.
    #[inline]
    pub(super) fn is_alone(&self, id: NodeId) -> bool {
        self.is_single(id) && self.nodes[usize::from(id)].crowd_depth == 0
    }

    #[inline]
    pub(super) fn is_small(&self, id: NodeId) -> bool {
        self.nodes[usize::from(id)].arrivals <= 1024
    }

    pub(super) fn root(&mut self, label: Label) -> NodeId {
        let is_thread = matches!(label, Label::Thread(_) | Label::ThreadLocal(_, None));
        let step = Step { parent: Node::TOP, field: 0, class: 0, label };
        if self.nodes.len() >= if is_thread { MAX_NODES } else { MANY_NODES }
            && !self.steps.contains_key(&step)
        {
            return self.root(match step.label {
                Label::Static(_) => Label::Static(0),
                Label::ThreadLocal(thread, Some(_)) => Label::ThreadLocal(thread, None),
                _ => Label::UnknownMemory,
            });
        }
        let (id, _) = self.steps.get(&step).copied().unwrap_or_else(|| self.add(step, 0));
        if let node @ Node { label: Label::Task(_), .. } = self.node(id) {
            node.arrivals = node.arrivals.saturating_add(1);
        }
        id
    }

    /// The node that `step` leads to, and whether the block is one of its heads. A block that `stands_out` is
    /// large or shared, and so may well hold more than its neighbours do.
    #[inline]
    pub(super) fn follow(&mut self, step: Step, stands_out: bool) -> (NodeId, bool) {
        let key = u64::from(step.parent) << 32 | u64::from(step.field) << 16 | u64::from(step.class);
        let slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        let is_plain = matches!(step.label, Label::Plain);
        let (id, is_head) = match self.recent[slot] {
            (known, found) if is_plain && known == key => found,
            _ => match self.steps.get(&step).copied() {
                Some(found) if is_plain => {
                    self.recent[slot] = (key, found);
                    found
                }
                found => found.unwrap_or_else(|| self.place(step, stands_out)),
            },
        };
        let arrivals = &mut self.node(id).arrivals;
        *arrivals = arrivals.saturating_add(1);
        (id, is_head)
    }

    #[cold]
    fn place(&mut self, step: Step, stands_out: bool) -> (NodeId, bool) {
        let parent = &self.nodes[usize::from(step.parent)];
        let is_in_crowd = parent.arrivals > 1 || parent.crowd_depth > 0;
        let crowd_depth = if is_in_crowd && !stands_out { parent.crowd_depth.saturating_add(1) } else { 0 };
        let has_room =
            parent.depth < MAX_DEPTH && self.nodes.len() < if stands_out { MAX_NODES } else { MANY_NODES };
        let is_in_rest = parent.label == Label::Rest;
        let found = match self.repeated(&step) {
            Some(earlier) => (earlier, false),
            None if has_room && crowd_depth <= MAX_CROWD_DEPTH && (stands_out || !is_in_rest) => {
                return self.add(step, crowd_depth);
            }
            None if is_in_rest => (step.parent, false),
            None => {
                let rest = Step { parent: step.parent, field: 0, class: 0, label: Label::Rest };
                self.steps.get(&rest).copied().unwrap_or_else(|| self.add(rest, crowd_depth))
            }
        };
        // Not if a later block of this size may stand out, and deserve a node of its own.
        if self.steps.len() < MAX_STEPS && self.nodes[usize::from(found.0)].label != Label::Rest {
            self.steps.insert(step, found);
        }
        found
    }

    /// An ancestor that was reached by the same two sizes. One size alone is too often the same by chance. So are
    /// two, above a large container, which would then lose its entries to whatever leads to it.
    fn repeated(&self, step: &Step) -> Option<NodeId> {
        let node = |id: NodeId| &self.nodes[usize::from(id)];
        let from = node(step.parent).class;
        let above = |&id: &NodeId| (node(id).class < class_of(LARGE_BYTES)).then_some(node(id).parent);
        let ancestors = std::iter::successors(Some(step.parent), above);
        ancestors.take(MAX_PERIOD).take_while(|&id| from != 0 && id != Node::TOP).find(|&id| {
            node(id).class == step.class
                && node(id).label == step.label
                && node(node(id).parent).class == from
        })
    }

    fn add(&mut self, step: Step, crowd_depth: u8) -> (NodeId, bool) {
        let found = (self.nodes.len() as NodeId, true);
        let depth = self.node(step.parent).depth + 1;
        self.nodes.push(Node {
            depth,
            crowd_depth,
            ..Node::new(step.parent, step.label.clone(), step.class)
        });
        self.steps.insert(step, found);
        found
    }

    /// `parent` points to the block of `id` too, and is trusted at least as much as the first that did.
    #[inline]
    pub(super) fn add_other_parent(&mut self, id: NodeId, parent: NodeId) {
        if self.is_single(id) && self.other_parents.len() < MAX_OTHER_PARENTS {
            self.other_parents.insert((id, parent));
        }
    }

    /// `table` has an entry for a block of `list`.
    pub(super) fn add_indexed(&mut self, list: NodeId, table: NodeId) {
        if self.node(list).parent != table && self.indexed.len() < MAX_OTHER_PARENTS {
            *self.indexed.entry((list, table)).or_default() += 1;
        }
    }

    /// One stale word is enough to lead to a whole list. A table that has most of its members is no accident.
    fn give_lists_to_tables(&mut self) {
        let mut indexed = Vec::from_iter(self.indexed.drain());
        indexed.sort_unstable();
        for ((list, table), pointers) in indexed {
            let parent = |id: &NodeId| self.nodes[usize::from(*id)].parent;
            let mut above = std::iter::successors(Some(table), |id| (*id != Node::TOP).then(|| parent(id)));
            let is_free = parent(&list) != Node::TOP && above.all(|id| id != list);
            let node = self.node(list);
            if is_free && 2 * pointers > node.blocks {
                (node.parent, node.heads) = (table, pointers.min(node.blocks));
            }
        }
    }

    /// Gives each single block the plainest of its paths: short, and not by way of one of many blocks.
    pub(super) fn finish(mut self) -> Vec<Node> {
        self.give_lists_to_tables();
        let mut children = vec![Vec::new(); self.nodes.len()];
        let is_movable = |node: &Node| node.blocks == 1 && node.parent != Node::TOP;
        let mut others = Vec::from_iter(self.other_parents.drain());
        others.retain(|&(id, _)| is_movable(&self.nodes[usize::from(id)]));
        others.sort_unstable();
        for (id, parent) in
            self.nodes.iter().zip(0..).skip(1).map(|(node, id)| (id, node.parent)).chain(others)
        {
            children[usize::from(parent)].push(id);
        }
        let mut is_placed = vec![false; self.nodes.len()];
        let mut nearest = std::collections::BTreeSet::from([(0_u32, Node::TOP, Node::TOP)]);
        while let Some((cost, id, parent)) = nearest.pop_first() {
            if std::mem::replace(&mut is_placed[usize::from(id)], true) {
                continue;
            }
            let node = self.node(id);
            node.parent = parent;
            let cost = cost + Self::cost(node);
            nearest.extend(children[usize::from(id)].iter().map(|&child| (cost, child, id)));
        }
        self.nodes
    }

    fn cost(node: &Node) -> u32 {
        match node.label {
            Label::Lost | Label::Spare | Label::Moved | Label::Doubtful | Label::UnknownMemory => 10_000,
            Label::Static(_) => 0,
            // A worker's stack is full of pointers to what its tasks hold.
            Label::Thread(ref name) if name.starts_with("tokio-r") => 60,
            Label::Thread(_) | Label::ThreadLocal(..) => 1,
            Label::Rest => 20,
            // It is newer than the map, and so most likely short-lived.
            _ if node.blocks == 0 => 100,
            Label::Plain if node.bytes / node.blocks > MAX_STRUCT_BYTES => 20,
            _ => 1 + 3 * node.blocks.max(1).ilog2(),
        }
    }
}
