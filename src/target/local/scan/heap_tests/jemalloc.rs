use std::ffi::c_void;

use tikv_jemalloc_ctl::{epoch, raw};
use tikv_jemalloc_sys::{MALLOCX_ALIGN, MALLOCX_ARENA, free, mallctl, mallocx, sallocx};

use super::alone;
use super::damaged::Damaged;
use super::workload::{Malloc, assert_has, assert_is_sound, covers};
use crate::scan::{HeapMap, Memory};
use crate::target::inspect::memory::KernelMemory;
use crate::target::local::scan::jemalloc_heap::{map, start, walker};

const VARIABLE: &str = if cfg!(feature = "unprefixed") { "MALLOC_CONF" } else { "_RJEM_MALLOC_CONF" };
const OPTIONS: [&str; 3] = [
    "",
    "prof:true,prof_active:true,lg_prof_sample:15",
    "cache_oblivious:false,retain:false,tcache_max:262144,metadata_thp:auto",
];

const JEMALLOC: Malloc = Malloc {
    // SAFETY: the size is not zero, and the block is live when it is measured.
    allocate: |size, alignment| unsafe {
        let block = mallocx(size, MALLOCX_ALIGN(alignment));
        (block as u64, sallocx(block, 0) as u64)
    },
    // SAFETY: the caller vouches for the block.
    free: |start| unsafe { free(start as *mut c_void) },
};

fn current_map() -> HeapMap {
    map(None, &KernelMemory::of_this_process().unwrap(), &()).unwrap()
}

#[test]
fn kept_blocks_are_found_and_freed_ones_are_not() {
    // The sampler's own records, or with `unprefixed` the test's, would take the place of some freed blocks.
    alone(VARIABLE, &OPTIONS, || {
        JEMALLOC.with_blocks(|kept, freed| {
            // No thread is in the middle of freeing a block, even if it is not asleep yet.
            let memory = KernelMemory::of_this_process().unwrap();
            let map =
                walker(&start(None).unwrap(), &memory, &()).unwrap().map(&memory, &|| true, &()).unwrap();
            assert_is_sound(&map);
            assert_has(&map, kept);
            let is_found = |span: &&(u64, u64)| {
                !kept.contains(span)
                    && map.find(span.0).is_some_and(|block| (block.start, block.size) == **span)
            };
            let found = freed.iter().filter(is_found).count();
            let is_shared = cfg!(feature = "unprefixed") || std::env::var(VARIABLE).unwrap().contains("prof");
            assert!(found <= if is_shared { 60 } else { 0 }, "{found}");
        });
    });
}

#[test]
fn kept_blocks_are_found_while_others_come_and_go() {
    alone(VARIABLE, &OPTIONS, || {
        JEMALLOC.with_churn(|kept| (0..5).for_each(|_| assert_has(&current_map(), kept)));
    });
}

#[test]
#[cfg(not(feature = "unprefixed"))]
fn all_that_jemalloc_has_mapped_is_accounted_for() {
    alone(VARIABLE, &[""], || {
        JEMALLOC.with_blocks(|_, _| {
            // SAFETY: these controls have these types, and the block is never used.
            let (arena, own) = unsafe {
                let arena = raw::read::<u32>(b"arenas.create\0").unwrap();
                (arena, mallocx(100 << 10, MALLOCX_ARENA(arena as usize)) as u64)
            };
            let map = map(Some(arena), &KernelMemory::of_this_process().unwrap(), &()).unwrap();
            assert!(covers(map.private(), own) && map.find(own).is_none());

            // The tree's root and the threads' variables are not in its mappings.
            let root = start(None).unwrap().tree + 512;
            let sizes = map.areas().iter().chain(map.private()).map(|range| range.get());
            let sizes = sizes.filter(|range| !range.contains(&root)).map(|range| range.count());
            let known: usize = sizes.filter(|size| size % 4096 == 0).sum();
            // SAFETY: as above.
            let count = |name: &[u8]| unsafe { raw::read::<usize>(name).unwrap() };
            epoch::advance().unwrap();
            assert_eq!(known, count(b"stats.mapped\0") + count(b"stats.retained\0"));
        });
    });
}

#[test]
fn records_that_differ_from_the_probes_are_refused() {
    let memory = KernelMemory::of_this_process().unwrap();
    let mut wrong = [start(None).unwrap(), start(None).unwrap()];
    wrong[0].classes.pads_large_blocks ^= true;
    wrong[1].classes.small.rotate_left(1);
    for start in wrong {
        let error = walker(&start, &memory, &()).err().unwrap().to_string();
        assert!(error.contains("version 5.") && error.contains("tikv-jemallocator 0.7"), "{error}");
    }
}

#[test]
fn the_check_passes_whatever_becomes_of_its_threads_cache() {
    struct Flushing(KernelMemory);
    impl Memory for Flushing {
        fn read(&self, address: u64, into: &mut [u64]) {
            let (name, none) = (c"thread.tcache.flush".as_ptr(), std::ptr::null_mut());
            // SAFETY: the control takes no value, and gives none.
            assert_eq!(unsafe { mallctl(name, none, none.cast(), none, 0) }, 0);
            self.0.read(address, into);
        }
    }
    alone(VARIABLE, &OPTIONS, || {
        let memory = Flushing(KernelMemory::of_this_process().unwrap());
        walker(&start(None).unwrap(), &memory, &()).unwrap();
    });
}

#[test]
fn the_walk_survives_damaged_memory() {
    alone(VARIABLE, &[""], || {
        JEMALLOC.with_blocks(|_, _| {
            let memory = KernelMemory::of_this_process().unwrap();
            let walker = walker(&start(None).unwrap(), &memory, &()).unwrap();
            let map = |seed| {
                let damaged = Damaged::new(&memory, seed);
                walker.map(&damaged, &|| true, &damaged).ok()
            };
            assert!((0..24).filter_map(map).inspect(assert_is_sound).count() > 0);
        });
    });
}
