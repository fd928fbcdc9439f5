//! Groups the blocks that no root leads to, and makes sure that they are lost.
//!
//! The application runs during a scan, so a pointer may move from memory that is yet to be read into memory that has
//! been. What seems lost is therefore sought again, several times, in all memory. Nobody can move a pointer to a block
//! that is truly lost. So any pointer to it is stale: it is in free memory, and stays where it is.

use std::ops::Range;
use std::time::{Duration, Instant};

use hashbrown::HashSet;

use super::limits::Temporary;
use super::process::Process;
use super::reader::Reader;
use super::referrers::{MAX_STRUCT_BYTES, class_of};
use super::states::{Flag, Rank};
use super::traversal::{Traversal, span};
use super::tree::{Label, MIN_BYTES, Node, NodeId, Step};
use super::{Block, HeapMap, HiddenRange, Interrupt, RootKind};
use crate::error::Result;

const MIN_PASSES: usize = 2;
const MAX_PASSES: usize = 8;
/// No further pass begins after this.
const TIME_FOR_PASSES: Duration = Duration::from_millis(500);

/// What is found is followed after so many bytes, before the application has gone further.
const BYTES_PER_STEP: u64 = 256 << 10;

/// A lost block with [`MIN_BYTES`] or more below it.
pub(super) struct Piece {
    top: u32,
    node: NodeId,
    bytes: u64,
}

/// The stale pointers that a pass has seen, as a Bloom filter. A collision only hides a change.
struct StalePointers(Vec<u64>);

