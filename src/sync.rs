//! Locking that cannot panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere must not spread through a poisoned lock.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
