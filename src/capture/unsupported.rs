//! This process, on a platform where heaplens cannot profile. The application still builds and runs.

use std::path::Path;

use super::{Activity, Finding, Sampling, Severity, Source};
use crate::error::{Error, Result};
use crate::sys::stats::AllocatorStats;

pub(crate) struct ThisProcess;

pub(crate) fn unsupported() -> Finding {
    Finding::new(
        Severity::Error,
        "Heap profiling is not supported on this platform.",
        "Build for Linux with glibc, on x86-64 or AArch64.",
    )
}

fn refuse<T>() -> Result<T> {
    Err(Error::unavailable(unsupported().to_string()))
}

impl ThisProcess {
    pub(crate) fn new() -> Self {
        Self
    }
}

impl Source for ThisProcess {
    fn proc_dir(&self) -> &Path {
        Path::new("/proc/self")
    }

    fn dump(&self) -> Result<Vec<u8>> {
        refuse()
    }

    fn allocator_stats(&self) -> Result<AllocatorStats> {
        refuse()
    }

    fn sampling(&self) -> Result<Sampling> {
        refuse()
    }

    fn start_sampling(&self, _interval: Option<u64>) -> Result<()> {
        refuse()
    }

    fn stop_sampling(&self) -> Result<()> {
        refuse()
    }

    fn findings(&self) -> Vec<Finding> {
        vec![unsupported()]
    }

    fn activity(&self) -> Activity {
        Activity { unwinder: "none", is_tracking: false, cpu_profiles: 0 }
    }
}
