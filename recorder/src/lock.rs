//! A lock that is held across `fork`, so that the child gets whole tables.

use std::cell::{Cell, UnsafeCell};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

thread_local! {
    /// This thread holds every lock. Other libraries' fork handlers may allocate meanwhile.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Lock<T: 'static> {
    mutex: Mutex<T>,
    held_for_fork: UnsafeCell<Option<MutexGuard<'static, T>>>,
}

// SAFETY: only the thread that holds the mutex touches `held_for_fork`.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Call it once every lock is held, and again before any is released.
pub(crate) fn set_forking(is_forking: bool) {
    IS_FORKING.set(is_forking);
}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), held_for_fork: UnsafeCell::new(None) }
    }

    /// `work` must not allocate, nor take a lock.
    #[inline]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut own;
        // SAFETY: a thread that is forking holds the mutex, and calls do not nest.
        let held = IS_FORKING.get().then(|| unsafe { &mut *self.held_for_fork.get() });
        work(if let Some(Some(guard)) = held {
            &mut **guard
        } else {
            own = self.lock();
            &mut *own
        })
    }

    pub(crate) fn is_held_elsewhere(&self) -> bool {
        !IS_FORKING.get() && matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn before_fork(&'static self) {
        let guard = self.lock();
        // SAFETY: this thread holds the mutex.
        unsafe { *self.held_for_fork.get() = Some(guard) };
    }

    /// # Safety
    /// This thread must have called [`Self::before_fork`].
    pub(crate) unsafe fn after_fork(&self) {
        // SAFETY: this thread holds the mutex until the guard is dropped.
        drop(unsafe { (*self.held_for_fork.get()).take() });
    }
}
