//! This process, on the recorder.

mod backend;
mod cpu;
mod cpu_timers;
mod descriptors;
#[cfg(target_env = "gnu")]
mod glibc;
mod heap;
#[cfg(jemalloc)]
pub(crate) mod jemalloc;
mod metering;
mod other_allocator;
pub(crate) mod own;
mod own_threads;
mod samples;
mod scan;
mod self_check;
pub(crate) mod setup;
mod size_classes;
mod statistics;
mod tracking;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use heaplens_recorder::libraries::{self, Library};

use self::backend::{ADD_THE_MACRO, Feed};
use self::cpu::LocalCpu;
use self::heap::LocalHeap;
pub(crate) use self::metering::meter;
use self::setup::Setup;
use self::tracking::LocalTracking;
use super::{Cpu, Heap, Scanning, Statistics, Target, Tracking};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::profile::{FileOffset, Mapping, ProcessAddress, ProcessId};
use crate::symbols::Build;

pub(crate) struct ThisProcess {
    setup: &'static Setup,
    heap: LocalHeap,
    /// Why there can be no heap profile, if that is so.
    obstacle: Option<Finding>,
    /// Makes the random part of the process's ID. A forked child has the same, and another PID.
    hasher: RandomState,
    tracking: LocalTracking,
    #[cfg(target_env = "gnu")]
    glibc: glibc::Glibc,
}

impl ThisProcess {
    pub(crate) fn new() -> Self {
        let setup = setup::get();
        Self {
            setup,
            heap: LocalHeap::new(&*setup.backend, setup.started_sampling),
            obstacle: setup.backend.obstacle(),
            hasher: RandomState::new(),
            tracking: LocalTracking::default(),
            #[cfg(target_env = "gnu")]
            glibc: glibc::Glibc::default(),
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

    fn with_descriptors(&self, work: &mut (dyn FnMut() + Send)) {
        descriptors::with_descriptors(work);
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
        let backend = &*self.setup.backend;
        let totals = self.obstacle.clone().or_else(|| self_check::totals(backend, self.heap.has_gap()));
        totals.into_iter().chain(backend.findings()).chain(self_check::unwinding()).collect()
    }

    fn unwinder(&self) -> &'static str {
        if self.setup.has_own_unwinder { "heaplens" } else { "jemalloc" }
    }

    fn sampler(&self) -> &'static str {
        match (&self.obstacle, self.setup.backend.feed()) {
            (Some(_), _) => "none",
            (None, Feed::Wrapper) => "heaplens",
            (None, _) => "jemalloc",
        }
    }

    fn heap(&self) -> Result<&dyn Heap> {
        self.obstacle.clone().map_or(Ok(&self.heap), |obstacle| Err(obstacle.into()))
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        Ok(&LocalCpu)
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        if !self.setup.is_declared {
            let cause = "Tracking comes with heaplens' allocator.";
            return Err(Error::unavailable(cause).with_fix(ADD_THE_MACRO));
        }
        Ok(&self.tracking)
    }

    fn scanning(&self) -> Result<&dyn Scanning> {
        self.heap().map(|_| self as &dyn Scanning)
    }
}
