//! Watches a process in the background: the history of its heap, and its distance from the limit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Finding, Profiler};
use crate::error::{Error, Result};
use crate::profile::Profile;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` keeps no history.
    pub(crate) snapshot_interval: Option<Duration>,
    pub(crate) dump_dir: Option<PathBuf>,
    /// When set, RSS is held against it, in place of the cgroup's limit.
    pub(crate) memory_limit: Option<u64>,
}

/// Dropping it ends its threads, without waiting for them.
pub(crate) struct Watch;

/// How much memory heaplens may use right now, if that is limited.
pub(super) fn room(_proc_dir: &Path, _memory_limit: Option<u64>) -> Option<u64> {
    None
}

impl Watch {
    /// Runs on the application's thread, so it must not block.
    pub(crate) fn start(_profiler: Arc<Profiler>, _settings: Settings) -> Result<Self> {
        Ok(Self)
    }

    /// The change in the heap over about the last `span`, with names.
    pub(crate) fn growth(&self, _span: Duration) -> Result<Profile> {
        Err(Error::unavailable("no history is kept yet"))
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }
}
