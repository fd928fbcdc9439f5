//! The numbers are true.

use heaplens::FlamegraphOptions;

use crate::common::{folded_total, get, in_own_process, post};
use crate::pprof::Profile;
use crate::{assert_within_sampling_error, blocks, folded, server};

#[inline(never)]
fn hold_tiny() -> Vec<Vec<u8>> {
    blocks(1 << 20, 64)
}

#[inline(never)]
fn hold_pages() -> Vec<Vec<u8>> {
    blocks(1 << 17, 4096)
}

#[inline(never)]
fn hold_large(size: usize) -> Vec<Vec<u8>> {
    blocks(32, size)
}

#[test]
fn known_bytes_come_back_from_their_sites_and_go_when_freed() {
    in_own_process(&[], || {
        let held = (hold_tiny(), hold_pages(), hold_large(8 << 20));
        let (bytes, objects) = (folded(""), folded("metric=inuse_objects"));
        for (site, count, size) in
            [("hold_tiny", 1 << 20, 64), ("hold_pages", 1 << 17, 4096), ("hold_large", 32, 8 << 20)]
        {
            let list = count * size_of::<Vec<u8>>();
            assert_within_sampling_error(folded_total(&bytes, site), count * size + list);
            let blocks_only =
                objects.lines().filter(|line| line.contains(site) && line.contains("blocks::{{closure}}"));
            let counted = folded_total(&blocks_only.collect::<Vec<_>>().join("\n"), "");
            assert_within_sampling_error(counted * size as i64, count * size);
        }
        drop(held);
        assert_eq!(folded_total(&folded(""), "hold_"), 0);
        assert_eq!(folded_total(&folded("metric=alloc_space"), "hold_"), folded_total(&bytes, "hold_"));
    });
}

/// jemalloc's own dump counts such a block as 10 MiB.
#[test]
fn an_odd_large_block_counts_as_what_it_takes() {
    let _held = hold_large((8 << 20) + 1);
    let bytes = folded_total(&folded("focus=an_odd_large_block"), "");
    assert!((bytes - 32 * (8 << 20)).abs() < 4 << 20, "{bytes}");
}

#[test]
fn a_vec_that_grows_in_place_is_not_lost() {
    let mut growing: Vec<u8> = Vec::with_capacity(16 << 20);
    for mebibytes in [20, 24, 28, 32, 40, 48, 56, 64] {
        growing.reserve_exact(mebibytes << 20);
    }
    assert!((folded_total(&folded("focus=grows_in_place"), "") - (64 << 20)).abs() < 2 << 20);
}

#[test]
fn a_vec_from_before_a_restart_is_seen_when_it_grows_in_place() {
    in_own_process(&[], || {
        let mut growing: Vec<u8> = Vec::with_capacity(256 << 20);
        // Leaves free space right behind the block.
        growing.shrink_to(32 << 20);
        let address = growing.as_ptr();
        post(server(), "/sampling/start?interval=1MiB").ok();
        growing.reserve_exact(64 << 20);
        assert_eq!(growing.as_ptr(), address);
        assert_eq!(folded_total(&folded(""), "") >> 24, 4);
        drop(growing);
        assert_eq!(folded_total(&folded(""), "") >> 24, 0);
    });
}

#[test]
fn blocks_of_any_size_and_alignment_leave_the_ledger() {
    #[repr(align(256))]
    struct Aligned(#[allow(dead_code)] u8);
    #[inline(never)]
    fn churn<T>() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..150 {
            let mut block = Vec::<T>::new();
            for _ in 0..4 {
                let most = 1 << random.u8(1..16);
                let capacity = random.usize(1..most);
                block.reserve_exact(capacity);
                std::hint::black_box(&mut block).shrink_to(capacity);
            }
        }
    }
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:0")], || {
        churn::<[u8; 25]>();
        churn::<Aligned>();
        assert!(folded_total(&folded("metric=alloc_objects"), "churn") > 600);
        assert_eq!(folded_total(&folded(""), "churn"), 0);
    });
}

