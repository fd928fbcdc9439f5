//! A sample takes next to nothing of the application's stack. The system's allocator takes little itself, so
//! here it cannot hide ours.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System, alloc, dealloc, realloc};
use std::hint::black_box;

use crate::common::{folded_total, in_own_process, post};
use crate::{folded, server};

const PAINT: u64 = 0xa5a5_5a5a_a5a5_5a5a;
const WORDS: usize = 4096;

/// How far below its caller `work` writes.
#[inline(never)]
fn stack_use(work: fn()) -> usize {
    #[inline(never)]
    fn paint() -> *const u64 {
        black_box(&mut [PAINT; WORDS]).as_ptr()
    }
    let lowest = paint();
    work();
    let mut untouched = 0;
    // SAFETY: this is the thread's own stack, which `paint` has touched. Nothing lives there, but for the
    // frames of the reads themselves, which are too shallow to matter.
    while unsafe { lowest.add(untouched).read_volatile() } == PAINT {
        untouched += 1;
    }
    8 * (WORDS - untouched)
}

const SMALL: Layout = Layout::new::<[u8; 100]>();
const LARGE: Layout = Layout::new::<[u8; 5000]>();

#[test]
fn a_sample_from_a_new_stack_on_a_new_thread_takes_under_a_kibibyte() {
    fn recorded() {
        // SAFETY: each block is freed once, with its layout.
        unsafe { dealloc(black_box(realloc(black_box(alloc(SMALL)), SMALL, LARGE.size())), LARGE) }
    }
    fn plain() {
        // SAFETY: as above.
        unsafe {
            System.dealloc(
                black_box(System.realloc(black_box(System.alloc(SMALL)), SMALL, LARGE.size())),
                LARGE,
            )
        }
    }
    for unwinder in ["heaplens", "jemalloc"] {
        in_own_process(&[("_RJEM_MALLOC_CONF", "lg_prof_sample:1"), ("HEAPLENS_UNWINDER", unwinder)], || {
            post(server(), "/tracking/start?min_alloc_size=1").ok();
            let [ours, theirs] =
                [recorded, plain].map(|work| std::thread::spawn(move || stack_use(work)).join().unwrap());
            assert!(ours <= theirs + 1024, "{ours} against {theirs}");
            assert!(folded_total(&folded("metric=alloc_space"), "::recorded") > 5000);
        });
    }
}
