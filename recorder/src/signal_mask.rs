//! Holds back signals while the recorder works on a thread.

use std::cell::Cell;
use std::ffi::c_int;

/// A fault that is blocked kills the process, even if it has a handler.
const FAULTS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS);

thread_local! {
    /// The program's own mask, while ours is in force.
    static SAVED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Blocks them until it is dropped. One inside another does nothing.
pub(crate) struct BlockedSignals {
    before: Option<u64>,
}

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Gives the mask from before, unless a sandbox refuses the call. The C library's function leaves its own signals out.
fn change_mask(how: c_int, mask: u64) -> Option<u64> {
    let mut before = 0_u64;
    // SAFETY: the kernel reads one word and writes the other.
    let result =
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut before, 8_usize) };
    (result == 0).then_some(before)
}

/// Whether the program itself has blocked it on this thread, or that cannot be told.
pub(crate) fn program_blocks(signal: c_int) -> bool {
    SAVED.get().or_else(|| change_mask(libc::SIG_BLOCK, 0)).is_none_or(|mask| mask & bit(signal) != 0)
}

impl BlockedSignals {
    pub(crate) fn new() -> Self {
        let before = if SAVED.get().is_none() { change_mask(libc::SIG_BLOCK, !FAULTS) } else { None };
        SAVED.set(SAVED.get().or(before));
        Self { before }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        if let Some(mask) = self.before {
            SAVED.set(None);
            change_mask(libc::SIG_SETMASK, mask);
        }
    }
}
