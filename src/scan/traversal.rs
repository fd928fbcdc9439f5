//! Follows pointers from the roots, and gives each block that it reaches a node of the tree.
//!
//! A block goes to the best-ranked pointer that has been seen when its turn comes, and is read once.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};

use super::limits::Pace;
use super::occupancy::{Controls, Occupancy};
use super::pending::Pending;
use super::reader::Reader;
use super::referrers::{MAX_STRUCT_BYTES, Owners, class_of};
use super::states::{FETCH_WORDS, Flag, Rank, Referrers, State};
use super::statics::Statics;
use super::tree::{LARGE_BYTES, Label, NodeId, Step, Tree};
use super::unknown_pointers::UnknownPointers;
use super::vtables::Vtables;
use super::{Block, HeapMap, Limits, Memory, Registers, Root, RootKind, Roots};
use crate::error::Result;

/// In a smaller block, unused parts are too few to matter.
const MIN_CONTAINER_BYTES: u64 = 4096;
/// A single block with more pointers than this is an array, and its fields are not told apart.
const MAX_FIELDS: usize = 64;
const NEAR_BYTES: u64 = 16 << 10;

pub(super) struct Traversal<'a> {
    pub(super) map: &'a HeapMap,
    pub(super) limits: &'a dyn Limits,
    pub(super) pace: Pace<'a>,
    pub(super) states: Vec<State>,
    pub(super) owners: Owners,
    pub(super) pending: Pending,
    pub(super) tree: Tree,
    pub(super) unknown: UnknownPointers,
    /// While the blocks below one lost block are placed: that block, and its node.
    pub(super) leader: Option<(u32, NodeId)>,
    pub(super) freed_bytes: u64,
    vtables: Vtables<'a>,
    controls: Controls<'a>,
    /// Of the containers that are pending.
    occupancies: HashMap<u32, Occupancy>,
}

/// The memory that is being read.
#[derive(Clone, Copy)]
pub(super) struct Referrer {
    pub(super) node: NodeId,
    pub(super) block: Option<Block>,
    /// The rank by which it was reached.
    pub(super) rank: Rank,
    pub(super) has_fields: bool,
    /// See [`Rank::Loose`].
    pub(super) is_loose: bool,
    /// A table of a list's members, as an LRU cache has.
    pub(super) is_index: bool,
    pub(super) occupancy: Option<Occupancy>,
}

impl Referrer {
    fn root(node: NodeId, rank: Rank) -> Self {
        let is_loose = rank == Rank::Loose;
        Self { node, block: None, rank, has_fields: is_loose, is_loose, is_index: false, occupancy: None }
    }
}

