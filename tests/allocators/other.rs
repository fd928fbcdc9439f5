//! Without jemalloc, every route and option still works.

use crate::common::{folded_total, gauge, get, in_own_process, post};
use crate::{USABLE_OF_100, blocks, folded, server};

#[test]
fn every_route_answers() {
    in_own_process(&[], || {
        post(server(), "/tracking/start?min_alloc_size=1MiB").ok();
        let _held = blocks(4, 32 << 20);
        let status = get(server(), "/status").json();
        assert!(status["ok"] == true && status["sampler"] == "heaplens", "{status}");
        assert_eq!(get(server(), "/tracking?format=json").json()["bytes"], 128 << 20);
        assert_eq!(gauge(server(), "heaplens_allocated_bytes") >> 24, 8);
        assert!(get(server(), "/memory").json()["summary"].to_string().contains("with about "));
        for path in ["/", "/leaks", "/hprof", "/debug/pprof/allocs", "/flamegraph/cpu?seconds=0.1"] {
            get(server(), path).ok();
        }
        assert_eq!(post(server(), "/sampling/stop").json()["active"], false);
    });
}

#[test]
fn a_block_counts_as_its_size_class() {
    #[inline(never)]
    fn hold_block() -> Box<[u8; 100]> {
        std::hint::black_box(Box::new([0; 100]))
    }
    in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:0")], || {
        let held = [(); 1000].map(|()| hold_block());
        // A free block that is only a little larger may be handed out whole.
        assert_eq!(folded_total(&folded(""), "hold_block") / 1000, USABLE_OF_100 as i64);
        drop(held);
        assert_eq!(folded_total(&folded(""), "hold_block"), 0);
    });
}

#[test]
fn profiling_can_be_off_from_the_start() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "prof:false")], || {
        get(server(), "/flamegraph").assert_refusal(409, "Take prof:false out of _RJEM_MALLOC_CONF");
    });
}
