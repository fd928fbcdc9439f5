//! Scans the target for holders: one scan at a time, not too often, and within the memory budget.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::Profiler;
use crate::analysis::holders::{Holders, Symbols};
use crate::error::{Error, Result};
use crate::profile::ProcessAddress;
use crate::scan::Limits;
use crate::sync::lock;
use crate::target::own;
use crate::units::{MIB, format_duration};

const MIN_TIMEOUT: Duration = Duration::from_secs(25);
const TIMEOUT_PER_GIB: Duration = Duration::from_secs(40);
const MAX_TIMEOUT: Duration = Duration::from_secs(300);
/// A result is given again for as long as its scan took, and for this long at least.
const MIN_REST: Duration = Duration::from_secs(2);
const BUDGET_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// For the tables that grow with neither the heap nor its paths.
const FIXED_BYTES: u64 = MIB / 2;
const WHAT: &str = "a scan for holders";

#[derive(Default)]
pub(crate) struct HolderScans {
    last: Mutex<Option<LastScan>>,
}

/// A failure counts too, or a scan that always runs out of time would run all the time.
struct LastScan {
    outcome: Result<Arc<Holders>>,
    ended: Instant,
    rest: Duration,
}

struct ScanLimits<'a> {
    profiler: &'a Profiler,
    began: Instant,
    timeout: Duration,
    reserved: Cell<u64>,
    budget_at_start: Option<u64>,
    budget_checked: Cell<Instant>,
}

impl HolderScans {
    pub(super) fn latest(&self, profiler: &Profiler) -> Result<Arc<Holders>> {
        let (clock, mut last) = (&profiler.clock, lock(&self.last));
        if let Some(last) = last.as_ref().filter(|last| clock.since(last.ended) < last.rest) {
            return last.outcome.clone();
        }
        *last = None;
        let began = clock.now();
        let outcome = scan(profiler).map(Arc::new);
        own::release_memory();
        let rest = clock.since(began).max(MIN_REST);
        last.insert(LastScan { outcome, ended: clock.now(), rest }).outcome.clone()
    }
}

fn scan(profiler: &Profiler) -> Result<Holders> {
    let scanning = profiler.target().scanning()?;
    let note = profiler.late_start()?.map(|ago| {
        format!("Sampling began {ago} ago; older blocks are counted, and may get the line of newer ones beside them.")
    });
    if !profiler.sampling()?.active {
        return Err(Error::unavailable("Holders are named by samples, and sampling is off.")
            .with_fix(super::profiler::START_SAMPLING));
    }
    let _work = profiler.budget.begin_at_once();
    let (limits, time) = (ScanLimits::new(profiler)?, SystemTime::now());
    // The rest is for the names and the output.
    let mut heap = scanning.scan(&limits, profiler.budget().map(|bytes| bytes / 3))?;
    own::release_memory();
    heap.stacks.time = Some(time);
    heap.stacks.notes.extend(note.map(Into::into));
    profiler.stamp(&mut heap.stacks)?;
    profiler.symbolize(&mut heap.stacks);
    Ok(Holders::new(heap, profiler, || profiler.clock.since(limits.began)))
}

impl<'a> ScanLimits<'a> {
    fn new(profiler: &'a Profiler) -> Result<Self> {
        let (memory, began) = (profiler.gauge.read()?.process, profiler.clock.now());
        let limits = Self {
            profiler,
            began,
            timeout: (MIN_TIMEOUT + TIMEOUT_PER_GIB * (memory.anonymous >> 30).min(100) as u32)
                .min(MAX_TIMEOUT),
            reserved: Cell::new(0),
            budget_at_start: profiler.budget.whole(),
            budget_checked: Cell::new(began),
        };
        // Reading a page brings it back from swap.
        limits.reserve(FIXED_BYTES + memory.swapped)?;
        Ok(limits)
    }
}

impl Limits for ScanLimits<'_> {
    fn reserve(&self, bytes: u64) -> Result<()> {
        let reserved = self.reserved.get().saturating_add(bytes);
        self.profiler.budget.require(WHAT, reserved).map(|()| self.reserved.set(reserved))
    }

    fn release(&self, bytes: u64) {
        self.reserved.set(self.reserved.get().saturating_sub(bytes));
    }

    fn check(&self) -> Result<()> {
        let clock = &self.profiler.clock;
        if clock.since(self.began) > self.timeout {
            return Err(Error::busy(format!("{WHAT} did not end within {}", format_duration(self.timeout)))
                .with_fix("give the process more CPU time, or ask a replica whose heap is smaller"));
        }
        if let Some(at_start) = self.budget_at_start
            && clock.since(self.budget_checked.get()) >= BUDGET_CHECK_INTERVAL
        {
            self.budget_checked.set(clock.now());
            // The scan itself takes at most half of what was left.
            if self.profiler.budget.whole().is_some_and(|left| left < at_start / 3) {
                return Err(Error::busy(format!(
                    "{WHAT} was given up, since the process is nearing its limit"
                ))
                .with_fix("/flamegraph needs less"));
            }
        }
        Ok(())
    }
}

impl Symbols for Profiler {
    fn statics(&self, addresses: &[ProcessAddress]) -> Vec<Option<String>> {
        self.name_statics(addresses)
    }

    fn thread_locals(&self, offsets: &[u64]) -> Vec<Option<String>> {
        self.name_thread_locals(offsets)
    }

    fn generic_names(&self, addresses: &[ProcessAddress]) -> Vec<Vec<String>> {
        Profiler::generic_names(self, addresses)
    }
}