impl<'a> Traversal<'a> {
    pub(super) fn new(
        (memory, map, roots): (&'a dyn Memory, &'a HeapMap, &'a Roots),
        reader: &mut Reader<'_>,
        limits: &'a dyn Limits,
    ) -> Result<Self> {
        let mut states = State::for_blocks(map.id_limit(), limits)?;
        let pending = Pending::new(map.id_limit(), limits)?;
        Ok(Self {
            map,
            limits,
            pace: Pace::new(limits),
            owners: Owners::learn(map, roots, reader, &mut states, limits)?,
            states,
            pending,
            tree: Tree::new(),
            unknown: UnknownPointers::new(map, roots, limits)?,
            leader: None,
            freed_bytes: 0,
            vtables: Vtables::new(memory, roots),
            controls: Controls::new(memory),
            occupancies: HashMap::new(),
        })
    }

    pub(super) fn start_from(&mut self, roots: &Roots, reader: &mut Reader<'_>) -> Result<()> {
        let mut statics = Statics::count(self.map, roots, reader, self.limits)?;
        for root in roots.areas.iter().filter(|root| root.kind != RootKind::DeadStack) {
            reader.uncached(root.range.get(), &mut |address, words| {
                self.read_root(root, &mut statics, address, words)
            })?;
        }
        roots.registers.iter().for_each(|registers| self.read_registers(registers));
        Ok(())
    }

    fn read_root(&mut self, root: &Root, statics: &mut Statics, address: u64, words: &[u64]) -> Result<()> {
        for (index, &word) in words.iter().enumerate() {
            let (location, target) = (address + 8 * index as u64, self.map.find(word));
            if target.is_none() && (root.kind == RootKind::Other || !self.unknown.may_be_one(word)) {
                continue;
            }
            let (label, rank) = match &root.kind {
                RootKind::Statics => {
                    let first = target.map_or(location, |target| statics.first_word(location, target));
                    (Label::Static(first), Rank::Static)
                }
                RootKind::ThreadLocals { thread, program_offset } => {
                    let offset = program_offset.map(|first| first + location - root.range.get().start);
                    // glibc keeps a thread's argument here long after it has been freed.
                    (Label::ThreadLocal(thread.clone(), offset), Rank::Loose)
                }
                RootKind::Stack { thread } => (Label::Thread(thread.clone()), Rank::Loose),
                RootKind::DeadStack | RootKind::Other => (Label::UnknownMemory, Rank::Unknown),
            };
            let node = self.tree.root(label);
            match target {
                Some(target) => self.reach(&Referrer::root(node, rank), target, (address, words, index)),
                None => self.unknown.note(node, location, word),
            }
        }
        self.tree.reserve(self.limits)?;
        self.pace.add(words.len())
    }

    pub(super) fn read_registers(&mut self, registers: &Registers) {
        for word in registers.values.iter().map(|value| value.get()) {
            let Some(target) = self.map.find(word) else { continue };
            let node = self.tree.root(Label::Thread(registers.thread.clone()));
            let from = Referrer { has_fields: false, ..Referrer::root(node, Rank::Loose) };
            self.reach(&from, target, (0, &[word], 0));
        }
    }

    /// Reads the pending blocks of rank `worst` or better, and all that they lead to. Gives their bytes.
    pub(super) fn drain(&mut self, worst: Rank, reader: &mut Reader<'_>) -> Result<u64> {
        let mut bytes = 0;
        while let Some(id) = self.pending.pop(worst, &self.states) {
            self.states[id as usize].set(Flag::Done, true);
            let Some(block) = self.map.block(id) else { continue };
            reader
                .new_page(block.start)
                .unwrap_or_default()
                .as_chunks()
                .0
                .iter()
                .for_each(|it| self.fetch(it));
            let mut from = None;
            reader.block(span(block), |address, words| {
                let from = &*from.get_or_insert_with(|| {
                    self.enter(block, if address == block.start { words } else { &[] })
                });
                self.read_piece(from, address, words);
                self.pace.add(words.len())
            })?;
            if from.is_none() {
                self.enter(block, &[]);
            }
            self.tree.reserve(self.limits)?;
            bytes += block.size;
        }
        Ok(bytes)
    }

    #[inline]
    fn fetch(&self, words: &[u64; FETCH_WORDS]) {
        State::fetch(&self.states, self.map, words, |id| self.pending.ranks_near(id) as u8);
    }

    /// Counts a block in its node.
    #[inline(always)]
    fn enter(&mut self, block: Block, first_words: &[u64]) -> Referrer {
        let state = self.states[block.id as usize];
        let (rank, mut id, mut is_head) =
            (state.rank().unwrap_or(Rank::Lost), state.tag(), state.is(Flag::Head));
        let step = |parent, label| Step { parent, field: 0, class: class_of(block.size), label };
        // The runtime holds each task until it ends, so how the scan came by one says nothing.
        let poll = self.vtables.poll_of(block, first_words).filter(|_| rank < Rank::Spare);
        if let Some(poll) = poll {
            (id, is_head) = (self.tree.root(Label::Task(poll)), true);
        } else if rank == Rank::Doubtful && is_head {
            (id, is_head) = self.tree.follow(step(id, Label::Doubtful), true);
        }
        let state = &mut self.states[block.id as usize];
        state.set_tag(id);
        state.set(Flag::Head, is_head);
        let occupancy = if self.occupancies.is_empty() { None } else { self.occupancies.remove(&block.id) };
        let entries = occupancy.and_then(|occupancy| self.controls.count(block, occupancy));
        let node = self.tree.node(id);
        node.blocks += 1;
        node.bytes += block.size;
        node.heads += u64::from(is_head);
        node.entries += entries.unwrap_or(0);
        let has_fields = self.tree.is_single(id)
            && occupancy.is_none()
            && block.size <= LARGE_BYTES
            && first_words.iter().filter_map(|&word| self.map.find(word)).nth(MAX_FIELDS).is_none();
        let is_loose = poll.is_some() || block.size > MAX_STRUCT_BYTES && !has_fields && occupancy.is_none();
        let is_index = occupancy.is_some_and(|it| self.is_index(block, it, first_words));
        Referrer { node: id, block: Some(block), rank, has_fields, is_loose, is_index, occupancy }
    }

    /// Whether nearly each entry of a table leads to a list's member of its own, which stale words do not. A list that
    /// is reordered during the scan cannot be walked from its ends, so its table must take it before they do.
    fn is_index(&mut self, block: Block, table: Occupancy, first_words: &[u64]) -> bool {
        const ENTRIES: Range<usize> = 8..256;
        let (mut members, mut others) = (HashSet::new(), 0);
        for (offset, words) in table.buckets(first_words) {
            if members.len() == ENTRIES.end || others > ENTRIES.start + members.len() {
                break;
            }
            if self.controls.is_spare(block, table, block.start + offset) {
                continue;
            }
            let is_member = |it: &State| it.referrers() == Referrers::Neighbours;
            let mut targets =
                words.iter().filter_map(|&word| self.map.find(word).filter(|it| it.start == word));
            let has_one = targets
                .any(|it| self.states.get(it.id as usize).is_some_and(is_member) && members.insert(it.id));
            others += usize::from(!has_one);
        }
        members.len() >= ENTRIES.start.max(3 * others)
    }

    #[inline(always)]
    fn read_piece(&mut self, from: &Referrer, address: u64, words: &[u64]) {
        let may_note = self.tree.is_small(from.node) && from.rank <= Rank::IntoList;
        for (index, &word) in words.iter().enumerate() {
            if index.is_multiple_of(FETCH_WORDS)
                && let Some(ahead) = words[index..].first_chunk()
            {
                self.fetch(ahead);
            }
            if let Some(target) = self.map.find(word) {
                self.reach(from, target, (address, words, index));
            } else if may_note && self.unknown.may_be_one(word) {
                let location = address + 8 * index as u64;
                if !self.is_spare(from, location) {
                    self.unknown.note(from.node, location, word);
                }
            }
        }
    }

    /// `words[index]` points into `target`, and `words` are at `address`.
    #[inline]
    pub(super) fn reach(
        &mut self,
        from: &Referrer,
        target: Block,
        (address, words, index): (u64, &[u64], usize),
    ) {
        let Some(state) = self.states.get_mut(target.id as usize) else { return };
        let (location, pointer) = (address + 8 * index as u64, words[index]);
        // A block that was written since the referrers were counted has new stale words.
        if state.rank().is_none()
            && state.referrers() == Referrers::Sole
            && from.rank < Rank::Spare
            && self.owners.is_beside_owner(state.tag(), from.block, location, pointer, target)
        {
            state.set_referrers(Referrers::Owner);
        }
        let state = *state;
        if state.is(Flag::Done)
            && state.referrers() == Referrers::Sole
            && from.rank < Rank::Spare
            && !state.has_rank(Rank::Lost)
        {
            return;
        }
        let is_container = target.size >= MIN_CONTAINER_BYTES || from.has_fields || from.block.is_none();
        let occupancy = is_container.then(|| Occupancy::guess(target, words, index)).flatten();
        let is_table = matches!(occupancy, Some(Occupancy::Table { .. }));
        let Some(rank) = self.rank(from, location, pointer, target, is_table) else { return };
        if let Some((leader, node)) = self.leader.filter(|&(leader, _)| leader == target.id) {
            if from.block.is_some_and(|block| block.id != leader) {
                self.tree.node(node).cycle_end.get_or_insert(from.node);
            }
            return;
        }
        match state.rank() {
            Some(Rank::Link) if rank == Rank::Link && from.is_index => {
                return self.tree.add_indexed(state.tag(), from.node);
            }
            Some(Rank::Lost) if rank < Rank::Lost => self.take_back(target),
            Some(known)
                if (Rank::Static..=Rank::IntoList).contains(&known)
                    && (rank == known || rank < known && state.is(Flag::Done)) =>
            {
                return self.tree.add_other_parent(state.tag(), from.node);
            }
            Some(known) if known <= rank || state.is(Flag::Done) => return,
            _ => {}
        }
        let mut step =
            Step { parent: from.node, field: 0, class: class_of(target.size), label: Label::Plain };
        if is_table {
            step.label = Label::Table;
        } else if let Some(&next) = words.get(index + 1).filter(|_| pointer == target.start) {
            step.label = self.vtables.drop_of(target, next).map_or(Label::Plain, Label::Object);
        }
        if from.has_fields {
            step.field = (location / 8) as u16 | 1 << 15;
        }
        if rank == Rank::Spare && from.rank < Rank::Spare {
            (step.parent, step.field) = (self.tree.root(Label::Spare), 0);
        }
        // Most doubtful pointers are outranked later, so they get their node only when their turn comes.
        let (node, is_head) = if rank == Rank::Doubtful {
            (from.node, true)
        } else {
            self.tree.follow(step, state.referrers() != Referrers::Sole || target.size >= LARGE_BYTES)
        };
        match occupancy {
            Some(occupancy) => drop(self.occupancies.insert(target.id, occupancy)),
            None if state.rank().is_some() => drop(self.occupancies.remove(&target.id)),
            None => {}
        }
        self.claim(target.id, node, is_head, rank);
        let is_near = from.block.is_some_and(|block| block.start.abs_diff(target.start) < NEAR_BYTES);
        self.pending.push(target.id, rank, is_near && rank <= from.rank);
    }

    #[inline]
    pub(super) fn claim(&mut self, id: u32, node: NodeId, is_head: bool, rank: Rank) {
        let state = &mut self.states[id as usize];
        state.set_tag(node);
        state.set(Flag::Head, is_head);
        state.set_rank(Some(rank));
    }

    /// `None` for a pointer that is not followed.
    #[inline]
    fn rank(
        &mut self,
        from: &Referrer,
        location: u64,
        pointer: u64,
        target: Block,
        is_table: bool,
    ) -> Option<Rank> {
        let looks_stale = self.looks_stale(from.block, location, pointer, target);
        match from.rank {
            Rank::Lost => return (!looks_stale).then_some(Rank::Lost),
            Rank::Spare => return Some(Rank::Spare),
            _ if self.is_spare(from, location) => return Some(Rank::Spare),
            _ if looks_stale => return Some(Rank::Doubtful),
            _ => {}
        }
        let is_link = from.block.is_some_and(|block| class_of(block.size) == class_of(target.size));
        let state = self.states[target.id as usize];
        let has_neighbour = state.rank().map_or(state.is(Flag::Head), |rank| rank == Rank::IntoList);
        Some(match state.referrers() {
            _ if from.block.is_none() && from.rank == Rank::Unknown => Rank::Unknown,
            Referrers::Sole | Referrers::Owner => Rank::Owner,
            _ if from.block.is_none() && !from.is_loose => from.rank,
            _ if is_link && (from.rank == Rank::Link || self.tree.is_alone(from.node)) => Rank::Link,
            _ if is_link => Rank::Crowd,
            Referrers::Neighbours if from.is_index => Rank::Link,
            Referrers::Neighbours if from.is_loose || !from.has_fields => Rank::IntoList,
            _ if from.is_loose && has_neighbour => Rank::IntoList,
            _ if pointer != target.start && !is_table => Rank::Interior,
            _ if from.is_loose => Rank::Loose,
            _ if from.has_fields => Rank::Shared,
            _ if from.block.is_some_and(|it| self.owners.is_exclusive(it, location, pointer, target)) => {
                Rank::Exclusive
            }
            _ => Rank::Crowd,
        })
    }

    /// Whether `target` seems to be owned by another kind of pointer than this.
    #[inline(always)]
    pub(super) fn looks_stale(
        &self,
        from: Option<Block>,
        location: u64,
        pointer: u64,
        target: Block,
    ) -> bool {
        self.states[target.id as usize].referrers() == Referrers::Owner
            && !self.owners.include(from, location, pointer, target)
    }

    #[inline]
    fn is_spare(&mut self, from: &Referrer, location: u64) -> bool {
        from.block
            .zip(from.occupancy)
            .is_some_and(|(block, used)| self.controls.is_spare(block, used, location))
    }

    /// Takes a lost block out of its node, as if it had never been reached.
    pub(super) fn take_back(&mut self, block: Block) {
        let state = &mut self.states[block.id as usize];
        let node = self.tree.node(state.tag());
        node.blocks -= 1;
        node.bytes -= block.size;
        node.heads -= u64::from(state.is(Flag::Head));
        state.set(Flag::Done, false);
        state.set_rank(None);
    }
}

pub(super) fn span(block: Block) -> Range<u64> {
    block.start..block.start + block.size
}
