//! Gathers what the allocator and the kernel say, for the breakdown of RSS.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::gauge::{Gauge, Reading};
use super::schedule::SHARE_OF_A_CORE;
use crate::analysis::breakdown::{Breakdown, CgroupBreakdown, CgroupParts, Readings};
use crate::clock::Clock;
use crate::error::Result;
use crate::sync::lock;
use crate::target::Statistics;
use crate::target::procfs::AnonymousMappings;

pub(super) struct Accountant {
    proc_dir: PathBuf,
    clock: Arc<dyn Clock>,
    gauge: Arc<Gauge>,
    last_walk: Mutex<Option<Walk>>,
}

/// A reading of every mapping, which is slow in a large process.
#[derive(Clone, Copy)]
struct Walk {
    mappings: AnonymousMappings,
    anonymous: u64,
    ended: Instant,
    took: Duration,
}

impl Accountant {
    pub(super) fn new(proc_dir: &Path, clock: Arc<dyn Clock>, gauge: Arc<Gauge>) -> Self {
        Self { proc_dir: proc_dir.to_owned(), clock, gauge, last_walk: Mutex::default() }
    }

    pub(super) fn breakdown(&self, statistics: &dyn Statistics) -> Result<Breakdown> {
        let mappings = self.mappings(self.gauge.read()?.process.anonymous);
        // Next to each other, so that a growing heap is not taken for a gap.
        let (stats, reading) = (statistics.read()?, self.gauge.read()?);
        let Reading { process, cgroup, .. } = reading;
        let readings = Readings {
            allocated: stats.allocated,
            profiler: stats.own,
            fragmentation: stats.active.saturating_sub(stats.allocated),
            unreturned: stats.dirty + stats.muzzy,
            metadata: stats.resident.saturating_sub(stats.active + stats.dirty),
            anonymous: process.anonymous,
            mapped_files: process.files,
            shared: process.shared,
            swapped: process.swapped,
            surely_foreign: mappings.surely_foreign(stats.mapped),
            is_malloc_unseen: stats.is_malloc_unseen,
            is_estimate: stats.is_estimate,
        };
        let cgroup = cgroup.map(|cgroup| {
            let claims = CgroupParts {
                this_process: process.anonymous,
                other_processes: cgroup.anonymous.saturating_sub(process.anonymous),
                tmpfs: cgroup.shared,
                page_cache: cgroup.page_cache,
                kernel: 0,
            };
            CgroupBreakdown::new(cgroup.version, cgroup.limit, cgroup.usage, claims)
        });
        Ok(Breakdown::new(readings, cgroup, reading.pressure()))
    }

    /// The last walk is used again if the process has not changed, to keep walks within their share of a core.
    fn mappings(&self, anonymous: u64) -> AnonymousMappings {
        let mut last_walk = lock(&self.last_walk);
        let still_holds = |walk: &Walk| {
            self.clock.since(walk.ended) < walk.took.div_f64(SHARE_OF_A_CORE)
                && walk.anonymous.abs_diff(anonymous) <= anonymous / 100
        };
        let walk = last_walk.filter(still_holds).unwrap_or_else(|| {
            let started = self.clock.now();
            let mappings = AnonymousMappings::read(&self.proc_dir).unwrap_or_default();
            Walk { mappings, anonymous, ended: self.clock.now(), took: self.clock.since(started) }
        });
        last_walk.insert(walk).mappings
    }
}
