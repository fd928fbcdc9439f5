//! heaplens' own threads.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use super::arena_guard::ArenaGuard;
use super::own::{self, OwnWork};
use crate::error::{Error, Result};

/// Starts a thread whose allocations stay out of the profile. The kernel keeps 15 bytes of `name`.
///
/// It returns once the thread has the memory that it needs to start, so that a budget read later is right.
pub(crate) fn spawn_own_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let _guard = ArenaGuard::new();
    let (started, has_started) = mpsc::sync_channel(1);
    let own_work = move || {
        let _own = OwnWork::begin_for_good();
        own::block_signals();
        let _ = started.send(());
        work();
    };
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(own_work)
        .inspect(|_| has_started.recv().unwrap_or_default())
        .map_err(|cause| Error::io("start a thread", &cause))
}
