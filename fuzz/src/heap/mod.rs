//! The walks of glibc's and jemalloc's heaps, and the scan for holders.
//!
//! Random bytes would fail the first check of either walk. So the input is a list of patches to a small, sound heap.

mod glibc;
mod graph;
mod image;
mod jemalloc;

use std::cell::Cell;

use self::image::Image;
use crate::error::{Error, Result};
use crate::scan::{self, HeapMap, Hidden, Interrupt, Limits, Memory, Process, Roots};

const MAX_BYTES: u64 = 32 << 20;
/// The deadline.
const MAX_CHECKS: u32 = 400;

type Walk = Box<dyn Fn(&Image, &dyn Limits) -> Result<Option<HeapMap>>>;

/// The first byte chooses the allocator and its version. Its top bit leaves out the scan, which is the slow part.
pub fn heap(data: &[u8]) {
    let Some((&kind, patches)) = data.split_first() else { return };
    let mut image = Image::default();
    let make = if kind % 2 == 0 { glibc::make } else { jemalloc::make };
    let (walk, blocks) = make(&mut image, usize::from(kind % 128 / 2));
    graph::link(&mut image, &blocks);
    image.patch(patches);

    let process = MadeUp { image, walk, blocks, first_bytes: Cell::new(None) };
    let budget = Budget { image: &process.image, bytes: Cell::new(0), checks: Cell::new(0) };
    if patches.is_empty() {
        let map = process.map(&Budget { bytes: Cell::new(0), checks: Cell::new(0), ..budget }).unwrap();
        let mut made = process.blocks.clone();
        made.sort_unstable();
        assert_eq!(Vec::from_iter(map.blocks().map(|block| (block.start, block.size))), made);
    }
    if kind >= 128 {
        return drop(process.map(&budget));
    }
    if let Ok(scan) = scan::scan(&process, &budget) {
        let counted = scan.nodes.iter().map(|node| node.bytes).sum::<u64>() + scan.freed_bytes;
        assert_eq!(Some(counted), process.first_bytes.get(), "each byte counts once");
    }
    assert_eq!(budget.bytes.get(), 0, "all that was reserved is released");
}

struct MadeUp {
    image: Image,
    walk: Walk,
    /// The start and the size of each live one, before the patches.
    blocks: Vec<(u64, u64)>,
    first_bytes: Cell<Option<u64>>,
}

impl Process for MadeUp {
    fn memory(&self) -> &dyn Memory {
        &self.image
    }

    fn map(&self, limits: &dyn Limits) -> Result<HeapMap> {
        let map = (self.walk)(&self.image, limits)?.ok_or_else(|| Error::unavailable("unknown layout"))?;
        let bytes = check(&map);
        self.first_bytes.set(self.first_bytes.get().or(Some(bytes)));
        Ok(map)
    }

    fn roots(&self, _map: &HeapMap, interrupt: Interrupt) -> Result<Roots> {
        Ok(graph::roots(&self.image, interrupt))
    }

    fn recorded(&self) -> Vec<Hidden> {
        self.blocks.iter().map(|(start, _)| Hidden::new(*start)).collect()
    }
}

/// Gives the live bytes.
fn check(map: &HeapMap) -> u64 {
    let (mut end, mut bytes) = (0, 0);
    for block in map.blocks() {
        assert!(block.start >= end && block.size > 0, "{block:x?} overlaps, or is empty");
        assert!((block.start | block.size).is_multiple_of(8), "{block:x?} is not whole words");
        (end, bytes) = (block.start + block.size, bytes + block.size);
        assert_eq!([map.find(block.start), map.find(end - 1)], [Some(block); 2]);
    }
    let mut ranges = Vec::from_iter(map.areas().iter().chain(map.private()).map(|range| range.get()));
    ranges.sort_unstable_by_key(|range| range.start);
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "areas overlap");
    bytes
}

struct Budget<'a> {
    image: &'a Image,
    bytes: Cell<u64>,
    checks: Cell<u32>,
}

impl Limits for Budget<'_> {
    fn reserve(&self, bytes: u64) -> Result<()> {
        let total = Some(self.bytes.get() + bytes).filter(|total| *total <= MAX_BYTES);
        total.map(|total| self.bytes.set(total)).ok_or_else(|| Error::unavailable("out of memory"))
    }

    fn release(&self, bytes: u64) {
        self.bytes.set(self.bytes.get() - bytes);
    }

    fn check(&self) -> Result<()> {
        self.image.unchecked_work.set(0);
        self.checks.set(self.checks.get() + 1);
        (self.checks.get() <= MAX_CHECKS).then_some(()).ok_or_else(|| Error::unavailable("out of time"))
    }
}
