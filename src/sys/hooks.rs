//! Plugs the unwinder and the ledger into jemalloc. The hooks run inside `malloc` and `free`.

use std::ffi::{CStr, c_uint, c_void};
use std::sync::OnceLock;

use super::{jemalloc, ledger, libraries, sites, tags, tracker, unwind};

/// Below this much, a process that is still starting has most likely not been sampled.
const STARTUP_BYTES: u64 = 1 << 20;

/// What walks the stack for heap samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unwinder {
    Heaplens,
    /// libgcc's, as jemalloc is built.
    Jemalloc,
}

static UNWINDER: OnceLock<Unwinder> = OnceLock::new();

/// Installs the hooks, once. `is_before_main` vouches that this thread has been the only one.
pub(crate) fn install(is_before_main: bool) -> Unwinder {
    *UNWINDER.get_or_init(|| {
        let is_unsampled = match jemalloc::is_sampling() {
            true => is_before_main && jemalloc::bytes_allocated_by_this_thread() < STARTUP_BYTES,
            false => is_before_main && !jemalloc::started_sampling(),
        };
        unwind::modules::prepare(is_before_main);
        let can_unwind = unwind::prepare();
        libraries::prepare();
        sites::prepare();
        tags::prepare();
        // SAFETY: the handler only reads and writes atomics.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
        if !jemalloc::can_sample() {
            return Unwinder::Jemalloc;
        }
        jemalloc::interval();
        install_ledger(is_unsampled);
        let is_wanted = std::env::var_os("HEAPLENS_UNWINDER").is_none_or(|choice| choice != "jemalloc");
        // SAFETY: `backtrace` has this hook's signature.
        let is_set =
            can_unwind && is_wanted && unsafe { set(c"experimental.hooks.prof_backtrace", backtrace as _) };
        if is_set { Unwinder::Heaplens } else { Unwinder::Jemalloc }
    })
}

/// Whether stacks are walked through libraries that were loaded after the start.
pub(crate) fn follows_late_libraries() -> bool {
    unwind::follows_late_libraries()
}

/// Whether the program lacks both unwind tables and frame pointers. Ask on a shallow stack.
pub(crate) fn stacks_miss_frames() -> bool {
    unwind::misses_frames()
}

/// An application that has sample hooks of its own keeps them, and views fall back on the dump.
fn install_ledger(is_unsampled: bool) {
    let (on_free, on_sample) = (c"experimental.hooks.prof_sample_free", c"experimental.hooks.prof_sample");
    // SAFETY: a hook is pointer-sized, and nothing is written.
    let is_vacant = |hook| unsafe { jemalloc::exchange::<usize>(hook, None) }.is_ok_and(|held| held == 0);
    if is_vacant(on_free) && is_vacant(on_sample) {
        ledger::prepare(is_unsampled);
        // SAFETY: each function has its hook's signature. Frees come first, so that none is missed.
        let _ = unsafe { set(on_free, sample_freed as _) && set(on_sample, sampled as _) };
    }
}

/// # Safety
/// `function` must have the signature of `hook`.
unsafe fn set(hook: &CStr, function: *const ()) -> bool {
    // SAFETY: a hook is a function pointer, which the caller vouches for.
    unsafe { jemalloc::exchange(hook, Some(function as usize)) }.is_ok()
}

unsafe extern "C" fn backtrace(frames: *mut u64, depth: *mut c_uint, capacity: c_uint) {
    // SAFETY: jemalloc passes room for `capacity` pointers, which are 64 bits wide here, and for the depth.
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

extern "C" fn after_fork_in_child() {
    ledger::after_fork_in_child();
    tracker::after_fork_in_child();
}
