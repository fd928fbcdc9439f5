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
    // SAFETY: the handlers are functions that live as long as the process.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
    can_unwind
}

extern "C" fn before_fork() {
    unwind::aside(&mut || {
        let _held = (ledger::RECORDS.hold(), tracker::RECORDS.hold());
        lock::begin_fork();
        outbox::before_fork();
    });
}

extern "C" fn after_fork_in_parent() {
    outbox::take_childs_number();
    lock::end_fork_in_parent();
}

extern "C" fn after_fork_in_child() {
    // SAFETY: this is the thread that forked, in the child.
    unsafe {
        ledger::RECORDS.take_over();
        tracker::take_over();
        meter::take_over();
    }
    lock::end_fork_in_child();
    side_stack::after_fork_in_child();
    in_flight::after_fork_in_child();
    sampler::after_fork_in_child();
    if outbox::journal().is_none() && tracker::is_on() {
        tracker::stop();
    }
    ledger::RECORDS.with(|records| records.after_fork_in_child());
    tracker::RECORDS.with(|records| records.after_fork_in_child());
}

/// For a child that was made without the handlers above, and so has only one thread. Its parent may have been
/// forking on another, and that fork would never end here.
pub(crate) fn is_locked_by_another_thread() -> bool {
    ledger::RECORDS.is_held() || tracker::RECORDS.is_held() || lock::is_fork_elsewhere()
}
