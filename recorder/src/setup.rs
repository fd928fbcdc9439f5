//! Starts the recorder, and keeps it sound across a fork.

use crate::{in_flight, ledger, libraries, lock, sampler, side_stack, tracker, unwind};

/// Call it once, before anything is recorded, and not from inside the allocator.
///
/// `is_before_main` vouches that no library has been loaded with `dlopen` yet. Gives whether the recorder's own
/// unwinder works here.
pub fn prepare(is_before_main: bool) -> bool {
    unwind::modules::prepare(is_before_main);
    let can_unwind = unwind::prepare();
    libraries::prepare();
    side_stack::prepare();
    // SAFETY: the handlers take and release the recorder's own locks, whose holders wait for nothing else.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child)) };
    can_unwind
}

extern "C" fn before_fork() {
    ledger::RECORDS.before_fork();
    tracker::RECORDS.before_fork();
    lock::set_forking(true);
}

extern "C" fn after_fork() {
    lock::set_forking(false);
    // SAFETY: `before_fork` ran on this thread.
    unsafe {
        tracker::RECORDS.after_fork();
        ledger::RECORDS.after_fork();
    }
}

extern "C" fn after_fork_in_child() {
    after_fork();
    side_stack::after_fork_in_child();
    in_flight::after_fork_in_child();
    sampler::after_fork_in_child();
    tracker::stop();
    ledger::RECORDS.with(|records| records.after_fork_in_child());
    tracker::RECORDS.with(|records| records.after_fork_in_child());
}
