use std::ffi::c_void;

use super::alone;
use super::damaged::Damaged;
use super::workload::{Malloc, Span, assert_has, assert_is_sound, covers};
use crate::scan::HeapMap;
use crate::scan::heap_map::glibc;
use crate::target::inspect::memory::KernelMemory;
use crate::target::local::scan::glibc_heap::{map, start};

const VARIABLE: &str = "GLIBC_TUNABLES";
const OPTIONS: [&str; 3] =
    ["", "glibc.malloc.arena_max=1", "glibc.malloc.tcache_count=0:glibc.malloc.mmap_threshold=20000"];

const GLIBC: Malloc = Malloc {
    // SAFETY: the block is live when it is measured.
    allocate: |size, alignment| unsafe {
        let block = if alignment > 16 { libc::memalign(alignment, size) } else { libc::malloc(size) };
        (block as u64, libc::malloc_usable_size(block) as u64)
    },
    // SAFETY: the caller vouches for the block.
    free: |start| unsafe { libc::free(start as *mut c_void) },
};

fn current_map() -> HeapMap {
    map(&KernelMemory::of_this_process().unwrap(), &()).unwrap()
}

#[test]
fn kept_blocks_are_found_and_freed_ones_are_not() {
    alone(VARIABLE, &OPTIONS, || {
        GLIBC.with_blocks(|kept, freed| {
            let map = current_map();
            assert_is_sound(&map);
            assert_has(&map, kept);
            // The test's own blocks may take the place of a few. Hundreds are in caches and fast bins.
            let is_found =
                |span: &&Span| map.find(span.0).is_some_and(|block| (block.start, block.size) == **span);
            let found = freed.iter().filter(|span| !kept.contains(span)).filter(is_found).count();
            assert!(found <= 30, "{found}");
        });
    });
}

#[test]
fn kept_blocks_are_found_while_others_come_and_go() {
    alone(VARIABLE, &OPTIONS, || {
        GLIBC.with_churn(|kept| (0..5).for_each(|_| assert_has(&current_map(), kept)));
    });
}

#[test]
fn an_arena_of_several_heaps_is_followed_through_all() {
    alone(VARIABLE, &[""], || {
        let blocks = std::thread::spawn(|| Vec::from_iter((0..1500).map(|_| (GLIBC.allocate)(100_000, 8))));
        let (blocks, map) = (blocks.join().unwrap(), current_map());
        assert_has(&map, &blocks);
        for (start, _) in blocks {
            assert!(covers(map.private(), start >> 26 << 26));
        }
    });
}

#[test]
fn an_aligned_mapping_is_found_after_it_is_resized() {
    alone(VARIABLE, &[""], || {
        // SAFETY: the block is live when it is resized and measured.
        let resized = |size| unsafe {
            let block = libc::realloc(libc::memalign(256, 2 << 20), size);
            (block as u64, libc::malloc_usable_size(block) as u64)
        };
        let blocks = [1 << 20, 5 << 20].map(resized);
        assert_has(&current_map(), &blocks);
    });
}

#[test]
fn the_blocks_behind_a_wrong_header_are_found() {
    alone(VARIABLE, &OPTIONS[..2], || {
        let mut blocks = Vec::from_iter((0..100).map(|_| (GLIBC.allocate)(3000, 8)));
        let header = (blocks.remove(50).0 - 8) as *mut u64;
        // SAFETY: glibc reads this header only if that block or a neighbour is freed, which none is.
        unsafe { header.write_volatile(0x0123_4567_89ab_cdef) };
        assert_has(&current_map(), &blocks);
    });
}

#[test]
fn the_walk_survives_damaged_memory() {
    alone(VARIABLE, &[""], || {
        GLIBC.with_blocks(|_, _| {
            let (memory, start) = (KernelMemory::of_this_process().unwrap(), start().unwrap());
            let map = |seed| {
                let damaged = Damaged::new(&memory, seed);
                glibc::map(&start, &damaged, &|| true, &damaged).ok().flatten()
            };
            assert!((0..24).filter_map(map).inspect(assert_is_sound).count() > 0);
        });
    });
}
