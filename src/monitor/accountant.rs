//! Gathers what the allocator and the kernel say, for the breakdown of RSS.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::gauge::Gauge;
use super::schedule::SHARE_OF_A_CORE;
use crate::analysis::breakdown::{AnonymousMappings, Breakdown, CgroupBreakdown, CgroupParts, Readings};
use crate::clock::Clock;
use crate::error::Result;
use crate::sync::lock;
use crate::target::procfs::{CgroupMemory, PeakAndThreads, ProcessMemory, read_mappings};
use crate::target::{AllocatorStats, Statistics, Target};

pub(super) struct Accountant {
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
    pub(super) fn new(clock: Arc<dyn Clock>, gauge: Arc<Gauge>) -> Self {
        Self { clock, gauge, last_walk: Mutex::default() }
    }

    /// `read` asks the allocator.
    pub(super) fn breakdown(
        &self,
        target: &dyn Target,
        read: impl FnOnce(&dyn Statistics) -> Result<AllocatorStats>,
    ) -> Result<Breakdown> {
        let statistics = target.statistics()?;
        let mappings = self.mappings(target, self.gauge.read()?.process.anonymous);
        let unwritten = statistics.unwritten();
        let (before, stats, after) = (self.gauge.read()?, read(statistics)?, self.gauge.read()?);
        // The smaller, so that a heap which changes meanwhile is not taken for memory outside it.
        let reading = if before.process.anonymous < after.process.anonymous { before } else { after };
        let fragmentation = stats.active.saturating_sub(stats.allocated);
        let readings = Readings {
            allocator: stats.allocator,
            tuning: stats.tuning,
            allocated: stats.held_by_application(),
            margin: stats.margin,
            is_incomplete: stats.is_incomplete,
            unwritten,
            large_blocks: stats.large_blocks,
            huge_blocks: stats.huge_blocks,
            unsampled: stats.unsampled,
            in_arenas: stats.in_arenas,
            profiler: stats.own,
            fragmentation,
            padding: fragmentation.saturating_sub(stats.free_slots),
            cached: stats.cached,
            unreturned: stats.dirty + stats.muzzy,
            lazily_returned: stats.muzzy,
            metadata: stats.resident.saturating_sub(stats.active + stats.dirty),
            mapped: stats.mapped,
            ..kernels_counts(reading.process, mappings, PeakAndThreads::read(target.proc_dir()))
        };
        Ok(Breakdown::new(readings, cgroup_breakdown(reading.process, reading.cgroup), reading.pressure()))
    }

    /// The last walk is used again if the process has not changed, to keep walks within their share of a core.
    fn mappings(&self, target: &dyn Target, anonymous: u64) -> AnonymousMappings {
        let mut last_walk = lock(&self.last_walk);
        let still_holds = |walk: &Walk| {
            self.clock.since(walk.ended) < walk.took.div_f64(SHARE_OF_A_CORE)
                && walk.anonymous.abs_diff(anonymous) <= anonymous / 100
        };
        if !last_walk.as_ref().is_some_and(still_holds) {
            let started = self.clock.now();
            // Out of descriptors, an old walk is better than none.
            if let Ok(mappings) = read_mappings(target.proc_dir(), target.memory()) {
                *last_walk = Some(Walk {
                    mappings,
                    anonymous,
                    ended: self.clock.now(),
                    took: self.clock.since(started),
                });
            }
        }
        last_walk.map(|walk| walk.mappings).unwrap_or_default()
    }
}

pub(crate) fn kernels_counts(
    process: ProcessMemory,
    mappings: AnonymousMappings,
    status: PeakAndThreads,
) -> Readings {
    Readings {
        anonymous: process.anonymous,
        mapped_files: process.files,
        shared: process.shared,
        swapped: process.swapped,
        peak_rss: status.peak_rss,
        threads: status.threads,
        mappings,
        ..Readings::default()
    }
}

pub(crate) fn cgroup_breakdown(
    process: ProcessMemory,
    cgroup: Option<CgroupMemory>,
) -> Option<CgroupBreakdown> {
    cgroup.map(|cgroup| {
        let claims = CgroupParts {
            this_process: process.anonymous,
            other_processes: cgroup.anonymous.saturating_sub(process.anonymous),
            tmpfs: cgroup.shared,
            page_cache: cgroup.page_cache,
            kernel: 0,
        };
        CgroupBreakdown::new(cgroup.version, cgroup.limit, cgroup.usage, claims)
    })
}
