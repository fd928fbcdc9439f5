//! Starts the recorder, and keeps it sound across a fork.

use crate::{in_flight, ledger, libraries, lock, meter, outbox, sampler, side_stack, tracker, unwind};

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
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
    can_unwind
}

extern "C" fn before_fork() {
    ledger::RECORDS.before_fork();
    tracker::RECORDS.before_fork();
    lock::set_forking(true);
    unwind::keeping_errno(outbox::before_fork);
}

extern "C" fn after_fork_in_parent() {
    outbox::take_childs_number();
    unlock();
}

fn unlock() {
    lock::set_forking(false);
    // SAFETY: `before_fork` ran on this thread.
    unsafe {
        tracker::RECORDS.after_fork();
        ledger::RECORDS.after_fork();
    }
}

extern "C" fn after_fork_in_child() {
    unlock();
    side_stack::after_fork_in_child();
    in_flight::after_fork_in_child();
    sampler::after_fork_in_child();
    meter::after_fork_in_child();
    if outbox::journal().is_none() && tracker::is_on() {
        tracker::stop();
    }
    ledger::RECORDS.with(|records| records.after_fork_in_child());
    tracker::RECORDS.with(|records| records.after_fork_in_child());
}

/// For a child that was made without the handlers above, and so has only one thread.
pub(crate) fn is_locked_by_another_thread() -> bool {
    ledger::RECORDS.is_held_elsewhere() || tracker::RECORDS.is_held_elsewhere()
}
