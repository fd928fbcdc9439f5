//! What a scan gives: paths, and the stacks of some blocks on them.

use hashbrown::HashMap;

use super::address::Hidden;
use super::tree::{Node, NodeId};
use crate::profile::Profile;

pub(crate) struct Scan {
    /// The first is [`Node::TOP`].
    pub(crate) nodes: Vec<Node>,
    /// The node of each recorded block that has lived through the scan.
    pub(crate) recorded: HashMap<Hidden, NodeId>,
    /// Of the blocks that were seen to be freed meanwhile, and are in no node.
    pub(crate) freed_bytes: u64,
    /// A block that holds much was replaced meanwhile.
    pub(crate) has_moved_container: bool,
    /// False if a large lost block may be in a register that could not be read.
    pub(crate) has_registers: bool,
}

pub(crate) struct ScannedHeap {
    pub(crate) scan: Scan,
    /// With addresses, and no names. Its values are zero.
    pub(crate) stacks: Profile,
    pub(crate) records: Vec<RecordedBlocks>,
    /// The mean number of bytes between samples.
    pub(crate) interval: u64,
}

/// The recorded blocks of one stack in one node.
pub(crate) struct RecordedBlocks {
    pub(crate) node: NodeId,
    /// A sample of [`ScannedHeap::stacks`].
    pub(crate) stack: usize,
    /// What they stand for. Zero if they were recorded for their names alone.
    pub(crate) objects: f64,
    pub(crate) bytes: f64,
}
