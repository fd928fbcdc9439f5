//! CPU profiles. Any number may overlap: they share the timers, and each gets every sample.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use heaplens_recorder::clock;
use heaplens_recorder::cpu::{self, CpuSample};

use super::cpu_timers::Timers;
use crate::error::{Error, Result};
use crate::profile::{Profile, SPAN_LABEL};
use crate::sync::lock;
use crate::target::records::cpu_tally::{COLLECT_EVERY, Tally, Tick};
use crate::target::{Cpu, CpuRecording};

static TALLIES: Mutex<Vec<Tally>> = Mutex::new(Vec::new());
/// With their period. It is locked after `TALLIES`.
static TIMERS: Mutex<Option<(Duration, Timers)>> = Mutex::new(None);

pub(super) struct LocalCpu;

/// The ID of a tally, and the process's CPU time at its start.
struct Recording(u64, Duration);

impl Cpu for LocalCpu {
    fn start(&self, frequency: u32) -> Result<Box<dyn CpuRecording>> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        cpu::claim_signal().map_err(|cause| match cause.kind() {
            std::io::ErrorKind::AlreadyExists => Error::unavailable(
                "the application handles SIGPROF itself, so another CPU profiler is in use",
            )
            .with_fix("stop that one first"),
            _ => Error::io("handle SIGPROF", &cause),
        })?;
        let recording = Recording(LAST_ID.fetch_add(1, Ordering::Relaxed), clock::process_cpu_time());
        let outcome = {
            let mut tallies = lock(&TALLIES);
            distribute_samples(&mut tallies);
            tallies.push(Tally::new(recording.0, Duration::from_secs(1) / frequency, SPAN_LABEL));
            set_timer(&tallies)
        };
        outcome.map_err(|cause| {
            Error::io("start the profiling timer", &cause)
                .with_fix("check that timer_create is allowed, and that `ulimit -i` is not used up")
        })?;
        Ok(Box::new(recording))
    }

    fn recordings(&self) -> usize {
        lock(&TALLIES).len()
    }
}

impl CpuRecording for Recording {
    fn collect(&self) -> Duration {
        distribute_samples(&mut lock(&TALLIES));
        if let Some((_, timers)) = &mut *lock(&TIMERS) {
            let _ = timers.follow_threads();
        }
        COLLECT_EVERY
    }

    fn size(&self) -> u64 {
        lock(&TALLIES).iter().find(|tally| tally.id == self.0).map_or(0, |tally| tally.profile.size())
    }

    fn finish(self: Box<Self>) -> Profile {
        let finish = |tally: Tally| tally.finish(clock::process_cpu_time().saturating_sub(self.1));
        self.remove_tally().map(finish).unwrap_or_default()
    }
}

impl Recording {
    fn remove_tally(&self) -> Option<Tally> {
        let mut tallies = lock(&TALLIES);
        distribute_samples(&mut tallies);
        let index = tallies.iter().position(|tally| tally.id == self.0)?;
        let tally = tallies.swap_remove(index);
        let _ = set_timer(&tallies);
        Some(tally)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.remove_tally();
    }
}

fn set_timer(tallies: &[Tally]) -> std::io::Result<()> {
    let (wanted, mut timers) = (tallies.iter().map(|tally| tally.period).min(), lock(&TIMERS));
    if wanted != timers.as_ref().map(|(period, _)| *period) {
        *timers = wanted.map(|period| Timers::start(period).map(|timers| (period, timers))).transpose()?;
    }
    Ok(())
}

fn distribute_samples(tallies: &mut [Tally]) {
    let mut samples = Vec::new();
    cpu::drain(|sample| samples.push((CpuSample { stack: &[], ..sample }, sample.stack.to_vec())));
    // Each thread's samples must be added in order.
    samples.sort_by_key(|(sample, _)| sample.thread_clock);
    for (sample, stack) in &samples {
        let CpuSample { kernel_thread, thread_clock, tags, .. } = *sample;
        let tick = Tick { kernel_thread, thread_clock, thread: tags.thread, stack };
        tallies.iter_mut().for_each(|tally| tally.add(&tick, tags.span_path()));
    }
}