impl Traversal<'_> {
    pub(super) fn group_lost(&mut self, reader: &mut Reader<'_>) -> Result<Vec<Piece>> {
        self.find_leaders(reader)?;
        let (parent, mut large) = (self.tree.root(Label::Lost), Vec::new());
        // A second round takes what the application's changes have hidden from the first.
        for is_any_a_leader in [false, true] {
            for id in 0..self.map.id_limit() {
                let state = self.states[id as usize];
                if state.rank().is_some() || !state.is(Flag::Head) && !is_any_a_leader {
                    continue;
                }
                let Some(block) = self.map.block(id) else { continue };
                let node = self.start_at(block, parent, Rank::Lost);
                self.leader = Some((id, node));
                let bytes = self.drain(Rank::Lost, reader)?;
                large.extend((bytes >= MIN_BYTES).then_some(Piece { top: id, node, bytes }));
            }
        }
        self.leader = None;
        Ok(large)
    }

    fn start_at(&mut self, block: Block, parent: NodeId, rank: Rank) -> NodeId {
        let step = Step { parent, field: 0, class: class_of(block.size), label: Label::Plain };
        let (node, is_head) = self.tree.follow(step, true);
        self.claim(block.id, node, is_head, rank);
        self.pending.push(block.id, rank, true);
        node
    }

    /// Leaves [`Flag::Head`] on each topmost block, and on one block of each topmost cycle. A block leads until it is
    /// reached from a later one.
    fn find_leaders(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        for first in 0..self.map.id_limit() {
            if self.states[first as usize].rank().is_some() || self.map.block(first).is_none() {
                continue;
            }
            self.claim(first, Node::TOP, true, Rank::Lost);
            self.pending.push(first, Rank::Lost, true);
            while let Some(id) = self.pending.pop(Rank::Lost, &self.states) {
                self.states[id as usize].set(Flag::Done, true);
                let Some(block) = self.map.block(id) else { continue };
                reader.block(span(block), |address, words| {
                    for (location, &word) in (address..).step_by(8).zip(words) {
                        let Some(target) = self.map.find(word).filter(|target| target.id != first) else {
                            continue;
                        };
                        let rank = self.states[target.id as usize].rank();
                        if rank.is_some_and(|rank| rank != Rank::Lost)
                            || self.looks_stale(Some(block), location, word, target)
                        {
                            continue;
                        }
                        self.claim(target.id, Node::TOP, false, Rank::Lost);
                        if rank.is_none() {
                            self.pending.push(target.id, Rank::Lost, false);
                        }
                    }
                    self.pace.add(words.len())
                })?;
            }
        }
        for state in self.states.iter_mut().filter(|state| state.has_rank(Rank::Lost)) {
            state.set_rank(None);
            state.set(Flag::Done, false);
        }
        Ok(())
    }

    /// `large` is from [`Self::group_lost`]. Gives false if one of those may be in a register that was not read.
    pub(super) fn confirm_lost(
        &mut self,
        large: &[Piece],
        process: &dyn Process,
        reader: &mut Reader<'_>,
    ) -> Result<bool> {
        let (began, mut stale) = (Instant::now(), None);
        for pass in 0..MAX_PASSES {
            if !self.is_worth_confirming(process) {
                return Ok(true);
            }
            if pass >= MIN_PASSES && began.elapsed() > TIME_FOR_PASSES {
                break;
            }
            let stale = match &mut stale {
                Some(stale) => stale,
                none => none.insert(StalePointers::new(self)?),
            };
            self.search_again(process, reader, stale, pass == 0)?;
        }
        // Registers can hide only a few pointers. Unless one could matter, no thread's wait is cut short for them.
        let is_large_lost = |this: &Self| large.iter().any(|piece| this.is_lost(piece.top));
        if !is_large_lost(self) || !self.is_worth_confirming(process) {
            return Ok(true);
        }
        let roots = process.roots(self.map, Interrupt::All)?;
        roots.registers.iter().for_each(|registers| self.read_registers(registers));
        self.drain(Rank::Spare, reader)?;
        Ok(roots.unread_threads == 0 || !is_large_lost(self))
    }

    /// Nobody can free a lost block, or point to it. So what hangs from one that was is in use, found or not.
    pub(super) fn note_disturbed(&mut self, large: &[Piece]) {
        for piece in large {
            if !self.is_lost(piece.top) {
                self.tree.node(piece.node).disturbed_bytes += piece.bytes;
            }
        }
    }

    fn is_lost(&self, id: u32) -> bool {
        self.states[id as usize].has_rank(Rank::Lost)
    }

    /// Lost memory is reported only where a recorded block shows that it is the application's, and has lived through
    /// the scan.
    fn is_worth_confirming(&self, process: &dyn Process) -> bool {
        let nodes = &self.tree.nodes;
        let parent = |id: NodeId| nodes[usize::from(id)].parent;
        let group = |id| {
            std::iter::successors(Some(id), |&id| Some(parent(id)))
                .find(|&id| parent(parent(id)) == Node::TOP)
        };
        let recorded = process.recorded().into_iter().filter_map(|address| self.map.find(address.get()));
        let lost = recorded.filter(|block| self.is_lost(block.id));
        let groups: HashSet<_> = lost.map(|block| group(self.states[block.id as usize].tag())).collect();
        let within =
            nodes.iter().zip(0..).filter(|(_, id)| !groups.is_empty() && groups.contains(&group(*id)));
        within.map(|(node, _)| node.bytes).sum::<u64>() >= MIN_BYTES
    }

    fn search_again(
        &mut self,
        process: &dyn Process,
        reader: &mut Reader<'_>,
        stale: &mut StalePointers,
        is_first: bool,
    ) -> Result<()> {
        let for_map = Temporary::new(self.limits);
        let later = process.map(&for_map)?;
        let roots = process.roots(&later, Interrupt::Tolerant)?;
        self.drop_freed(&later);
        reader.forget();
        roots.registers.iter().for_each(|registers| self.read_registers(registers));
        self.drain(Rank::Spare, reader)?;
        let outside = roots.areas.iter().map(|root| (root.range, root.kind != RootKind::DeadStack));
        for (range, is_in_use) in outside.chain(later.areas().iter().map(|&area| (area, false))) {
            let mut written = Vec::new();
            process.memory().for_each_written(range.get(), &mut |part| written.push(HiddenRange::new(part)));
            let steps = |part: HiddenRange| {
                let Range { start, end } = part.get();
                (start..end).step_by(BYTES_PER_STEP as usize).map(move |at| at..end.min(at + BYTES_PER_STEP))
            };
            for step in written.into_iter().flat_map(steps) {
                reader.uncached(step, &mut |address, words| {
                    for (location, &word) in (address..).step_by(8).zip(words) {
                        let Some(target) = self.map.find(word).filter(|target| self.is_lost(target.id))
                        else {
                            continue;
                        };
                        let source = self.map.find(location);
                        if source.is_some_and(|source| self.is_lost(source.id)) {
                            continue;
                        }
                        let is_live = later.find(location).is_some();
                        if is_in_use || is_live || stale.insert(location, word) && !is_first {
                            self.rescue(target, source.filter(|_| is_live));
                        }
                    }
                    self.pace.add(words.len())
                })?;
                reader.forget();
                self.drain(Rank::Spare, reader)?;
            }
        }
        Ok(())
    }

    /// A word of a single struct that has changed is a true pointer, such as the head of a busy queue.
    fn rescue(&mut self, block: Block, source: Option<Block>) {
        self.take_back(block);
        let holder = source.filter(|source| source.size <= MAX_STRUCT_BYTES).and_then(|source| {
            let state = self.states[source.id as usize];
            let is_held = state.is(Flag::Done) && state.rank()? <= Rank::IntoList && state.tag() != Node::TOP;
            Some(state.tag()).filter(|&node| is_held && self.tree.is_alone(node))
        });
        let (parent, rank) =
            holder.map_or((self.tree.root(Label::Moved), Rank::Spare), |node| (node, Rank::Owner));
        self.start_at(block, parent, rank);
    }

    /// What they pointed to may be another's by now, which the pass finds out.
    fn drop_freed(&mut self, later: &HeapMap) {
        for id in 0..self.map.id_limit() {
            let Some(block) = self.is_lost(id).then(|| self.map.block(id)).flatten() else { continue };
            if later.find(block.start).is_none_or(|now| span(now) != span(block)) {
                self.take_back(block);
                self.freed_bytes += block.size;
                self.claim(id, Node::TOP, false, Rank::Owner);
                self.states[id as usize].set(Flag::Done, true);
            }
        }
    }
}

impl StalePointers {
    fn new(traversal: &Traversal<'_>) -> Result<Self> {
        let words = (traversal.states.len() / 64).max(1 << 14);
        traversal.limits.reserve(8 * words as u64)?;
        Ok(Self(vec![0; words]))
    }

    /// Says whether it is new.
    fn insert(&mut self, location: u64, value: u64) -> bool {
        let hash = (location.rotate_left(29) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (index, bit) = ((hash >> 38) as usize % self.0.len(), 1 << (hash >> 32 & 63));
        let is_new = self.0[index] & bit == 0;
        self.0[index] |= bit;
        is_new
    }
}
