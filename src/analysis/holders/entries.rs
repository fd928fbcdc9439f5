//! From a scan to the entries, whose exact bytes are shared out among the stacks that allocated them.

use std::cmp::Reverse;

use super::accumulation::{self, Point, State};
use super::groups::{Forest, Share};
use super::hops::{Namer, RootNames, Symbols};
use super::sites::Sites;
use super::unreachable;
use crate::profile::Frame;
use crate::scan::MIN_BYTES;
use crate::scan::ScannedHeap;

const MAX_ENTRIES: usize = 200;
/// An entry has at least this part of the heap.
const MIN_ONE_IN: u64 = 1000;
/// A block that is freed during the scan is left to stale pointers. Only a record shows that it was not.
const MIN_UNRECORDED_BYTES: u64 = 2 << 20;

pub(super) struct Entry {
    pub(super) state: State,
    pub(super) path: Vec<Frame>,
    pub(super) entries: u64,
    pub(super) rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// A sample of the scan's stacks. `None` for blocks that the sampler does not see.
    pub(super) stack: Option<usize>,
    pub(super) objects: u64,
    pub(super) bytes: u64,
}

/// Largest first, and then one for all that is left. Also gives the bytes that were replaced during the scan.
pub(super) fn of(heap: &ScannedHeap, symbols: &dyn Symbols) -> (Vec<Entry>, u64) {
    let (nodes, sites) = (&heap.scan.nodes, Sites::new(&heap.stacks));
    let mut forest = Forest::new(nodes, &heap.records, &sites);
    let min_bytes = MIN_BYTES.max(nodes.iter().map(|node| node.bytes).sum::<u64>() / MIN_ONE_IN);
    let mut points = unreachable::find(&mut forest, heap.scan.has_registers);
    let unrecorded = points.iter().filter(|point| point.state == State::Other).map(|point| point.share.bytes);
    let replaced = heap.scan.freed_bytes + unrecorded.sum::<u64>();
    let roots = RootNames::new(&forest, symbols);
    for root in roots.groups(&forest) {
        let (is_own, first) = (roots.is_own(&root), points.len());
        accumulation::find(&forest, root, min_bytes, &mut points);
        for point in points[first..].iter_mut().filter(|point| point.share.records.is_empty()) {
            if is_own || point.share.bytes < MIN_UNRECORDED_BYTES {
                point.state = State::Other;
            }
        }
    }
    points.sort_by_key(|point| (point.state == State::Other, Reverse(point.share.bytes)));
    let is_listed = |point: &Point<'_>| point.state != State::Other && point.share.bytes >= min_bytes;
    let mut other = Share::default();
    for Point { share, .. } in points.split_off(points.partition_point(is_listed).min(MAX_ENTRIES)) {
        other.blocks += share.blocks;
        other.bytes += share.bytes;
        other.records.extend(share.records);
    }
    points.push(Point { path: Vec::new(), share: other, entries: 0, state: State::Other });

    let namer = Namer::new(&forest, &roots, points.iter().flat_map(|point| &point.path), symbols);
    let entry = |point: &Point<'_>| {
        let mut path = Vec::from_iter(point.path.iter().map(|hop| namer.frame(hop)));
        path.dedup_by(|inner, outer| inner == outer && inner.line > 0);
        Entry { state: point.state, path, entries: point.entries, rows: rows(&point.share, heap.interval) }
    };
    (points.iter().map(entry).collect(), replaced)
}

/// They add up to `share` exactly.
fn rows(share: &Share<'_>, interval: u64) -> Vec<Row> {
    let is_sampled = share.is_sampled();
    let weights = share.records.iter().map(|&(record, node_bytes)| {
        (Some(record.stack), if is_sampled { [record.objects, record.bytes] } else { [node_bytes as f64; 2] })
    });
    let mut weights: Vec<(Option<usize>, [f64; 2])> =
        weights.filter(|(_, [_, bytes])| *bytes > 0.0).collect();
    // Far more than the samples can stand for is C's, or older than sampling.
    let estimate: f64 = share.records.iter().map(|(record, _)| record.bytes).sum();
    let (missing, interval) = (share.bytes as f64 - estimate, interval as f64);
    if weights.is_empty() || missing > 5.0 * (share.bytes as f64 * interval).sqrt() {
        weights.retain(|_| is_sampled);
        let objects: f64 = weights.iter().map(|(_, [objects, _])| objects).sum();
        weights.push((None, [(share.blocks as f64 - objects).max(1.0), missing.max(1.0)]));
    }
    let sums =
        weights.iter().fold([0.0; 2], |sums, (_, weights)| [sums[0] + weights[0], sums[1] + weights[1]]);
    let (mut passed, mut given) = ([0.0; 2], [0; 2]);
    let row = |(stack, weights): (Option<usize>, [f64; 2])| {
        let [objects, bytes] = [(0, share.blocks), (1, share.bytes)].map(|(nth, whole)| {
            passed[nth] += weights[nth];
            let so_far = (whole as f64 * passed[nth] / sums[nth]).round() as u64;
            so_far - std::mem::replace(&mut given[nth], so_far)
        });
        Row { stack, objects, bytes }
    };
    weights.into_iter().map(row).filter(|row| row.bytes > 0 || row.objects > 0).collect()
}
