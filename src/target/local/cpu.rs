//! CPU profiles. Any number may overlap: they share the timers, and each gets every sample.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use heaplens_recorder::cpu::{self, CpuSample};
use heaplens_recorder::{clock, cpu_timer};

use super::cpu_timers::Timers;
use super::site_reader::{Labels, OVERFLOW_FRAME};
use crate::error::{Error, Result};
use crate::profile::{AddressBook, Location, LocationId, Metric, Period, Profile};
use crate::sync::lock;
use crate::target::{Cpu, CpuRecording};

/// Often enough for the recorder's buffer.
const COLLECT_EVERY: Duration = Duration::from_millis(20);
const MAX_STACKS: usize = 16_000;

static TALLIES: Mutex<Vec<Tally>> = Mutex::new(Vec::new());
/// With their period. It is locked after `TALLIES`.
static TIMERS: Mutex<Option<(Duration, Timers)>> = Mutex::new(None);

pub(super) struct LocalCpu;

/// The ID of a tally.
struct Recording(u64);

/// The samples of one recording so far.
///
/// The kernel sends fewer signals than it is asked for, so a sample weighs the CPU time that its thread
/// has used since its previous sample.
struct Tally {
    id: u64,
    period: Duration,
    started: Instant,
    process_clock_at_start: Duration,
    profile: Profile,
    book: AddressBook,
    labels: Labels,
    overflow: LocationId,
    thread_clocks: HashMap<u64, Duration>,
    /// A thread's first sample has no previous one. These are counted, by their place in the profile.
    first_samples: HashMap<usize, i64>,
}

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
        let recording = Recording(LAST_ID.fetch_add(1, Ordering::Relaxed));
        let outcome = {
            let mut tallies = lock(&TALLIES);
            distribute_samples(&mut tallies);
            tallies.push(Tally::new(recording.0, Duration::from_secs(1) / frequency));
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
        self.remove_tally().map(Tally::finish).unwrap_or_default()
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
        tallies.iter_mut().for_each(|tally| tally.add(&CpuSample { stack, ..*sample }));
    }
}

impl Tally {
    fn new(id: u64, period: Duration) -> Self {
        let mut profile = Profile::new(Metric::cpu());
        profile.period = Some(Period { metric: profile.metrics[1].clone(), value: period.as_nanos() as i64 });
        profile.time = Some(SystemTime::now());
        Self {
            id,
            period,
            started: Instant::now(),
            process_clock_at_start: clock::process_cpu_time(),
            overflow: profile.add_location(Location::named(OVERFLOW_FRAME)),
            profile,
            book: AddressBook::default(),
            labels: Labels::default(),
            thread_clocks: HashMap::new(),
            first_samples: HashMap::new(),
        }
    }

    fn add(&mut self, sample: &CpuSample<'_>) {
        let previous = self.thread_clocks.insert(sample.kernel_thread, sample.thread_clock);
        // A clock that went back is that of a new thread with an old ID.
        let spent = previous.and_then(|previous| sample.thread_clock.checked_sub(previous));
        // Past the limit, the running function alone still says where the time went.
        let is_full = self.profile.samples.len() >= MAX_STACKS;
        let frames = sample.stack.iter().take(if is_full { 1 } else { usize::MAX });
        let mut stack: Vec<LocationId> =
            frames.map(|&address| self.book.caller(&mut self.profile, address)).collect();
        stack.extend(is_full.then_some(self.overflow));
        let values = [1, spent.unwrap_or_default().as_nanos() as i64];
        let labels = self.labels.of(sample.tags.thread, sample.tags.span_path());
        let index = self.profile.samples.add(&stack, labels, &values);
        if spent.is_none() {
            *self.first_samples.entry(index).or_default() += 1;
        }
    }

    /// The time before each thread's first sample and after its last, and that of threads too brief to
    /// be sampled, is shared among the first samples. So the total is the CPU time that was used.
    fn finish(self) -> Profile {
        let mut profile = self.profile;
        profile.duration = Some(self.started.elapsed());
        let used = clock::process_cpu_time().saturating_sub(self.process_clock_at_start).as_nanos() as i64;
        let mut rest = (used - profile.total(1)).max(0);
        // More than a few samples' worth is not theirs: some thread blocks the signal.
        let typical =
            (used / profile.total(0).max(1)).min(10 * self.period.max(COLLECT_EVERY).as_nanos() as i64);
        let share = (rest / self.first_samples.values().sum::<i64>().max(1)).min(3 * typical);
        for (index, count) in self.first_samples {
            let sample = profile.samples.get(index);
            let (stack, labels) = (sample.stack.to_vec(), sample.labels.to_vec());
            profile.samples.add(&stack, &labels, &[0, share * count]);
            rest -= share * count;
        }
        if rest > used / 1000 {
            let unsampled = profile.add_location(Location::named("[not sampled]"));
            profile.samples.add(&[unsampled], &[], &[0, rest]);
            if rest > used / 10 && !cpu_timer::signals_running_thread() {
                profile.note(
                    "Before Linux 6.4, threads that last only some tens of milliseconds are not sampled.",
                );
            }
        }
        profile
    }
}
