//! Finds a path from a root to each block of a running process's heap.
//!
//! The scan is conservative: any aligned word that could be a pointer counts as one. The process is neither stopped
//! nor forked. It is read through [`Memory`] alone, and whatever is read may be torn or out of date.
//!
//! 1. `heap_map` finds the live blocks in the allocator's own tables.
//! 2. `referrers` reads them all, to learn which kinds of pointer own and which are stale.
//! 3. `traversal` follows pointers from the roots, the most trusted first, and builds a `tree` of paths.
//! 4. `newcomers` gets past the blocks that were allocated meanwhile.
//! 5. `lost` groups what is left, and searches for pointers to it again.
//!
//! # Invariants
//!
//! - Each block of the first map is counted in one node, or in none if it was seen to be freed.
//! - Every pointer is followed in the end, however little it is trusted. So in a heap that stands still, a block is
//!   lost only if no word outside free memory leads to it.
//! - The result has no word of the process's memory but the addresses of functions and statics.

mod address;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod heap_map;
mod limits;
mod lost;
mod memory;
mod newcomers;
mod occupancy;
mod pending;
mod process;
mod reader;
mod referrers;
mod replaced;
mod roots;
mod scanned;
mod states;
mod statics;
#[cfg(test)]
mod tests;
#[allow(dead_code, reason = "only the command reads another process")]
pub(crate) mod thread_stack;
mod traversal;
mod tree;
mod unknown_pointers;
mod vtables;

pub(crate) use self::address::{Hidden, HiddenRange};
pub(crate) use self::heap_map::{Block, HeapMap};
pub(crate) use self::limits::Limits;
use self::limits::Temporary;
pub(crate) use self::memory::{Buffer, Memory};
pub(crate) use self::process::Process;
use self::reader::Reader;
pub(crate) use self::roots::{Interrupt, Registers, Root, RootKind, Roots};
pub(crate) use self::scanned::{RecordedBlocks, Scan, ScannedHeap};
use self::states::Rank;
use self::traversal::Traversal;
pub(crate) use self::tree::{Label, MIN_BYTES, Node, NodeId};
use crate::error::Result;

pub(crate) fn scan(process: &dyn Process, limits: &dyn Limits) -> Result<Scan> {
    let limits = &Temporary::new(limits);
    limits.reserve(Reader::BYTES)?;
    let (memory, map) = (process.memory(), process.map(limits)?);
    let mut containers = process.recorded();
    containers
        .retain(|it| map.find(it.get()).is_some_and(|block| block.size >= replaced::MIN_CONTAINER_BYTES));
    containers.shrink_to_fit();
    let roots = process.roots(&map, Interrupt::Running)?;
    let reader = &mut Reader::new(memory, map.areas());
    let mut traversal = Traversal::new((memory, &map, &roots), reader, limits)?;
    reader.forget();
    traversal.start_from(&roots, reader)?;
    traversal.drain(Rank::IntoList, reader)?;
    if !traversal.unknown.is_empty() {
        let for_map = Temporary::new(limits);
        traversal.pass_newcomers(&process.map(&for_map)?, memory, reader)?;
    }
    traversal.drain(Rank::Spare, reader)?;
    let large = traversal.group_lost(reader)?;
    let has_registers = traversal.confirm_lost(&large, process, reader)?;
    traversal.note_disturbed(&large);
    let node =
        |address: Hidden| Some((address, traversal.states[map.find(address.get())?.id as usize].tag()));
    let recorded = process.recorded().into_iter().filter_map(node).collect();
    let containers = containers.into_iter().filter_map(node).collect();
    let (freed_bytes, nodes) = (traversal.freed_bytes, traversal.tree.finish());
    let has_moved_container = replaced::has_container(&nodes, &containers, &recorded);
    Ok(Scan { nodes, recorded, freed_bytes, has_moved_container, has_registers })
}
