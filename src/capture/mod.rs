//! Takes profiles of a live process.

mod binary_check;
mod finding;
#[cfg_attr(not(profiling), path = "unsupported.rs")]
pub(crate) mod local;
mod modules;
mod profiler;
mod program_kind;
#[cfg(all(profiling, feature = "cli"))]
pub(crate) mod remote;
mod source;
pub(crate) mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

pub(crate) use binary_check::check_binary;
pub(crate) use finding::{Finding, Severity};
pub(crate) use profiler::Profiler;
pub(crate) use source::{Activity, Sampling, Scope, Source};

use crate::error::{Error, Result};
use crate::sys::own::{self, OwnWork};

/// Starts a thread whose allocations stay out of the profile. The kernel keeps 15 bytes of `name`.
pub(crate) fn spawn_own_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let own_work = || {
        let _own = OwnWork::begin();
        own::decline_signals();
        work();
    };
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(own_work)
        .map_err(|cause| Error::io("start a thread", &cause))
}

/// A panic elsewhere must not spread through a poisoned lock.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
