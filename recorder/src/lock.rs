//! A lock that a forked child can always take.
//!
//! It is not held across `fork`. The forking thread has other locks yet to take, such as stdio's and those of other
//! libraries' handlers, and whoever holds one of them may be allocating.
//!
//! # Invariants
//!
//! - While a thread forks, the others wait outside for a short time, so that the child gets whole tables.
//! - They then go on, since the fork may be waiting for them. A child that finds a value half changed starts with a
//!   blank one.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::clock;

/// About 10 ms.
const MAX_PAUSES: u32 = 64;

/// The threads that are forking, and the process that they are in.
static FORKS: AtomicU32 = AtomicU32::new(0);
static PARENT: AtomicU32 = AtomicU32::new(0);
/// A thread has given up waiting for those forks, so the others need not try.
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);
static HAS_LOST_A_VALUE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Other libraries' fork handlers may allocate on this thread, in the parent and in the child.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Lock<T> {
    mutex: UnsafeCell<Mutex<()>>,
    is_changing: AtomicBool,
    value: UnsafeCell<T>,
}

/// What takes the place of a value that was half changed at a fork.
pub(crate) trait Blank {
    /// It may read only what never changes.
    fn blank(&self) -> Self;
}

// SAFETY: the value is reached under the mutex, and the mutex is replaced only while no other thread can use it.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Call it with the locks held whose values the child must get whole.
pub(crate) fn begin_fork() {
    IS_FORKING.set(true);
    PARENT.store(std::process::id(), Relaxed);
    IS_OVERDUE.store(false, Relaxed);
    FORKS.fetch_add(1, SeqCst);
}

pub(crate) fn end_fork_in_parent() {
    IS_FORKING.set(false);
    FORKS.fetch_sub(1, SeqCst);
}

/// Call it once every lock has been [taken over](Lock::take_over).
pub(crate) fn end_fork_in_child() {
    IS_FORKING.set(false);
    FORKS.store(0, SeqCst);
}

pub(crate) fn is_fork_elsewhere() -> bool {
    FORKS.load(SeqCst) != 0 && !IS_FORKING.get()
}

/// Whether this process began with a blank value in place of its parent's.
pub(crate) fn has_lost_a_value() -> bool {
    HAS_LOST_A_VALUE.load(Relaxed)
}

impl<T: Blank> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            mutex: UnsafeCell::new(Mutex::new(())),
            is_changing: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// `work` must not allocate, nor wait for any lock but one that is only ever taken under this one.
    #[inline]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let guard = (FORKS.load(SeqCst) == 0).then(|| self.hold()).filter(|_| FORKS.load(SeqCst) == 0);
        let _guard = guard.unwrap_or_else(|| self.hold_during_fork());
        // A child sees each thread's writes up to some point, in the order of its instructions.
        self.is_changing.store(true, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: this thread holds the mutex.
        let result = work(unsafe { &mut *self.value.get() });
        compiler_fence(SeqCst);
        self.is_changing.store(false, Relaxed);
        result
    }

    #[cold]
    fn hold_during_fork(&self) -> MutexGuard<'_, ()> {
        let is_child = || std::process::id() != PARENT.load(Relaxed);
        if IS_FORKING.get() {
            if is_child() {
                // SAFETY: this thread has forked, and has not ended that yet.
                unsafe { self.take_over() };
            }
            return self.hold();
        }
        let may_enter = || FORKS.load(SeqCst) == 0 || IS_OVERDUE.load(Relaxed) && !is_child();
        let mut pauses = 0_u32;
        loop {
            if let Some(guard) = may_enter().then(|| self.hold()).filter(|_| may_enter()) {
                return guard;
            }
            pauses = pauses.saturating_add(1);
            IS_OVERDUE.fetch_or(pauses >= MAX_PAUSES, Relaxed);
            clock::pause();
        }
    }

    /// Keeps the other threads out, and does not wait for a fork.
    #[inline]
    pub(crate) fn hold(&self) -> MutexGuard<'_, ()> {
        self.mutex().lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self.mutex().try_lock(), Err(TryLockError::WouldBlock))
    }

    #[inline]
    fn mutex(&self) -> &Mutex<()> {
        // SAFETY: see `take_over`.
        unsafe { &*self.mutex.get() }
    }

    /// Frees it from the parent's other threads.
    ///
    /// # Safety
    /// Only the thread that forked may call it, in the child, before [`end_fork_in_child`]. Until then, any thread that
    /// the child has started waits outside.
    pub(crate) unsafe fn take_over(&self) {
        // SAFETY: whoever held the mutex is not in this process. The old value is not dropped, as it may be torn.
        unsafe {
            self.mutex.get().write(Mutex::new(()));
            if self.is_changing.swap(false, Relaxed) {
                self.value.get().write((*self.value.get()).blank());
                HAS_LOST_A_VALUE.store(true, Relaxed);
            }
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests may allocate")]
mod tests {
    use std::sync::Barrier;

    use super::*;

    impl Blank for u8 {
        fn blank(&self) -> Self {
            0
        }
    }

    #[test]
    fn a_thread_outwaits_a_fork_and_the_child_drops_only_what_it_was_changing() {
        let (changing, at_rest, barrier) = (Lock::new(1_u8), Lock::new(2_u8), Barrier::new(2));
        begin_fork();
        std::thread::scope(|scope| {
            scope.spawn(|| changing.with(|_| [barrier.wait(), barrier.wait()]));
            barrier.wait();
            let mut status = 0;
            // SAFETY: the child only takes these locks, and exits.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit(
                        (10 * changing.with(|value| *value) + at_rest.with(|value| *value)).into(),
                    ),
                    child => libc::waitpid(child, &raw mut status, 0),
                }
            };
            end_fork_in_parent();
            barrier.wait();
            assert_eq!(libc::WEXITSTATUS(status), 2);
        });
    }
}
