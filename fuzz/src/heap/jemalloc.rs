//! A sound heap of jemalloc's: its tree, slabs, large blocks, unused pages, and a thread's cache.

use super::Walk;
use super::graph::{SIZES, SMALL, SMALL_COUNT};
use super::image::Image;
use crate::scan::heap_map::jemalloc::{Probe, ProbeState, SizeClasses, Start, Walker};
use crate::scan::{Hidden, Memory};

const CLASSES: u64 = 0x18_0000;
const ARENAS: u64 = 0x19_0000;
const CACHE: u64 = 0x1a_0000;
const BASE: u64 = 0x20_0000;
const ARENA: u64 = BASE + 0x1000;
const RECORDS: u64 = BASE + 0x1_0000;
const TREE: u64 = 0x100_0000;
const MIDDLE: u64 = 0x140_0000;
const LEAF: u64 = 0x180_0000;
const HEAP: u64 = 0x200_0000;
const PAGE: u64 = 4096;

// The bits of an extent's record.
const OWN_ARENA: u64 = 1;
const SLAB: u64 = 1 << 12;
const DIRTY: u64 = 1 << 17;
const CLASS: u64 = 1 << 20;

/// Gives the live blocks too, in the order that the graph wants.
pub(super) fn make(image: &mut Image, version: usize) -> (Walk, Vec<(u64, u64)>) {
    // Addresses of 57 bits take a third level, and two words for each page.
    let is_wide = version % 2 == 1;
    image.write(TREE, &[BASE + 64, if is_wide { MIDDLE } else { LEAF }]);
    image.write(MIDDLE, &[LEAF]);
    image.write(BASE, &[2 << 20, 0]);
    image.write(BASE + 64, &[BASE]);
    image.write(ARENAS, &[ARENA, 0]);
    image.write(CLASSES, &[SMALL << 32 | 128, SIZES[0] << 32 | 32, 8 << 32 | 512]);

    let (mut at, mut record) = (HEAP, RECORDS);
    let mut extent = |bits: u64, bytes: u64, used: &[u64]| {
        image.write(record, &[bits, at, bytes]);
        image.write(record + 64, &Vec::from_iter(used.iter().map(|used| !used)));
        for page in [at, at + bytes - PAGE] {
            image.write(LEAF + page / PAGE * if is_wide { 16 } else { 8 }, &[record]);
        }
        (at, record) = (at + bytes, record + 128);
        at - bytes
    };
    let medium = extent(SLAB | CLASS, 5 * PAGE, &[0b1111]);
    let mut blocks = Vec::from_iter((0..3).map(|slot| (medium + slot * SIZES[0], SIZES[0])));
    blocks.extend(SIZES[3..].iter().map(|&size| (extent(40 * CLASS, size + PAGE, &[]), size)));
    let small = extent(SLAB, 2 * PAGE, &[(1 << (SMALL_COUNT + 2)) - 1, 0]);
    blocks.extend((0..SMALL_COUNT).map(|slot| (small + slot * SMALL, SMALL)));
    blocks.push((extent(SLAB, 2 * PAGE, &[0, 1]) + 64 * SMALL, SMALL));
    // jemalloc's sampler has picked this one.
    blocks.push((extent(2 * CLASS, 5 * PAGE, &[]), 8));
    extent(DIRTY, 3 * PAGE, &[]);
    extent(OWN_ARENA | SLAB, 2 * PAGE, &[1, 0]);

    let (cached, stack, bins) = (small + SMALL_COUNT * SMALL, medium + 3 * SIZES[0], CACHE + 256);
    image.write(ARENA + 64, &[CACHE]);
    image.write(CACHE, &[CACHE, CACHE, bins, ARENA, 1]);
    image.write(bins - 8, &[CACHE, stack, 0, 8 << 48 | ((stack + 16) & 0xffff) << 32]);
    image.write(stack, &[cached, cached + SMALL]);

    let probes = [
        (small, ProbeState::Live { arena: 0 }),
        (cached, ProbeState::Cached),
        (cached + 2 * SMALL, ProbeState::Free),
    ]
    .map(|(start, state)| Probe { start: Hidden::new(start), size: SMALL, state });
    let walk: Walk = Box::new(move |image, limits| {
        // Under `run`, these come through the journal.
        let classes = (0..3).map(|index| image.word(CLASSES + index * 8));
        let small = classes.map(|class| (class >> 32, u32::from(class as u16))).collect();
        let classes = SizeClasses { page: PAGE, small, pads_large_blocks: true };
        let start = Start { tree: TREE, arenas: ARENAS, arena_count: 2, own_arena: Some(1), classes };
        let Some(walker) = Walker::new(start, &probes, image, limits)? else { return Ok(None) };
        walker.usage(image, limits)?;
        walker.slab_slots(image, limits)?(medium as usize);
        walker.map(image, &|| true, limits).map(Some)
    });
    (walk, blocks)
}
