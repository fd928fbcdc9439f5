//! Keeps heaplens' own memory apart: unsampled, untracked, and on jemalloc in an arena that can be given back.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use heaplens_recorder::tags;

use super::backend::ThreadState;
use super::own_threads::OwnThread;
use super::setup;

/// While this lives, what its thread allocates is heaplens' own.
pub(crate) struct OwnWork {
    was_own: bool,
    before: ThreadState,
    _thread: Option<OwnThread>,
    _on_this_thread: PhantomData<*const ()>,
}

impl OwnWork {
    pub(crate) fn begin() -> Self {
        Self::new(false)
    }

    /// For a thread of heaplens' own.
    pub(crate) fn begin_for_good() -> Self {
        Self::new(true)
    }

    fn new(is_for_good: bool) -> Self {
        let was_own = tags::set_own_work(true);
        Self {
            was_own,
            before: setup::get().backend.begin_own_work(is_for_good),
            _thread: is_for_good.then(OwnThread::enter),
            _on_this_thread: PhantomData,
        }
    }
}

impl Drop for OwnWork {
    fn drop(&mut self) {
        if !self.was_own {
            release_memory();
        }
        setup::get().backend.end_own_work(self.before);
        tags::set_own_work(self.was_own);
    }
}

/// Gives what heaplens has freed back to the kernel, where the allocator can do that without stalling the application.
pub(crate) fn release_memory() {
    setup::get().backend.release_memory();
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
