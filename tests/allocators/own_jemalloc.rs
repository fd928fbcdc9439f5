//! The library in a program that declares jemalloc itself, so that jemalloc's sampler feeds the ledger.
#![cfg(jemalloc)]

#[path = "../common/mod.rs"]
mod common;

use std::hint::black_box;

use self::common::{folded_total, get, in_own_process, post, wait_for_snapshots};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const MIB: usize = 1 << 20;

/// First within its last page, which leaves its size as it is, and then to a smaller size.
#[inline(never)]
fn resize_in_place() -> Vec<u8> {
    let mut block = black_box(Vec::with_capacity(256 * MIB - 100));
    let address = block.as_ptr();
    black_box(&mut block).reserve_exact(256 * MIB);
    black_box(&mut block).shrink_to(192 * MIB);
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
        drop(resize_in_place());
        let held = |query: &str| {
            folded_total(
                &get(address, &format!("/flamegraph?format=folded{query}")).text(),
                "resize_in_place",
            )
        };
        assert_eq!((held("&at=peak"), held("")), (256 * MIB as i64, 0));
    });
}
