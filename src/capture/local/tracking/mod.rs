//! Exact tracking: starting, stopping, and reporting sites as they grow.

mod result;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use self::result::{AGE_LABEL, Tracked};
use self::result::{Census, Report};
use super::check::ADD_THE_MACRO;
use crate::capture::{Profiler, lock, spawn_own_thread};
use crate::error::{Error, Result};
use crate::sys::{allocator, tracker};
use crate::units::format_bytes;

const MAX_REPORTS: usize = 100;
const REPORT_DELAY: Duration = Duration::from_millis(100);

static LAST_RUN: Mutex<Option<Run>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Options {
    pub(crate) min_alloc_size: u64,
    pub(crate) backtrace_every: u64,
}

struct Run {
    options: Options,
    /// By the tracker's clock.
    started: Duration,
    is_over: Arc<AtomicBool>,
    /// What was live at the stop.
    last_census: Option<Census>,
    /// The latest ones.
    reports: VecDeque<Report>,
    report_count: usize,
}

pub(crate) fn check_available() -> Result<()> {
    let missing = || Error::unavailable(format!("Tracking comes with heaplens' allocator. {ADD_THE_MACRO}"));
    allocator::is_declared().then_some(()).ok_or_else(missing)
}

pub(crate) fn is_active() -> bool {
    lock(&LAST_RUN).as_ref().is_some_and(Run::is_active)
}

/// Starting again with the same options changes nothing.
pub(crate) fn start(options: Options) -> Result<()> {
    let mut last_run = lock(&LAST_RUN);
    match last_run.as_ref().filter(|run| run.is_active()) {
        Some(run) if run.options == options => return Ok(()),
        Some(run) => {
            return Err(Error::unavailable(format!(
                "tracking is already on, with min_alloc_size={} and backtrace_every={}; POST /tracking/stop first",
                format_bytes(run.options.min_alloc_size),
                format_bytes(run.options.backtrace_every)
            )));
        }
        None => {}
    }
    let (started, is_over) = (tracker::now(), Arc::new(AtomicBool::new(false)));
    tracker::start(options.min_alloc_size as usize, options.backtrace_every)
        .ok_or_else(|| Error::busy("there is no memory for the tracking tables; try again later"))?;
    let seen_by_reporter = is_over.clone();
    spawn_own_thread("heaplens-track", move || report_until(&seen_by_reporter)).inspect_err(|_| {
        tracker::stop();
        tracker::free_tables();
    })?;
    *last_run =
        Some(Run { options, started, is_over, last_census: None, reports: VecDeque::new(), report_count: 0 });
    Ok(())
}

/// Frees the tables. The result stays readable until the next start.
pub(crate) fn stop() {
    if let Some(run) = lock(&LAST_RUN).as_mut().filter(|run| run.is_active()) {
        tracker::stop();
        run.is_over.store(true, Ordering::Relaxed);
        run.last_census = Some(Census::take());
        run.report();
        tracker::free_tables();
    }
}

/// What is live now, or was at the stop. `None` before the first start.
pub(crate) fn result() -> Result<Option<Tracked>> {
    let mut last_run = lock(&LAST_RUN);
    let Some(run) = last_run.as_mut() else { return Ok(None) };
    run.report();
    Tracked::new(run, Profiler::of_this_process()).map(Some)
}

fn report_until(is_over: &AtomicBool) {
    while !is_over.load(Ordering::Relaxed) {
        std::thread::sleep(REPORT_DELAY);
        lock(&LAST_RUN).iter_mut().for_each(Run::report);
    }
}

impl Run {
    fn is_active(&self) -> bool {
        self.last_census.is_none()
    }

    fn report(&mut self) {
        let crossings = tracker::take_crossings();
        self.report_count += crossings.count();
        for report in Report::of(crossings.kept(), self.started, Profiler::of_this_process()) {
            #[cfg(feature = "tracing")]
            report.emit();
            if self.reports.len() == MAX_REPORTS {
                self.reports.pop_front();
            }
            self.reports.push_back(report);
        }
    }
}
