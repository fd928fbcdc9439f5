//! The library in a program that declares jemalloc itself, so that jemalloc's sampler feeds the ledger.
#![cfg(jemalloc)]

#[path = "../common/mod.rs"]
mod common;

use std::hint::black_box;

use self::common::{folded_total, get, in_own_process, post, wait_for_snapshots};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const MIB: usize = 1 << 20;

/// Each step stays in the size class of 256 MiB, so jemalloc resizes the block in place.
#[inline(never)]
fn grow_in_place() -> Vec<u8> {
    let mut block = black_box(Vec::with_capacity(250 * MIB));
    let address = block.as_ptr();
    (251..=256).for_each(|mebibytes| black_box(&mut block).reserve_exact(mebibytes * MIB));
    assert_eq!(block.as_ptr(), address);
    block
}

#[test]
fn the_peak_is_a_snapshot_until_the_ledger_has_every_sample_and_then_counts_a_resized_block_once() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "prof:true")], || {
        let address = heaplens::Config::new().serve("127.0.0.1:0").unwrap().local_addr();
        wait_for_snapshots(address, 1);
        assert!(get(address, "/flamegraph?at=peak").text().contains("This is the highest snapshot"));

        post(address, "/sampling/start?interval=1MiB").ok();
        drop(grow_in_place());
        let held = |query: &str| {
            folded_total(&get(address, &format!("/flamegraph?format=folded{query}")).text(), "grow_in_place")
        };
        assert_eq!((held("&at=peak"), held("")), (256 * MIB as i64, 0));
    });
}
