//! Plugs the recorder's unwinder and ledger into jemalloc. The hooks run inside `malloc` and `free`.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

use heaplens_recorder::{ledger, unwind};

use super::jemalloc::{self, set_hook};

/// Below this much, a process that is still starting has most likely not been sampled.
const STARTUP_BYTES: u64 = 1 << 20;

/// What walks the stack for heap samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unwinder {
    Heaplens,
    /// libgcc's, as jemalloc is built.
    Jemalloc,
}

static UNWINDER: OnceLock<Unwinder> = OnceLock::new();

/// Installs the hooks, once. `is_before_main` vouches that this thread has been the only one.
pub(super) fn install(is_before_main: bool) -> Unwinder {
    *UNWINDER.get_or_init(|| {
        let is_unsampled = if jemalloc::is_sampling() {
            is_before_main && jemalloc::bytes_allocated_by_this_thread() < STARTUP_BYTES
        } else {
            is_before_main && !jemalloc::started_sampling()
        };
        let can_unwind = heaplens_recorder::prepare(is_before_main);
        if !jemalloc::can_sample() {
            return Unwinder::Jemalloc;
        }
        jemalloc::interval();
        install_ledger(is_unsampled);
        let is_wanted = std::env::var_os("HEAPLENS_UNWINDER").is_none_or(|choice| choice != "jemalloc");
        // SAFETY: `backtrace` has this hook's signature.
        let is_set = can_unwind
            && is_wanted
            && unsafe { set_hook(c"experimental.hooks.prof_backtrace", backtrace as _) };
        if is_set { Unwinder::Heaplens } else { Unwinder::Jemalloc }
    })
}

/// An application that has sample hooks of its own keeps them, and views fall back on the dump.
fn install_ledger(is_unsampled: bool) {
    let (on_free, on_sample) = (c"experimental.hooks.prof_sample_free", c"experimental.hooks.prof_sample");
    if jemalloc::is_hook_free(on_free) && jemalloc::is_hook_free(on_sample) {
        ledger::prepare(is_unsampled);
        // SAFETY: each function has its hook's signature. Frees come first, so that none is missed.
        let _ = unsafe { set_hook(on_free, sample_freed as _) && set_hook(on_sample, sampled as _) };
    }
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
    ledger::add(block.addr(), size, jemalloc::interval(), stack);
}

extern "C" fn sample_freed(block: *const c_void, size: usize) {
    ledger::remove(block.addr(), size);
}
