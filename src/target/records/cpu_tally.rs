//! Adds CPU samples up to a profile.

use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use heaplens_recorder::cpu_timer;
use heaplens_recorder::tags::ThreadName;

use super::site_reader::{Labels, OVERFLOW_FRAME};
use crate::profile::{AddressBook, Location, LocationId, Metric, Period, Profile};

/// Often enough for the recorder's buffer.
pub(crate) const COLLECT_EVERY: Duration = Duration::from_millis(20);
const MAX_STACKS: usize = 16_000;

/// As in [`CpuSample`](heaplens_recorder::cpu::CpuSample).
pub(crate) struct Tick<'a> {
    pub(crate) kernel_thread: u64,
    pub(crate) thread_clock: Duration,
    pub(crate) thread: ThreadName,
    pub(crate) stack: &'a [u64],
}

/// The samples of one recording so far.
///
/// The kernel sends fewer signals than it is asked for, so a sample weighs the CPU time that its thread
/// has used since its previous sample.
pub(crate) struct Tally {
    pub(crate) id: u64,
    pub(crate) period: Duration,
    started: Instant,
    pub(crate) profile: Profile,
    book: AddressBook,
    labels: Labels,
    overflow: LocationId,
    thread_clocks: HashMap<u64, Duration>,
    /// A thread's first sample has no previous one. These are counted, by their place in the profile.
    first_samples: HashMap<usize, i64>,
}

impl Tally {
    pub(crate) fn new(id: u64, period: Duration, path_label: &'static str) -> Self {
        let mut profile = Profile::new(Metric::cpu());
        profile.period = Some(Period { metric: profile.metrics[1].clone(), value: period.as_nanos() as i64 });
        profile.time = Some(SystemTime::now());
        Self {
            id,
            period,
            started: Instant::now(),
            overflow: profile.add_location(Location::named(OVERFLOW_FRAME)),
            profile,
            book: AddressBook::default(),
            labels: Labels::new(path_label),
            thread_clocks: HashMap::new(),
            first_samples: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, sample: &Tick<'_>, path: impl Iterator<Item = u8>) {
        let previous = self.thread_clocks.insert(sample.kernel_thread, sample.thread_clock);
        // A clock that went back is that of a new thread with an old ID.
        let spent = previous.and_then(|previous| sample.thread_clock.checked_sub(previous));
        // Past the limit, the running function alone still says where the time went.
        let is_full = self.profile.samples.len() >= MAX_STACKS;
        let frames = sample.stack.iter().take(if is_full { 1 } else { usize::MAX });
        let mut stack: Vec<LocationId> =
            frames.map(|&address| self.book.caller(&mut self.profile, address)).collect();
        stack.extend(is_full.then_some(self.overflow));
        // Another process's clock may say anything.
        let values = [1, i64::try_from(spent.unwrap_or_default().as_nanos()).unwrap_or(0)];
        let labels = self.labels.of(sample.thread, path);
        let index = self.profile.samples.add(&stack, labels, &values);
        if spent.is_none() {
            *self.first_samples.entry(index).or_default() += 1;
        }
    }

    /// The time before each thread's first sample and after its last, and that of threads too brief to
    /// be sampled, is shared among the first samples. So the total is the CPU time that was `used`.
    pub(crate) fn finish(self, used: Duration) -> Profile {
        let mut profile = self.profile;
        profile.duration = Some(self.started.elapsed());
        let used = used.as_nanos() as i64;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_leaps_by_centuries_adds_no_time() {
        let mut tally = Tally::new(0, COLLECT_EVERY, "process");
        for thread_clock in [0, u64::MAX].map(Duration::from_nanos) {
            let tick = Tick { kernel_thread: 1, thread_clock, thread: ThreadName::OTHER, stack: &[4096] };
            tally.add(&tick, std::iter::empty());
        }
        assert_eq!([tally.profile.total(0), tally.profile.total(1)], [2, 0]);
    }
}
