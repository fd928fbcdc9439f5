//! Starts the recorder, and keeps it sound in a forked child.

use crate::{ledger, libraries, sites, tags, tracker, unwind};

/// Maps the shared tables. Call it once, before anything is recorded, and not from inside the allocator.
///
/// `is_before_main` vouches that no library has been loaded with `dlopen` yet. Gives whether stacks can
/// be walked here.
pub fn prepare(is_before_main: bool) -> bool {
    unwind::modules::prepare(is_before_main);
    let can_unwind = unwind::prepare();
    libraries::prepare();
    sites::prepare();
    tags::prepare();
    // SAFETY: the handler only reads and writes atomics.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
    can_unwind
}

extern "C" fn after_fork_in_child() {
    ledger::after_fork_in_child();
    tracker::after_fork_in_child();
}
