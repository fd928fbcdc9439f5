//! This process, on a platform where heaplens cannot profile. The application still builds and runs.

use std::path::Path;

use super::{Finding, Sampling, Severity, Source};
use crate::error::{Error, Result};
use crate::sys::stats::AllocatorStats;

pub(crate) struct ThisProcess(Finding);

impl ThisProcess {
    pub(crate) fn new() -> Self {
        Self(Finding::new(
            Severity::Error,
            "Heap profiling is not supported on this platform.",
            "Build for Linux with glibc, on x86-64 or AArch64.",
        ))
    }

    fn refuse<T>(&self) -> Result<T> {
        Err(Error::unavailable(self.0.to_string()))
    }
}

pub(crate) fn unwinder_name() -> &'static str {
    "none"
}

impl Source for ThisProcess {
    fn proc_dir(&self) -> &Path {
        Path::new("/proc/self")
    }

    fn dump(&self) -> Result<Vec<u8>> {
        self.refuse()
    }

    fn allocator_stats(&self) -> Result<AllocatorStats> {
        self.refuse()
    }

    fn sampling(&self) -> Result<Sampling> {
        self.refuse()
    }

    fn start_sampling(&self, _interval: Option<u64>) -> Result<()> {
        self.refuse()
    }

    fn stop_sampling(&self) -> Result<()> {
        self.refuse()
    }

    fn findings(&self) -> Vec<Finding> {
        vec![self.0.clone()]
    }
}
