//! CPU profiles of the family.
#![allow(unsafe_code)]

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};

use super::Remote;
use super::family::Family;
use super::stat::{Stat, proc_dir, status_field};
use crate::error::{Error, Result};
use crate::profile::{PROCESS_LABEL, Profile};
use crate::sync::lock;
use crate::target::records::cpu_tally::Tally;
use crate::target::{Cpu, CpuRecording};

/// How often threads that run without ticking are looked for.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Looking takes at most this part of the time.
const LOOK_PART: u32 = 50;
const SIGNALS: u64 = 1 << (libc::SIGURG - 1) | 1 << (libc::SIGPROF - 1);

struct Recording {
    remote: Arc<Remote>,
    id: u64,
    /// Each process's CPU time at the start, and when it was last seen.
    times: Mutex<HashMap<u32, [Duration; 2]>>,
    signalled: Mutex<HashSet<u64>>,
}

impl Cpu for Remote {
    fn start(&self, frequency: u32) -> Result<Box<dyn CpuRecording>> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let remote = self.own.upgrade().ok_or_else(|| Error::unavailable("heaplens is ending"))?;
        let times = Mutex::new(self.cpu_times().map(|(pid, time)| (pid, [time; 2])).collect());
        let (id, mut family) = (LAST_ID.fetch_add(1, Relaxed), self.family());
        family.tallies.push(Tally::new(id, Duration::from_secs(1) / frequency, PROCESS_LABEL));
        self.set_period(&mut family);
        Ok(Box::new(Recording { remote, id, times, signalled: Mutex::default() }))
    }

    fn recordings(&self) -> usize {
        self.family().tallies.len()
    }
}

impl Remote {
    fn cpu_times(&self) -> impl Iterator<Item = (u32, Duration)> {
        let pids = self.family().workers().into_iter().map(|(_, pid)| pid).chain([self.pid]);
        pids.filter_map(|pid| Some((pid, Stat::of_living(pid)?.cpu_time)))
    }

    fn set_period(&self, family: &mut Family) {
        let period = family.tallies.iter().map(|tally| tally.period).min().unwrap_or_default();
        family.ticking = HashSet::new();
        self.file.journal.controls.cpu_period_nanoseconds.store(period.as_nanos() as u64, Relaxed);
        self.file.announce();
    }
}

impl Recording {
    /// Gives the processes that have used CPU time since the last call.
    fn note_times(&self) -> Vec<u32> {
        let mut times = lock(&self.times);
        let has_run = |&(pid, now): &(u32, Duration)| {
            std::mem::replace(&mut times.entry(pid).or_default()[1], now) != now
        };
        self.remote.cpu_times().filter(has_run).map(|(pid, _)| pid).collect()
    }

    /// A thread that never allocates does not learn that it should start a timer. It is told once, and only while it
    /// runs, since a signal would cut a wait short. One that blocks the signal might fetch it with `sigwait`.
    fn signal_silent_threads(&self, pid: u32) {
        for entry in fs::read_dir(proc_dir(pid).join("task")).into_iter().flatten().flatten() {
            let Some(thread) = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok()) else {
                continue;
            };
            let is_silent =
                !lock(&self.signalled).contains(&thread) && !self.remote.family().ticking.contains(&thread);
            let is_open = |mask: String| u64::from_str_radix(&mask, 16).is_ok_and(|mask| mask & SIGNALS == 0);
            if is_silent
                && Stat::read(&entry.path()).is_some_and(|stat| stat.state == 'R')
                && status_field(&entry.path(), "SigBlk").is_some_and(is_open)
            {
                lock(&self.signalled).insert(thread);
                // SAFETY: the call touches no memory, and the signal is ignored where nothing handles it.
                unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGURG) };
            }
        }
    }

    fn remove_tally(&self) -> Option<Tally> {
        let mut family = self.remote.family();
        let index = family.tallies.iter().position(|tally| tally.id == self.id)?;
        let tally = family.tallies.swap_remove(index);
        self.remote.set_period(&mut family);
        Some(tally)
    }
}

impl CpuRecording for Recording {
    fn collect(&self) -> Duration {
        let began = Instant::now();
        self.note_times().into_iter().for_each(|pid| self.signal_silent_threads(pid));
        LOOK_EVERY.max(began.elapsed().min(LOOK_EVERY / 5) * LOOK_PART)
    }

    fn size(&self) -> u64 {
        self.remote
            .family()
            .tallies
            .iter()
            .find(|tally| tally.id == self.id)
            .map_or(0, |tally| tally.profile.size())
    }

    fn finish(self: Box<Self>) -> Profile {
        self.note_times();
        let used = lock(&self.times).values().map(|[first, last]| last.saturating_sub(*first)).sum();
        let mut profile = self.remove_tally().map(|tally| tally.finish(used)).unwrap_or_default();
        if self.remote.file.journal.has_own_sigprof.swap(0, Relaxed) != 0 {
            profile.note(
                "The program handles SIGPROF itself, so it is not sampled. Stop its own CPU profiler first.",
            );
        }
        profile
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.remove_tally();
    }
}
