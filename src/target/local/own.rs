//! Keeps heaplens' own memory apart: unsampled, untracked, and in an arena that can be given back.
#![allow(unsafe_code)]

use std::ffi::c_uint;
use std::marker::PhantomData;
use std::sync::OnceLock;

use heaplens_recorder::tags;

use super::jemalloc;

/// While this lives, what its thread allocates is heaplens' own.
pub(crate) struct OwnWork {
    was_own: bool,
    was_sampled: Option<bool>,
    earlier_arena: Option<c_uint>,
    _on_this_thread: PhantomData<*const ()>,
}

impl OwnWork {
    pub(crate) fn begin() -> Self {
        Self {
            was_own: tags::set_own_work(true),
            was_sampled: jemalloc::sample_this_thread(false),
            earlier_arena: arena().and_then(jemalloc::use_arena),
            _on_this_thread: PhantomData,
        }
    }
}

impl Drop for OwnWork {
    fn drop(&mut self) {
        if !self.was_own {
            release_memory();
        }
        self.earlier_arena.map(jemalloc::use_arena);
        self.was_sampled.map(jemalloc::sample_this_thread);
        tags::set_own_work(self.was_own);
    }
}

pub(super) fn arena() -> Option<c_uint> {
    static ARENA: OnceLock<Option<c_uint>> = OnceLock::new();
    *ARENA.get_or_init(jemalloc::create_arena)
}

/// Gives what heaplens has freed back to the kernel.
pub(crate) fn release_memory() {
    if let Some(arena) = arena() {
        jemalloc::purge(arena);
    }
}

/// Leaves signals that are sent to the process to the application's threads, which may be waiting for them.
pub(crate) fn block_signals() {
    const OWN_SIGNALS: [i32; 7] =
        [libc::SIGPROF, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGTRAP];
    // SAFETY: all zeroes is a valid signal set, and only this thread's mask changes.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&raw mut blocked);
        for signal in OWN_SIGNALS {
            libc::sigdelset(&raw mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, std::ptr::null_mut());
    }
}
