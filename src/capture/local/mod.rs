//! This process: its heap, its CPU time, and exact tracking.

mod check;
pub(crate) mod cpu;
mod ledger;
mod sites;
mod switch;
pub(crate) mod tracking;

use std::path::Path;

use super::{Activity, Finding, Sampling, Scope, Source};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Mapping, Profile};
use crate::symbols::Build;
use crate::sys::hooks::{self, Unwinder};
use crate::sys::libraries::{self, Library};
use crate::sys::stats::AllocatorStats;
use crate::sys::{self, jemalloc, own};

pub(crate) struct ThisProcess {
    /// Why there can be no profile, if that is so.
    obstacle: Option<Finding>,
}

impl ThisProcess {
    pub(crate) fn new() -> Self {
        hooks::install(false);
        Self { obstacle: check::obstacle() }
    }
}

impl Source for ThisProcess {
    fn proc_dir(&self) -> &Path {
        Path::new("/proc/self")
    }

    fn libraries(&self) -> Vec<Mapping> {
        let mapping = |Library { start, end, offset, digest, build_id, path }| {
            let (path, build_id) =
                (String::from_utf8_lossy(&path).into_owned(), Build::new(&build_id, digest).id);
            Mapping { start, end, offset, path, build_id, digest, ..Mapping::default() }
        };
        libraries::all().map(|library| library.map(mapping).unwrap_or_default()).collect()
    }

    fn dump(&self) -> Result<Vec<u8>> {
        jemalloc::dump().map_err(|cause| {
            Error::io("take jemalloc's dump (it needs /proc, two spare descriptors and some memory)", &cause)
        })
    }

    fn heap(&self, scope: Scope, room: Option<u64>) -> Result<Profile> {
        ledger::heap(scope, room, || heap_v2::read(&self.dump()?))
    }

    fn dump_memory(&self) -> Option<u64> {
        Some(ledger::dump_memory())
    }

    fn allocator_stats(&self) -> Result<AllocatorStats> {
        jemalloc::stats(own::arena()).map_err(|cause| Error::io("read jemalloc's statistics", &cause))
    }

    fn sampling(&self) -> Result<Sampling> {
        match &self.obstacle {
            Some(obstacle) => Err(Error::unavailable(obstacle.to_string())),
            None => Ok(Sampling { active: jemalloc::is_sampling(), interval: jemalloc::interval() }),
        }
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        if let Some(interval) = interval {
            switch::set_sampling(false)?;
            clear_samples(interval)?;
        }
        switch::set_sampling(true)
    }

    fn stop_sampling(&self) -> Result<()> {
        switch::set_sampling(false)?;
        clear_samples(jemalloc::interval())
    }

    fn findings(&self) -> Vec<Finding> {
        self.obstacle.iter().cloned().chain(check::shortcomings()).collect()
    }

    fn is_this_process(&self) -> bool {
        true
    }

    fn activity(&self) -> Activity {
        let unwinder = match hooks::install(false) {
            Unwinder::Heaplens => "heaplens",
            Unwinder::Jemalloc => "jemalloc",
        };
        Activity { unwinder, is_tracking: tracking::is_active(), cpu_profiles: cpu::recordings() }
    }
}

fn clear_samples(interval: u64) -> Result<()> {
    jemalloc::reset_samples(interval).map_err(|cause| Error::io("clear jemalloc's samples", &cause))?;
    sys::ledger::clear();
    Ok(())
}
