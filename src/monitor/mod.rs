//! Watches one target: takes and names its profiles, keeps its history, and saves profiles near the limit.
//! It knows nothing of HTTP. The routes and the command only ask.

pub(crate) mod accountant;
pub(crate) mod budget;
mod dump_dir;
pub(crate) mod dump_names;
pub(crate) mod gauge;
mod history_job;
mod history_thread;
mod history_views;
mod holder_scans;
mod job;
mod keeper;
mod latest_verdict;
mod limit_job;
mod marks;
mod memory_detail;
mod past;
mod profiler;
mod schedule;
mod shared_setting;
#[cfg(test)]
mod tests;
pub(crate) mod tracking;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

pub(crate) use self::dump_dir::DumpDir;
pub(crate) use self::dump_names::FileName;
use self::history_job::HistoryJob;
use self::history_thread::HistoryThread;
use self::holder_scans::HolderScans;
use self::job::{Health, Running};
#[cfg(test)]
pub(crate) use self::latest_verdict::BriefSuspect;
pub(crate) use self::latest_verdict::BriefVerdict;
use self::limit_job::LimitJob;
pub(crate) use self::past::At;
pub(crate) use self::profiler::Profiler;
use self::tracking::TrackingControl;
use crate::analysis::holders::Holders;
use crate::clock::SystemClock;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::sync::lock;
use crate::target::{Target, ThisProcess};

/// There is one for each target, however many servers ask it.
pub(crate) struct Monitor {
    pub(crate) profiler: Arc<Profiler>,
    pub(crate) tracking: TrackingControl,
    holder_scans: HolderScans,
    history: Mutex<Weak<Running<HistoryThread>>>,
    /// One for each dump directory.
    limit_jobs: Mutex<Vec<Weak<Running<LimitJob>>>>,
    /// Holds the dump directories that no server does.
    unserved: Mutex<Vec<Jobs>>,
}

/// What is wanted of the monitor in the background.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` asks for no history.
    pub(crate) snapshot_interval: Option<Duration>,
    pub(crate) dump_dir: Option<PathBuf>,
    /// When set, RSS is compared with it, in place of the cgroup's limit.
    pub(crate) memory_limit: Option<u64>,
}

/// Keeps the background jobs that some [`Settings`] asked for running. A job ends, without being waited for,
/// when the last handle that asked for it is dropped.
#[derive(Clone)]
pub(crate) struct Jobs {
    history: Option<Arc<Running<HistoryThread>>>,
    limit: Option<Arc<Running<LimitJob>>>,
    tracking: Health,
    /// This holder's values of the shared settings.
    _interval: Option<Arc<Duration>>,
    _memory_limit: Option<Arc<u64>>,
}

impl Monitor {
    pub(crate) fn new(target: Arc<dyn Target>) -> Self {
        let profiler = Arc::new(Profiler::new(target, Arc::new(SystemClock)));
        let tracking = TrackingControl::new(profiler.clone());
        let (holder_scans, history, limit_jobs, unserved) = Default::default();
        Self { profiler, tracking, holder_scans, history, limit_jobs, unserved }
    }

