//! Sees to it that every thread which uses CPU time gets signals, on old kernels too.

use std::io;
use std::time::Duration;

use hashbrown::HashMap;
use heaplens_recorder::cpu_timer::{self, CpuTimer};

/// Each timer takes kernel memory, and counts against the user's limit of pending signals.
const MAX_THREAD_TIMERS: usize = 4096;

/// Dropping it stops the signals.
pub(super) enum Timers {
    OneForAll {
        _timer: CpuTimer,
    },
    /// It misses threads that end before they are noticed, so it is only for kernels that need it.
    OneForEach {
        period: Duration,
        by_thread: HashMap<i32, CpuTimer>,
    },
}

impl Timers {
    pub(super) fn start(period: Duration) -> io::Result<Self> {
        if cpu_timer::signals_running_thread() {
            let timer = CpuTimer::for_process()?;
            timer.set(period)?;
            return Ok(Self::OneForAll { _timer: timer });
        }
        let mut timers = Self::OneForEach { period, by_thread: HashMap::new() };
        timers.follow_threads()?;
        Ok(timers)
    }

    /// Call it often. It fails only if no thread has a timer.
    pub(super) fn follow_threads(&mut self) -> io::Result<()> {
        let Self::OneForEach { period, by_thread } = self else { return Ok(()) };
        let entries = std::fs::read_dir("/proc/self/task")?.flatten();
        let mut threads: Vec<i32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        threads.sort_unstable();
        by_thread.retain(|thread, _| threads.binary_search(thread).is_ok());
        let mut outcome = Ok(());
        for thread in threads {
            if by_thread.len() < MAX_THREAD_TIMERS && !by_thread.contains_key(&thread) {
                outcome = CpuTimer::for_thread(thread).and_then(|timer| {
                    timer.set(*period)?;
                    by_thread.insert(thread, timer);
                    Ok(())
                });
            }
        }
        if by_thread.is_empty() { outcome } else { Ok(()) }
    }
}