#[test]
fn every_view_has_the_same_total() {
    let _held = blocks(16, 16 << 20);
    let focus = "focus=every_view_has";
    // Small blocks that come and go between the requests may be sampled too.
    let assert_whole = |total: i64| assert_eq!(total >> 23, 32, "{total}");
    let (tidy, whole) = (folded(focus), folded(&format!("{focus}&all_frames")));
    for plumbing in ["__rust_alloc", "std::sys::backtrace"] {
        assert!(whole.contains(plumbing) && !tidy.contains(plumbing), "{plumbing}: {tidy}\n{whole}");
    }
    let snapshot = heaplens::snapshot().unwrap();
    for text in
        [tidy, whole, folded(&format!("{focus}&reverse=1")), String::from_utf8(snapshot.folded()).unwrap()]
    {
        assert_whole(folded_total(&text, "every_view_has"));
    }
    assert_whole(Profile::open(&snapshot.pprof()).sum(3, "every_view_has"));
    assert_whole(Profile::fetch(&format!("/flamegraph?format=pprof&{focus}")).sum(3, ""));
    let served = get(server(), &format!("/flamegraph?{focus}")).text();
    for svg in [served, snapshot.svg(&FlamegraphOptions::new().focus("every_view_has")).unwrap()] {
        assert_whole(
            roxmltree::Document::parse(&svg)
                .unwrap()
                .root_element()
                .attribute("data-total")
                .unwrap()
                .parse()
                .unwrap(),
        );
    }
    assert_eq!(folded_total(&folded("ignore=every_view_has"), "every_view_has"), 0);
}

#[test]
fn an_empty_graph_is_valid_and_a_title_stays_text() {
    let svg = get(server(), "/flamegraph?focus=no_such_function&title=%3Cscript%3E%26%00%5D%5D%3E").text();
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert_eq!(document.root_element().attribute("data-total"), Some("0"));
    assert!(document.descendants().any(|node| node.text() == Some("<script>&\u{fffd}]]>")));
}

#[test]
fn the_profilers_own_memory_is_not_in_the_profile() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:0")], || {
        let _kept = heaplens::snapshot().unwrap();
        for path in ["/flamegraph", "/hprof", "/debug/pprof/allocs", "/status", "/"] {
            get(server(), path).ok();
        }
        let everything = folded("metric=alloc_space&all_frames");
        assert!(everything.contains("common::http::request"));
        for own in
            ["heaplens::symbols", "heaplens::render", "heaplens::format", "heaplens::http::routes", "hyper::"]
        {
            assert_eq!(everything.lines().find(|line| line.contains(own)), None);
        }
    });
}

#[test]
fn stopping_keeps_a_last_snapshot_and_starting_begins_afresh() {
    in_own_process(&[], || {
        let early = hold_large(16 << 20);
        assert_eq!(post(server(), "/sampling/stop").json()["active"], false);
        #[cfg(feature = "jemalloc_pprof")]
        assert!(!jemalloc_pprof::PROF_CTL.as_ref().unwrap().try_lock().unwrap().activated());
        let _unseen = hold_pages();
        let kept = folded("");
        assert!(folded_total(&kept, "hold_large") >= 512 << 20 && !kept.contains("hold_pages"));
        assert!(get(server(), "/flamegraph").text().contains("Sampling was stopped"));
        assert!(get(server(), "/hprof").text().contains("\n@ 0x"));
        assert!(get(server(), "/status").text().contains("POST /sampling/start"));

        let started = post(server(), "/sampling/start?interval=1.1MiB").json();
        assert_eq!(started, serde_json::json!({ "active": true, "interval": 1 << 20 }));
        drop(early);
        let _seen = blocks(4, 32 << 20);
        assert_eq!(folded_total(&folded(""), "") >> 24, 8);
        assert!(get(server(), "/hprof").text().starts_with("heap_v2/1048576"));
    });
}

#[test]
#[allow(unsafe_code)]
fn every_alignment_is_met_however_a_block_is_made_and_freed() {
    use std::alloc::{self, Layout};
    for (align, size) in (0..14).flat_map(|power| [1, 7, 8, 9, 24, 100, 5000].map(|size| (1 << power, size)))
    {
        let [layout, grown] = [size, 3 * size].map(|size| Layout::from_size_align(size, align).unwrap());
        // SAFETY: no size is zero, and each block is freed once, with its layout.
        unsafe {
            let regrown = alloc::realloc(alloc::alloc(layout), layout, grown.size());
            for (block, layout) in
                [(alloc::alloc(layout), layout), (alloc::alloc_zeroed(layout), layout), (regrown, grown)]
            {
                assert!(std::hint::black_box(block).addr().is_multiple_of(align), "{layout:?}");
                alloc::dealloc(block, layout);
            }
        }
    }
}
