//! Plugs the recorder into jemalloc's own sampler. The hooks run inside `malloc` and `free`.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};

use heaplens_recorder::{ledger, unwind};

use super::controls::{self, set_hook};

pub(super) fn install_unwinder() {
    // SAFETY: `backtrace` has this hook's signature.
    unsafe { set_hook(c"experimental.hooks.prof_backtrace", backtrace as _) };
}

/// Has jemalloc's samples feed the ledger, and says whether they do. An application that has sample hooks of
/// its own keeps them.
pub(super) fn install_ledger() -> bool {
    let (on_free, on_sample) = (c"experimental.hooks.prof_sample_free", c"experimental.hooks.prof_sample");
    let are_free = controls::is_hook_free(on_free) && controls::is_hook_free(on_sample);
    // SAFETY: each function has its hook's signature. Frees come first, so that none is missed.
    are_free && unsafe { set_hook(on_free, sample_freed as _) && set_hook(on_sample, sampled as _) }
}

unsafe extern "C" fn backtrace(frames: *mut u64, depth: *mut c_uint, capacity: c_uint) {
    // SAFETY: jemalloc passes space for `capacity` pointers, which are 64 bits wide here, and for the depth.
    unsafe {
        let frames = std::slice::from_raw_parts_mut(frames.cast(), capacity as usize);
        *depth = unwind::callers(frames).len() as c_uint;
    }
}

unsafe extern "C" fn sampled(
    block: *const c_void,
    _asked: usize,
    frames: *const u64,
    depth: c_uint,
    size: usize,
) {
    // SAFETY: jemalloc passes the `depth` frames that it keeps for this sample.
    let stack = if depth == 0 { &[] } else { unsafe { std::slice::from_raw_parts(frames, depth as usize) } };
    ledger::add_sampled(block.addr(), size, controls::interval(), stack);
}

extern "C" fn sample_freed(block: *const c_void, size: usize) {
    ledger::remove_sampled(block.addr(), size);
}
