//! jemalloc's options and controls keep their effect, and its own count checks ours.
#![allow(unsafe_code)]

use tikv_jemalloc_ctl::raw;

use crate::common::{folded_total, get, in_own_process, output_of, own_process};
use crate::{blocks, folded, server};

/// As without the `jemalloc_pprof` feature.
const SILENT: (&str, &str) = ("_RJEM_MALLOC_CONF", "prof_thread_active_init:false");
const DISAGREEMENT: &str = "The samples add up to";

#[inline(never)]
fn hold_before() -> Vec<Vec<u8>> {
    blocks(1, 32 << 20)
}

#[inline(never)]
fn hold_after() -> Vec<Vec<u8>> {
    blocks(1, 32 << 20)
}

#[test]
fn the_application_can_switch_sampling_on_through_jemalloc() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "prof_active:false,prof_thread_active_init:false")], || {
        let _unseen = hold_before();
        // SAFETY: `prof.active` is a `bool`.
        unsafe { raw::write(b"prof.active\0", true) }.unwrap();
        let _seen = hold_after();
        let stacks = folded("");
        assert_eq!(["hold_before", "hold_after"].map(|name| folded_total(&stacks, name) >> 24), [0, 2]);
        assert!(!get(server(), "/status").text().contains(DISAGREEMENT));
    });
}

#[test]
fn an_interval_that_the_application_sets_leaves_older_samples_their_weight() {
    in_own_process(&[SILENT], || {
        let _before = (0..32).map(|_| blocks(64, 64 << 10)).collect::<Vec<_>>();
        let before = folded_total(&folded(""), "support::blocks");
        // SAFETY: `prof.reset` takes a `size_t`.
        unsafe { raw::write(b"prof.reset\0", 24_usize) }.unwrap();
        assert_eq!(get(server(), "/status").json()["sampling"]["interval"], 16 << 20);
        assert!(before > 0 && folded_total(&folded(""), "support::blocks") == before);
    });
}

#[test]
fn a_dump_option_gives_dumps_with_stacks() {
    let Some(mut child) = own_process(|| std::mem::forget(hold_before())) else { return };
    for option in ["prof_final:true", "lg_prof_interval:24"] {
        let dir = tempfile::tempdir().unwrap();
        let options = format!("{},{option},prof_prefix:{}/app", SILENT.1, dir.path().display());
        output_of(child.env(SILENT.0, options));
        let mut dumps =
            dir.path().read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        assert!(dumps.any(|dump| dump.contains("\n@ 0x")), "{option}");
    }
}

#[test]
fn prof_accum_puts_all_that_was_allocated_into_the_dump() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "prof_accum:true")], || {
        drop(hold_before());
        assert!(get(server(), "/hprof").text().contains("t*: 0: 0 [1: 33554432]"));
    });
}

#[test]
fn blocks_that_go_round_the_wrapper_are_noticed() {
    in_own_process(&[SILENT], || {
        let _seen = [blocks(1 << 18, 17), blocks(1 << 12, 5000), blocks(256, (8 << 20) + 1)];
        let status = get(server(), "/status").json();
        assert!(status["sampler"] == "heaplens" && !status.to_string().contains(DISAGREEMENT), "{status}");
        // SAFETY: the block is never used.
        std::hint::black_box(unsafe { tikv_jemalloc_sys::mallocx(512 << 20, 0) });
        assert!(get(server(), "/status").text().contains(DISAGREEMENT));
    });
}

#[test]
fn a_large_block_that_is_being_copied_or_freed_raises_no_warning() {
    in_own_process(&[SILENT], || {
        let client =
            std::thread::spawn(|| (0..40).all(|_| !get(server(), "/status").text().contains(DISAGREEMENT)));
        while !client.is_finished() {
            let mut growing = vec![1_u8; 1 << 20];
            (0..7).for_each(|_| growing.extend_from_within(..));
        }
        assert!(client.join().unwrap());
    });
}

#[test]
fn with_an_arena_for_each_cpu_the_heap_is_still_the_applications() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "percpu_arena:percpu")], || {
        server();
        heaplens::snapshot().unwrap();
        let _held = blocks(128, 1 << 20);
        assert!(get(server(), "/memory").json()["allocated"].as_u64().unwrap() >= 128 << 20);
    });
}
