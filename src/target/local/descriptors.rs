//! Lets a background job open files after the application has used up the process's descriptors.
//!
//! A descriptor kept in reserve would not do: once it is closed, a loop around `accept` takes it first. But the limit
//! applies to each table of descriptors, and a thread can have a table of its own.
#![allow(unsafe_code)]

use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use super::own::OwnWork;

/// More than a job has open at once.
const NEEDED: usize = 8;

/// Runs `work` once: here, or if descriptors are short, on a thread that has its own. There the application's
/// descriptors mean nothing, so `work` must neither call the application's code nor keep a file open.
pub(super) fn with_descriptors(work: &mut (dyn FnMut() + Send)) {
    // Without thread-self, jemalloc's dump would go to the application's descriptor of the same number.
    if !are_short() || !Path::new("/proc/thread-self").exists() {
        return work();
    }
    let apart = || {
        let _own = OwnWork::begin_for_good();
        leave_shared_table();
        work();
    };
    let outcome = thread::scope(|scope| {
        thread::Builder::new().name("heaplens-files".into()).spawn_scoped(scope, apart).map(|it| it.join())
    });
    match outcome {
        Ok(ended) => ended.unwrap_or_else(|panic| resume_unwind(panic)),
        Err(_) => work(),
    }
}

/// The kernel hands out the lowest free number, so the highest go last. Looking at them takes none.
fn are_short() -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call only writes to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    let end = i32::try_from(limit.rlim_cur).unwrap_or(i32::MAX);
    // SAFETY: asking for the flags of any number changes nothing.
    let is_free = |number: &i32| unsafe { libc::fcntl(*number, libc::F_GETFD) } < 0;
    (0..end).rev().take(2 * NEEDED).filter(is_free).nth(NEEDED - 1).is_none()
}

/// Keeps only the standard streams. Before Linux 5.9 this fails, and the table stays shared. `unshare` is older,
/// but containers forbid it.
fn leave_shared_table() {
    const CLOSE_RANGE_UNSHARE: libc::c_uint = 2;
    // SAFETY: all zeroes is a valid signal set, and only this thread's mask changes. Blocking SIGPROF keeps another
    // profiler's handler, which may use descriptors, off this thread. `close_range` first gives the thread a copy
    // of the table, and closes only in the copy, where nothing is owned yet.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&raw mut blocked, libc::SIGPROF);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, std::ptr::null_mut());
        libc::syscall(libc::SYS_close_range, 3 as libc::c_uint, libc::c_uint::MAX, CLOSE_RANGE_UNSHARE);
    }
}
