//! A sound heap of glibc's: two arenas, three heaps, two mapped chunks, a fast bin and a thread's cache.

use super::Walk;
use super::graph::{SIZES, SMALL, SMALL_COUNT};
use super::image::Image;
use crate::scan::HiddenRange;
use crate::scan::heap_map::glibc::{self, Start};

const DATA: u64 = 0x20_0000;
const BRK: u64 = 0x100_0000;
const MAPPED: u64 = 0x200_0000;
const OLD_HEAP: u64 = 0x400_0000;
const NEW_HEAP: u64 = 0x800_0000;

/// Gives the live blocks too, in the order that the graph wants.
pub(super) fn make(image: &mut Image, version: usize) -> (Walk, Vec<(u64, u64)>) {
    let minor_version = [36, 17, 28, 31, 42, 43][version % 6];
    let (main, second, top) = (DATA + 64, OLD_HEAP + 48, if minor_version < 27 { 88 } else { 96 });
    let link = |from: u64, to: u64| if minor_version >= 32 { to ^ from >> 12 } else { to };

    let mut heap = Chunks { image, at: BRK, flags: 0, is_after_free: false };
    let mut blocks = Vec::from_iter(SIZES[..4].iter().map(|size| heap.add(*size)));
    blocks.push(mapped(heap.image, MAPPED, SIZES[4] + 4096, 0, minor_version));
    blocks.extend((0..SMALL_COUNT).map(|_| heap.add(SMALL)));
    // A walk takes a heap in stretches.
    blocks.extend([60 << 10, 24, 24].map(|size| heap.add(size)));
    let fast = [24, 24].map(|size| heap.add(size).0);
    heap.image.write(main + top - 80, &[fast[0] - 16]);
    heap.image.write(fast[0], &[link(fast[0], fast[1] - 16)]);
    heap.image.write(fast[1], &[link(fast[1], 0)]);
    if minor_version >= 26 {
        let counters = [(42, 152), (30, 128), (26, 64)].iter().find(|it| minor_version >= it.0).unwrap().1;
        let cache = heap.add(counters + 8 * if minor_version >= 42 { 76 } else { 64 }).0;
        let cached = [24, 24].map(|size| heap.add(size).0);
        heap.image.write(cache, &[2]);
        heap.image.write(cache + counters, &[cached[0], 0]);
        heap.image.write(cached[0], &[link(cached[0], cached[1])]);
        heap.image.write(cached[1], &[link(cached[1], 0)]);
    }
    heap.add_free(200);
    blocks.push(heap.add(40));
    let main_top = heap.add(4096).0 - 16;

    (heap.at, heap.flags) = ((second + top + 263 * 8).next_multiple_of(16), 4);
    blocks.extend([24, 9000].map(|size| heap.add(size)));
    let fencepost = heap.at;
    heap.image.write(fencepost + 8, &[16 | 1, 16, 1]);
    heap.at = NEW_HEAP + 48;
    heap.add_free(100);
    blocks.push(heap.add(100));
    let second_top = heap.add(2000).0 - 16;
    image.write(OLD_HEAP, &[second, 0, fencepost + 32 - OLD_HEAP]);
    image.write(NEW_HEAP, &[second, OLD_HEAP, 4096]);
    blocks.push(mapped(image, MAPPED + (1 << 20), 8192, 240, minor_version));

    for (arena, top_chunk, next) in [(main, main_top, second), (second, second_top, main)] {
        let last_bin = arena + top + 254 * 8;
        image.write(arena, &[0]);
        image.write(arena + top, &[top_chunk]);
        image.write(last_bin, &[last_bin - 16; 2]);
        image.write(arena + top + 258 * 8, &[next]);
    }
    let start = Start {
        minor_version,
        page: 4096,
        data: vec![HiddenRange::new(DATA..DATA + 4096)],
        brk: HiddenRange::new(BRK..BRK + (1 << 20)),
        anonymous: vec![HiddenRange::new(MAPPED..NEW_HEAP + (64 << 20))],
    };
    (Box::new(move |image, limits| glibc::map(&start, image, &|| true, limits)), blocks)
}

struct Chunks<'a> {
    image: &'a mut Image,
    at: u64,
    flags: u64,
    is_after_free: bool,
}

impl Chunks<'_> {
    fn add(&mut self, bytes: u64) -> (u64, u64) {
        let (start, size) = (self.at + 16, (bytes + 8).next_multiple_of(16));
        self.image.write(self.at + 8, &[size | self.flags | u64::from(!self.is_after_free)]);
        (self.at, self.is_after_free) = (self.at + size, false);
        (start, size - 8)
    }

    fn add_free(&mut self, bytes: u64) {
        let (_, size) = self.add(bytes);
        self.image.write(self.at, &[size + 8]);
        self.is_after_free = true;
    }
}

/// An aligned block has a second header at `offset`.
fn mapped(image: &mut Image, start: u64, bytes: u64, offset: u64, minor_version: u32) -> (u64, u64) {
    let tail = if minor_version >= 43 { 16 } else { 0 };
    for offset in [0, offset] {
        image.write(start + offset, &[offset, (bytes - offset - tail) | 2]);
    }
    (start + offset + 16, bytes - offset - 16 - tail / 2)
}
