//! The verdict judges each part's trend, so on any allocator a growing heap must stay in its own part.
#![cfg(target_env = "gnu")]

use crate::common::{get, in_own_process};

#[test]
fn a_growing_heap_shows_in_no_other_part() {
    in_own_process(&[("MIMALLOC_ALLOW_THP", "0")], || {
        let address = heaplens::serve("127.0.0.1:0").unwrap().local_addr();
        let mebibytes = |parts: &[&str]| {
            let metrics = get(address, "/metrics").text();
            let rows =
                metrics.lines().filter_map(|line| line.strip_prefix("heaplens_rss_part_bytes{part=\""));
            let wanted =
                rows.filter_map(|row| row.split_once("\"} ")).filter(|(part, _)| parts.contains(part));
            wanted.map(|(_, bytes)| bytes.parse::<i64>().unwrap()).sum::<i64>() >> 20
        };
        let gaps = ["fragmentation", "freed_not_returned", "outside_jemalloc"];
        let (at_start, mut held) = (mebibytes(&gaps), Vec::with_capacity(40));
        let growth = [1000, 7000, 100_000, 3 << 20].repeat(10).into_iter().map(|size| {
            held.push(vec![vec![1_u8; size]; (10 << 20) / size]);
            mebibytes(&gaps) - at_start
        });
        let growth = Vec::from_iter(growth);
        println!("{growth:?}");
        // A sampled total would have to be five standard deviations too low.
        assert!(growth.iter().all(|grown| *grown < 45) && mebibytes(&["live_heap"]) > 340, "{growth:?}");
    });
}
