//! This process, on jemalloc and the recorder.

pub(crate) mod allocator;
mod cpu;
mod heap;
mod hooks;
mod jemalloc;
pub(crate) mod own;
mod self_check;
mod site_reader;
mod switch;
mod tracking;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use heaplens_recorder::libraries::{self, Library};

use self::cpu::LocalCpu;
use self::heap::LocalHeap;
use self::hooks::Unwinder;
use self::tracking::LocalTracking;
use super::{AllocatorStats, Cpu, Heap, Statistics, Target, Tracking};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::profile::{FileOffset, Mapping, ProcessAddress, ProcessId};
use crate::symbols::Build;

pub(crate) struct ThisProcess {
    /// Why there can be no heap profile, if that is so.
    obstacle: Option<Finding>,
    /// Makes the random part of the process's ID. A forked child has the same, and another PID.
    hasher: RandomState,
    tracking: LocalTracking,
}

impl ThisProcess {
    pub(crate) fn new() -> Self {
        hooks::install(false);
        Self {
            obstacle: self_check::obstacle(),
            hasher: RandomState::new(),
            tracking: LocalTracking::default(),
        }
    }
}

impl Target for ThisProcess {
    fn proc_dir(&self) -> &Path {
        Path::new("/proc/self")
    }

    fn process(&self) -> Result<ProcessId> {
        let pid = std::process::id();
        Ok(ProcessId { pid, random: self.hasher.hash_one(pid) })
    }

    fn memory(&self) -> Option<File> {
        File::open("/proc/self/mem").ok()
    }

    fn marked_libraries(&self) -> Option<Vec<Mapping>> {
        let mapping = |library: Library| {
            let Library { start, end, offset, digest, .. } = library;
            let path = String::from_utf8_lossy(&Vec::from_iter(library.path())).into_owned();
            let build_id = Build::new(&Vec::from_iter(library.build_id()), digest).id;
            let (start, end, offset) = (ProcessAddress(start), ProcessAddress(end), FileOffset(offset));
            Mapping { start, end, offset, path, build_id, digest, ..Mapping::default() }
        };
        Some(libraries::all().map(|library| library.map(mapping).unwrap_or_default()).collect())
    }

    fn findings(&self) -> Vec<Finding> {
        self.obstacle.iter().cloned().chain(self_check::shortcomings()).collect()
    }

    fn unwinder(&self) -> &'static str {
        match hooks::install(false) {
            Unwinder::Heaplens => "heaplens",
            Unwinder::Jemalloc => "jemalloc",
        }
    }

    fn heap(&self) -> Result<&dyn Heap> {
        self.obstacle.clone().map_or(Ok(&LocalHeap), |obstacle| Err(obstacle.into()))
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        Ok(&LocalCpu)
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        if !allocator::is_declared() {
            let cause = "Tracking comes with heaplens' allocator.";
            return Err(Error::unavailable(cause).with_fix(self_check::ADD_THE_MACRO));
        }
        Ok(&self.tracking)
    }
}

impl Statistics for ThisProcess {
    fn read(&self) -> Result<AllocatorStats> {
        jemalloc::stats(own::arena()).map_err(|cause| Error::io("read jemalloc's statistics", &cause))
    }
}
