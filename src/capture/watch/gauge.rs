//! Reads how much memory a process uses, and how much it may.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::pace::SHARE_OF_A_CORE;
use crate::analysis::breakdown::{Breakdown, CgroupBreakdown, CgroupParts, Pressure, Readings};
use crate::capture::{Source, lock};
use crate::error::{Error, Result};
use crate::sys::memory::{AnonymousMappings, Cgroup, CgroupMemory, ProcessMemory};

pub(super) struct Gauge {
    proc_dir: PathBuf,
    rss_limit: Option<u64>,
    cgroup: OnceLock<Option<Cgroup>>,
    last_walk: Mutex<Option<Walk>>,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    process: ProcessMemory,
    cgroup: Option<CgroupMemory>,
    rss_limit: Option<u64>,
}

/// A reading of every mapping, which is slow in a large process.
#[derive(Clone, Copy)]
struct Walk {
    mappings: AnonymousMappings,
    anonymous: u64,
    ended: Instant,
    took: Duration,
}

impl Gauge {
    pub(super) fn new(proc_dir: &Path, rss_limit: Option<u64>) -> Self {
        Self {
            proc_dir: proc_dir.to_owned(),
            rss_limit,
            cgroup: OnceLock::new(),
            last_walk: Mutex::new(None),
        }
    }

    pub(super) fn read(&self) -> Result<Reading> {
        let process = ProcessMemory::read(&self.proc_dir)
            .map_err(|cause| Error::io(format_args!("read {}/status", self.proc_dir.display()), &cause))?;
        let cgroup = self.cgroup.get_or_init(|| Cgroup::find(&self.proc_dir)).as_ref().and_then(Cgroup::read);
        Ok(Reading { process, cgroup, rss_limit: self.rss_limit })
    }

    pub(super) fn breakdown(&self, source: &dyn Source) -> Result<Breakdown> {
        let mappings = self.mappings(self.read()?.process.anonymous);
        // Next to each other, so that a growing heap is not taken for a gap.
        let (stats, reading) = (source.allocator_stats()?, self.read()?);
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
            is_malloc_unseen: source.is_this_process() && !cfg!(feature = "unprefixed"),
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

    /// A scraper gets the last walk again, while that is recent for its cost and the process is unchanged.
    fn mappings(&self, anonymous: u64) -> AnonymousMappings {
        let mut last_walk = lock(&self.last_walk);
        let still_holds = |walk: &Walk| {
            walk.ended.elapsed() < walk.took.div_f64(SHARE_OF_A_CORE)
                && walk.anonymous.abs_diff(anonymous) <= anonymous / 100
        };
        let walk = last_walk.filter(still_holds).unwrap_or_else(|| {
            let started = Instant::now();
            let mappings = AnonymousMappings::read(&self.proc_dir).unwrap_or_default();
            Walk { mappings, anonymous, ended: Instant::now(), took: started.elapsed() }
        });
        last_walk.insert(walk).mappings
    }
}

impl Reading {
    /// RSS against the limit that was set; otherwise the cgroup's.
    pub(super) fn pressure(&self) -> Pressure {
        let own = Pressure { used: self.process.rss(), limit: self.rss_limit };
        self.enforced().filter(|_| own.limit.is_none()).unwrap_or(own)
    }

    /// The distance to the nearer of the two limits.
    pub(super) fn headroom(&self) -> Option<u64> {
        self.pressure().headroom().into_iter().chain(self.headroom_before_kill()).min()
    }

    pub(super) fn headroom_before_kill(&self) -> Option<u64> {
        self.enforced()?.headroom()
    }

    fn enforced(&self) -> Option<Pressure> {
        let cgroup = self.cgroup.filter(|cgroup| cgroup.limit.is_some())?;
        // The cgroup's statistics may lag behind, and some sandboxes have none.
        Some(Pressure { used: cgroup.unreclaimable().max(self.process.anonymous), limit: cgroup.limit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(cgroup_limit: Option<u64>, rss_limit: Option<u64>) -> Reading {
        let process = ProcessMemory { anonymous: 300, files: 50, ..ProcessMemory::default() };
        let cgroup = CgroupMemory {
            limit: cgroup_limit,
            usage: 990,
            anonymous: 400,
            page_cache: 590,
            ..Default::default()
        };
        Reading { process, cgroup: Some(cgroup), rss_limit }
    }

    #[test]
    fn page_cache_does_not_count_against_the_limit() {
        assert_eq!(reading(Some(1_000), None).pressure(), Pressure { used: 400, limit: Some(1_000) });
    }

    #[test]
    fn a_limit_that_is_set_applies_to_rss_but_the_cgroup_still_bounds_the_room() {
        let reading = reading(Some(1_000), Some(5_000));
        assert_eq!(reading.pressure(), Pressure { used: 350, limit: Some(5_000) });
        assert_eq!(reading.headroom(), Some(600));
    }

    #[test]
    fn a_cgroup_without_a_limit_is_not_this_process() {
        let reading = reading(None, None);
        assert_eq!((reading.pressure(), reading.headroom()), (Pressure { used: 350, limit: None }, None));
    }
}
