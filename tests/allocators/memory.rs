//! RSS gets the right explanation without jemalloc.
#![cfg(target_env = "gnu")]

use std::hint::black_box;
use std::ops::Range;

use serde_json::Value;

use crate::common::{get, in_own_process};
use crate::{ALLOCATOR_NAME, server};

const MIB: usize = 1 << 20;
/// Huge pages would blur every figure.
const SMALL_PAGES: [(&str, &str); 1] = [("MIMALLOC_ALLOW_THP", "0")];

#[track_caller]
fn assert_memory(gap: Option<&str>, sizes: &[(&str, Range<usize>)]) -> Value {
    let memory = get(server(), "/memory").json();
    assert!(memory["allocator"] == ALLOCATOR_NAME && memory["largest_gap"].as_str() == gap, "{memory:#}");
    for (pointer, mebibytes) in sizes {
        let bytes = memory.pointer(pointer).unwrap().as_u64().unwrap() as usize;
        assert!(mebibytes.contains(&(bytes / MIB)), "{pointer} in {memory:#}");
    }
    memory
}

#[test]
fn a_full_heap_has_no_gap_until_it_is_thinned() {
    // On mimalloc the live heap is an estimate. At the default interval, its error now and then passes for a gap.
    in_own_process(&[SMALL_PAGES[0], ("_RJEM_MALLOC_CONF", "lg_prof_sample:16")], || {
        let all = vec![vec![1_u8; 1000]; 200_000];
        assert_memory(None, &[("/parts/live_heap", 170..210), ("/untouched", 0..3)]);
        let _survivors = Vec::from_iter(all.into_iter().step_by(10));
        let memory = assert_memory(
            Some("fragmentation"),
            &[("/parts/fragmentation", 150..200), ("/parts/live_heap", 4..45)],
        );
        assert!(memory["summary"].to_string().contains(ALLOCATOR_NAME), "{memory:#}");
    });
}

#[test]
fn a_reservation_hides_neither_a_mapping_nor_cs_malloc() {
    in_own_process(&SMALL_PAGES, || {
        let _reserved = black_box(Vec::<u8>::with_capacity(256 * MIB));
        let mut mapping = memmap2::MmapMut::map_anon(60 * MIB).unwrap();
        mapping.fill(1);
        for _ in 0..80 * MIB / 4096 {
            #[allow(unsafe_code)]
            // SAFETY: the block has this size.
            unsafe {
                black_box(libc::malloc(4096)).cast::<u8>().write_bytes(1, 4096)
            };
        }
        let sizes = [
            ("/untouched", 250..258),
            ("/parts/outside_jemalloc", 138..152),
            ("/within_parts/c_malloc", 78..86),
        ];
        assert_memory(Some("untouched"), &sizes);
    });
}
