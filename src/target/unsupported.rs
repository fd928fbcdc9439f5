//! This process, on a platform where heaplens cannot profile. The application still builds and runs.

use std::path::Path;

use crate::error::Result;
use crate::finding::{Finding, Severity};
use crate::profile::{ProcessId, Profile};
use crate::target::{Cpu, Heap, Scanning, Statistics, Target, Tracking};

pub(crate) struct ThisProcess;

fn unsupported() -> Finding {
    Finding::new(
        Severity::Error,
        "Heap profiling is not supported on this platform.",
        "Build for Linux, on x86-64 or AArch64.",
    )
}

impl ThisProcess {
    pub(crate) fn new() -> Self {
        Self
    }
}

impl Target for ThisProcess {
    fn proc_dir(&self) -> &Path {
        Path::new("/proc/self")
    }

    fn process(&self) -> Result<ProcessId> {
        Err(unsupported().into())
    }

    fn findings(&self) -> Vec<Finding> {
        vec![unsupported()]
    }

    fn unwinder(&self) -> &'static str {
        "none"
    }

    fn sampler(&self) -> &'static str {
        "none"
    }

    fn heap(&self) -> Result<&dyn Heap> {
        Err(unsupported().into())
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Err(unsupported().into())
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        Err(unsupported().into())
    }

    fn scanning(&self) -> Result<&dyn Scanning> {
        Err(unsupported().into())
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        Err(unsupported().into())
    }
}

pub(crate) fn meter<T>(work: impl FnOnce() -> T) -> (T, Result<[Profile; 2]>) {
    (work(), Err(unsupported().into()))
}

/// Without the recorder there is nothing to keep apart.
pub(crate) mod own {
    pub(crate) struct OwnWork;

    impl OwnWork {
        pub(crate) fn begin() -> Self {
            Self
        }

        pub(crate) fn begin_for_good() -> Self {
            Self
        }
    }

    pub(crate) fn release_memory() {}

    pub(crate) fn block_signals() {}
}
