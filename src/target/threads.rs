//! heaplens' own threads.

use std::thread::{self, JoinHandle};

use super::own::{self, OwnWork};
use crate::error::{Error, Result};

/// Starts a thread whose allocations stay out of the profile. The kernel keeps 15 bytes of `name`.
pub(crate) fn spawn_own_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let own_work = || {
        let _own = OwnWork::begin();
        own::block_signals();
        work();
    };
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(own_work)
        .map_err(|cause| Error::io("start a thread", &cause))
}
