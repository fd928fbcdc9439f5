//! Reads how much memory a process uses and how much it may.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::shared_setting::SharedSetting;
use crate::analysis::breakdown::Pressure;
use crate::analysis::last_record::{Usage, UsedParts};
use crate::calendar::unix_seconds;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::target::procfs::{Cgroup, CgroupMemory, ProcessMemory};

/// Where the heap is in huge pages, as mimalloc's is, each place that is touched first takes 2 MiB. Even the
/// smallest profile touches several.
const HUGE_PAGE_SLACK: u64 = 12 << 20;

pub(super) struct Gauge {
    proc_dir: PathBuf,
    /// Stands in for the cgroup's limit. The latest counts.
    pub(super) rss_limit: SharedSetting<u64>,
    cgroup: Mutex<Option<Cgroup>>,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) process: ProcessMemory,
    pub(super) cgroup: Option<CgroupMemory>,
    rss_limit: Option<u64>,
}

/// What is left under each limit that there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Headroom {
    /// At this limit the kernel kills.
    pub(super) cgroup: Option<u64>,
    /// `memory.high`, past which it slows the process down.
    pub(super) high: Option<u64>,
    /// `HEAPLENS_MEMORY_LIMIT`.
    pub(super) set: Option<u64>,
}

impl Gauge {
    pub(super) fn new(proc_dir: &Path) -> Self {
        let (rss_limit, cgroup) = Default::default();
        Self { proc_dir: proc_dir.to_owned(), rss_limit, cgroup }
    }

    pub(super) fn read(&self) -> Result<Reading> {
        let process = ProcessMemory::read(&self.proc_dir)
            .map_err(|cause| Error::io(format_args!("read {}/status", self.proc_dir.display()), &cause))?;
        let rss_limit = self.rss_limit.values().pop();
        Ok(Reading { process, cgroup: self.read_cgroup(), rss_limit })
    }

    fn read_cgroup(&self) -> Option<CgroupMemory> {
        let mut cgroup = lock(&self.cgroup);
        if cgroup.as_ref().is_none_or(|cgroup| cgroup.is_left(&self.proc_dir)) {
            *cgroup = Cgroup::find(&self.proc_dir);
        }
        cgroup.as_ref()?.read()
    }
}

/// `None` unless the cgroup has a limit.
pub(crate) fn enforced_pressure(process: ProcessMemory, cgroup: Option<CgroupMemory>) -> Option<Pressure> {
    let cgroup = cgroup.filter(|cgroup| cgroup.limit.is_some())?;
    // The cgroup's statistics may lag behind, and some sandboxes have none.
    let lag = process.anonymous.saturating_sub(cgroup.anonymous);
    Some(Pressure { used: cgroup.unreclaimable() + lag, limit: cgroup.limit })
}

impl Reading {
    /// RSS against the limit that was set; otherwise the cgroup's.
    pub(super) fn pressure(&self) -> Pressure {
        let own = Pressure { used: self.process.rss(), limit: self.rss_limit };
        self.enforced().filter(|_| own.limit.is_none()).unwrap_or(own)
    }

    pub(super) fn headroom(&self) -> Headroom {
        let has_huge_pages = self.cgroup.is_some_and(|cgroup| cgroup.huge_pages > 0);
        let unusable = if has_huge_pages { HUGE_PAGE_SLACK } else { 0 };
        let left = self.enforced().and_then(Pressure::headroom);
        let throttled = self.cgroup.filter(|cgroup| cgroup.is_high);
        let until_kill = throttled.map_or(left, |cgroup| cgroup.left_under_max);
        Headroom {
            cgroup: until_kill.map(|left| left.saturating_sub(unusable)),
            high: throttled.and(left),
            set: self.rss_limit.map(|limit| limit.saturating_sub(self.process.rss())),
        }
    }

    fn enforced(&self) -> Option<Pressure> {
        enforced_pressure(self.process, self.cgroup)
    }

    pub(super) fn usage(&self, time: SystemTime) -> Usage {
        Usage { time: unix_seconds(time), limit: self.pressure().limit, parts: self.used_parts() }
    }

    fn used_parts(&self) -> UsedParts {
        let Some(cgroup) = self.cgroup.filter(|cgroup| cgroup.limit.is_some() && self.rss_limit.is_none())
        else {
            let ProcessMemory { anonymous, files, shared, .. } = self.process;
            return UsedParts { this_process: anonymous, files: files + shared, ..UsedParts::default() };
        };
        UsedParts {
            this_process: self.process.anonymous,
            other_processes: cgroup.anonymous.saturating_sub(self.process.anonymous),
            files: cgroup.shared + cgroup.locked_files,
            kernel: cgroup.pinned_kernel,
        }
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
    fn huge_pages_leave_less_to_use() {
        let mut reading = reading(Some(400 + (20 << 20)), None);
        assert_eq!(reading.headroom().cgroup, Some(20 << 20));
        reading.cgroup.as_mut().unwrap().huge_pages = 2 << 20;
        assert_eq!(reading.headroom().cgroup, Some(8 << 20));
    }

    #[test]
    fn page_cache_does_not_count_against_the_limit() {
        assert_eq!(reading(Some(1_000), None).pressure(), Pressure { used: 400, limit: Some(1_000) });
    }

    #[test]
    fn a_limit_that_is_set_applies_to_rss_but_the_cgroup_still_bounds_the_headroom() {
        let reading = reading(Some(1_000), Some(5_000));
        assert_eq!(reading.pressure(), Pressure { used: 350, limit: Some(5_000) });
        assert_eq!(reading.headroom(), Headroom { cgroup: Some(600), high: None, set: Some(4_650) });
    }

    #[test]
    fn under_memory_high_the_kill_is_further_away_than_the_limit() {
        let mut reading = reading(Some(1_000), None);
        reading.cgroup =
            reading.cgroup.map(|it| CgroupMemory { is_high: true, left_under_max: Some(900), ..it });
        assert_eq!(reading.headroom(), Headroom { cgroup: Some(900), high: Some(600), set: None });
    }

    #[test]
    fn a_cgroup_without_a_limit_is_not_this_process() {
        let reading = reading(None, None);
        assert_eq!(
            (reading.pressure(), reading.headroom()),
            (Pressure { used: 350, limit: None }, Headroom::default())
        );
    }
}
