//! Watches a process in the background: the history of its heap, and its distance from the limit.

mod gauge;
mod marks;
mod pace;
mod recorder;
mod store;
mod watermark;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use self::gauge::Gauge;
use self::recorder::Recorder;
pub(crate) use self::store::{Name, Store};
use self::watermark::Watermark;
use super::{Finding, Profiler, spawn_own_thread};
use crate::analysis::breakdown::Breakdown;
use crate::analysis::leaks::LeakReport;
use crate::error::{Error, Result};
use crate::profile::{Pattern, Profile};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` keeps no history.
    pub(crate) snapshot_interval: Option<Duration>,
    pub(crate) dump_dir: Option<PathBuf>,
    /// When set, RSS is held against it, in place of the cgroup's limit.
    pub(crate) memory_limit: Option<u64>,
}

/// Dropping it ends its threads, without waiting for them.
pub(crate) struct Watch {
    profiler: Arc<Profiler>,
    gauge: Arc<Gauge>,
    recorder: Option<Arc<Recorder>>,
    watermark: Option<Arc<Watermark>>,
    _threads: Vec<Ticker>,
}

/// How much memory heaplens may use right now, if that is limited.
pub(super) fn room(proc_dir: &Path, memory_limit: Option<u64>) -> Option<u64> {
    // The other half is for the application, which may be growing meanwhile.
    Some(Gauge::new(proc_dir, memory_limit).read().ok()?.headroom()? / 2)
}

impl Watch {
    /// Runs on the application's thread, so it must not block.
    pub(crate) fn start(profiler: Arc<Profiler>, settings: Settings) -> Result<Self> {
        let gauge = Arc::new(Gauge::new(profiler.source().proc_dir(), settings.memory_limit));
        let recorder = (settings.snapshot_interval)
            .map(|interval| Arc::new(Recorder::new(profiler.clone(), gauge.clone(), interval)));
        let watermark =
            settings.dump_dir.map(|dir| Arc::new(Watermark::new(profiler.clone(), gauge.clone(), dir)));
        // Two threads, so that a slow snapshot never delays a profile near the limit.
        let mut threads = Vec::new();
        if let Some(recorder) = recorder.clone() {
            threads.push(Ticker::start("heaplens-trend", move || recorder.tick())?);
        }
        if let Some(watermark) = watermark.clone() {
            threads.push(Ticker::start("heaplens-limit", move || watermark.tick())?);
        }
        Ok(Self { profiler, gauge, recorder, watermark, _threads: threads })
    }

    /// The change in the heap over about the last `span`, with names.
    pub(crate) fn growth(&self, span: Duration) -> Result<Profile> {
        self.recorder()?.growth(span)
    }

    pub(crate) fn leaks(&self, skip: Option<&Pattern>) -> Result<LeakReport> {
        self.recorder()?.leaks(skip)
    }

    pub(crate) fn memory(&self) -> Result<Breakdown> {
        self.gauge.breakdown(self.profiler.source())
    }

    /// How many snapshots the history holds, and about how many bytes they take.
    pub(crate) fn history_size(&self) -> Option<(usize, usize)> {
        self.recorder.as_ref().map(|recorder| recorder.size())
    }

    /// Where profiles go near the limit.
    pub(crate) fn store(&self) -> Option<&Store> {
        self.watermark.as_ref().map(|watermark| &watermark.store)
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let history = self.recorder.iter().flat_map(|recorder| recorder.finding());
        history.chain(self.watermark.iter().flat_map(|watermark| watermark.finding())).collect()
    }

    fn recorder(&self) -> Result<&Recorder> {
        self.recorder.as_deref().ok_or_else(|| {
            Error::unavailable(
                "No history is kept, because the snapshot interval is off. Set HEAPLENS_SNAPSHOT_INTERVAL=30s, \
                 or give `heaplens leaks` a directory of dumps.",
            )
        })
    }
}

/// A thread that does its work, sleeps as long as the work says, and ends when this is dropped.
struct Ticker {
    _stop: Sender<Infallible>,
}

impl Ticker {
    fn start(name: &str, tick: impl Fn() -> Duration + Send + 'static) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        spawn_own_thread(
            name,
            move || while stopped.recv_timeout(tick()) == Err(RecvTimeoutError::Timeout) {},
        )?;
        Ok(Self { _stop: stop })
    }
}
