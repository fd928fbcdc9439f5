//! Joins a scan's nodes to the stacks of the samples and the witnesses in them.

use std::time::Duration;

use hashbrown::HashMap;
use heaplens_recorder::records::Block;
use heaplens_recorder::sites::SiteId;

use super::ledger_view::LedgerView;
use super::samples::Blocks;
use super::site_reader::{SiteReader, split_by_budget};
use crate::error::{Error, Result};
use crate::profile::{Metric, Period, Profile};
use crate::scan::{Hidden, Node, NodeId, RecordedBlocks, Scan, ScannedHeap};

/// A leak that goes on shows its small blocks in this time, and they are recorded for their names.
pub(crate) const LISTENING_TIME: Duration = Duration::from_millis(750);
/// A node with less below it is never a hop, so its witnesses are not worth their names.
const MIN_BYTES_FOR_NAME: u64 = 2048;

pub(crate) fn scan_twice_if_moved(once: impl Fn() -> Result<ScannedHeap>) -> Result<ScannedHeap> {
    let mut heap = once()?;
    if heap.scan.has_moved_container {
        // If there is no time or no room for it, the first will do.
        heap = once().unwrap_or(heap);
    }
    if heap.scan.has_moved_container {
        heap.stacks.note("Much moved during the scan, so an entry may be split or unnamed. Ask again.");
    }
    Ok(heap)
}

/// `lasting` are the blocks that have stayed as they were since before the scan.
pub(crate) fn join(
    scan: Scan,
    LedgerView { ledger, path_label, interval }: &LedgerView,
    lasting: Blocks<'_>,
    budget: Option<u64>,
) -> Result<ScannedHeap> {
    let totals = Node::totals(&scan.nodes);
    let mut sums = HashMap::<(NodeId, SiteId), [f64; 2]>::new();
    lasting(&mut |(address, Block { site, bytes, detail })| {
        let (node, weight) = (scan.recorded.get(&Hidden::new(address as u64)), f64::from_bits(detail));
        let is_wanted = |&&node: &&NodeId| weight > 0.0 || totals[usize::from(node)] >= MIN_BYTES_FOR_NAME;
        if let Some(&node) = node.filter(|node| **node != Node::TOP).filter(is_wanted) {
            let sum = sums.entry((node, site)).or_default();
            *sum = [sum[0] + weight, sum[1] + weight * bytes as f64];
        }
    });
    let mut rows_in_node = vec![0_u64; totals.len()];
    sums.keys().for_each(|&(node, _)| rows_in_node[usize::from(node)] += 1);
    // A witness weighs nothing, but it may be all that names the holder of everything.
    let worth = |&((node, _), [_, bytes]): &((NodeId, SiteId), [f64; 2])| {
        bytes as u64 + totals[usize::from(node)] / rows_in_node[usize::from(node)]
    };
    let mut rows = Vec::from_iter(sums);
    rows.sort_unstable_by_key(|(key, _)| *key);
    let mut stacks = Profile { period: Some(Period::bytes(*interval)), ..Profile::new(Metric::live_heap()) };
    let (mut sites, mut records) = (SiteReader::new(ledger, path_label), Vec::new());
    for &((node, site), [objects, bytes]) in split_by_budget(&mut rows, budget, worth, &mut stacks).0 {
        let (stack, labels) = sites.read(site, &mut stacks);
        records.push(RecordedBlocks {
            node,
            stack: stacks.samples.add(stack, labels, &[0, 0]),
            objects,
            bytes,
        });
    }
    if ledger.was_cleared() {
        return Err(Error::busy("the samples were cleared meanwhile").with_fix("ask again"));
    }
    Ok(ScannedHeap { scan, stacks, records, interval: *interval })
}