    /// A forked child gets one of its own, since its parent's has no threads there and may be locked for ever.
    pub(crate) fn of_this_process() -> &'static Arc<Self> {
        struct Lineage {
            pid: u32,
            monitor: OnceLock<Arc<Monitor>>,
            child: OnceLock<Box<Lineage>>,
        }
        static FIRST: OnceLock<Box<Lineage>> = OnceLock::new();
        let pid = std::process::id();
        let new = || Box::new(Lineage { pid, monitor: OnceLock::new(), child: OnceLock::new() });
        let mut latest = FIRST.get_or_init(new);
        while latest.pid != pid || latest.child.get().is_some() {
            latest = latest.child.get_or_init(new);
        }
        latest.monitor.get_or_init(|| Arc::new(Self::new(Arc::new(ThisProcess::new()))))
    }

    pub(crate) fn target(&self) -> &dyn Target {
        self.profiler.target()
    }

    /// Takes seconds. Soon after a scan, it gives that one's result again.
    pub(crate) fn holders(&self) -> Result<Arc<Holders>> {
        self.holder_scans.latest(&self.profiler)
    }

    /// Starts the jobs that are not running yet, and shares those that are. The history takes the shortest
    /// interval that is asked for. This runs on the application's thread, so it must not block.
    pub(crate) fn start_jobs(&self, settings: Settings) -> Result<Jobs> {
        let _memory_limit = settings.memory_limit.map(|bytes| self.profiler.gauge.rss_limit.give(bytes));
        let (history, _interval) =
            settings.snapshot_interval.map(|it| self.history_job(it)).transpose()?.unzip();
        let limit = settings.dump_dir.map(|dir| self.limit_job(dir)).transpose()?;
        if let (Some(limit), Some(history)) = (&limit, &history) {
            limit.follow(history);
        }
        // After a failed start, the next attempt takes its directory over.
        let is_taken_over =
            |kept: &Jobs| kept.limit.iter().zip(&limit).any(|(old, new)| Arc::ptr_eq(old, new));
        lock(&self.unserved).retain(|kept| !is_taken_over(kept));
        Ok(Jobs { history, limit, tracking: self.tracking.health.clone(), _interval, _memory_limit })
    }

    /// For when nothing is served: profiles are still saved near the limit, and the history's verdict with them.
    pub(crate) fn keep_saving(&self, jobs: Jobs) {
        if jobs.limit.is_some() {
            lock(&self.unserved).push(jobs);
        }
    }

    fn history_job(&self, interval: Duration) -> Result<(Arc<Running<HistoryThread>>, Arc<Duration>)> {
        let mut history = lock(&self.history);
        let start = || {
            let job = HistoryThread::new(HistoryJob::new(self.profiler.clone()));
            Running::start("heaplens-trend", job, Health::default()).map(Arc::new)
        };
        let job = history.upgrade().map_or_else(start, Ok)?;
        *history = Arc::downgrade(&job);
        let interval = job.interval.give(interval);
        job.wake();
        Ok((job, interval))
    }

    /// It has a thread of its own, so that a slow snapshot never delays a profile near the limit.
    fn limit_job(&self, dir: PathBuf) -> Result<Arc<Running<LimitJob>>> {
        let mut jobs = lock(&self.limit_jobs);
        jobs.retain(|job| job.strong_count() > 0);
        if let Some(job) = jobs.iter().filter_map(Weak::upgrade).find(|job| job.dump_dir.path() == dir) {
            return Ok(job);
        }
        let job = LimitJob::new(self.profiler.clone(), dir);
        let job = Arc::new(Running::start("heaplens-limit", job, Health::default())?);
        jobs.push(Arc::downgrade(&job));
        Ok(job)
    }
}

impl Jobs {
    pub(crate) fn history(&self) -> Result<&HistoryJob> {
        self.history.as_deref().map(|job| &***job).ok_or_else(|| {
            Error::unavailable("No history is kept, because the snapshot interval is off.").with_fix(
                "Set HEAPLENS_SNAPSHOT_INTERVAL=30s, or give `heaplens leaks` a directory of dumps.",
            )
        })
    }

    /// `None` if no history is kept. From the first call on, the history's thread keeps it up to date.
    pub(crate) fn latest_verdict(&self) -> Option<BriefVerdict> {
        let history = self.history.as_ref()?;
        Some(history.latest_verdict(|| history.wake()))
    }

    /// Where profiles go near the limit.
    pub(crate) fn dump_dir(&self) -> Option<&DumpDir> {
        self.limit.as_ref().map(|job| &*job.dump_dir)
    }

    /// Never waits for a snapshot or a verdict.
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let history =
            self.history.iter().flat_map(|job| job.health.findings().into_iter().chain(job.finding()));
        let limit = self.limit.iter().flat_map(|job| job.health.findings().into_iter().chain(job.finding()));
        history.chain(limit).chain(self.tracking.findings()).collect()
    }
}
