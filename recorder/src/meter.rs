//! Meters: exact lists of all that one thread allocates for a while, with the threads that it starts meanwhile.
//!
//! # Invariants
//!
//! - A thread that has a meter stops at every allocation. No other thread pays for its allocations.
//! - A block leaves every meter that lists it, whichever thread frees it.
//! - Meters borrow the tracker's bit of the filter, which is not cleared while any of them runs.
//! - A meter that is started on a thread which has one is inside that one, and both list the blocks.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use crate::filter::{self, Owner};
use crate::ledger::{self, MAX_SAMPLES};
use crate::lock::{Blank, Lock};
use crate::origin::Caller;
use crate::records::{Block, Records};
use crate::{countdown, tracker};

/// A new thread inherits its timer slack, and nothing else that could tell who started it. So a meter's number is
/// added to the usual slack of 50 microseconds, in nanoseconds.
const USUAL_SLACK: u64 = 50_000;
const SLACK_NUMBERS: u64 = 20_000;
/// Going through the filter is slow, and a few stale bits are not.
const BLOCKS_PER_CLEANING: u64 = 4096;
const THREADS_REMEMBERED: usize = 256;

static FIRST: OnceLock<&'static Meter> = OnceLock::new();
static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
static BLOCKS_SINCE_CLEANING: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CURRENT: Cell<Option<Run>> = const { Cell::new(None) };
}

/// There are as many as have ever run at once, in a list that only grows.
pub struct Meter {
    records: Lock<Records<MAX_SAMPLES>>,
    is_taken: AtomicBool,
    /// That of its run, or zero.
    number: AtomicU64,
    outer: Lock<Option<Run>>,
    /// The IDs of the latest threads that have inherited its run, and how many have.
    threads: [AtomicI32; THREADS_REMEMBERED],
    thread_count: AtomicUsize,
    next: OnceLock<&'static Meter>,
}

/// One use of a meter.
#[derive(Clone, Copy)]
struct Run {
    meter: &'static Meter,
    number: u64,
}

/// It belongs to the thread that started it. Dropping it gives the meter back.
pub struct Running {
    run: Run,
    /// The thread's meter and timer slack from before, until it is stopped.
    before: Option<(Option<Run>, u64)>,
}

impl Default for Meter {
    fn default() -> Self {
        let (is_taken, number, thread_count, next) = Default::default();
        Self {
            records: Lock::new(Records::new(Owner::Tracker)),
            is_taken,
            number,
            outer: Lock::new(None),
            threads: [const { AtomicI32::new(0) }; THREADS_REMEMBERED],
            thread_count,
            next,
        }
    }
}

fn all() -> impl Iterator<Item = &'static Meter> {
    std::iter::successors(FIRST.get().copied(), |meter| meter.next.get().copied())
}

fn running() -> impl Iterator<Item = &'static Meter> {
    all().filter(|meter| meter.number.load(Acquire) != 0)
}

/// `create` is called if every meter is in use.
pub fn start(create: impl Fn() -> &'static Meter) -> Running {
    let mut link = &FIRST;
    let meter = loop {
        let meter = *link.get_or_init(&create);
        if !meter.is_taken.swap(true, Acquire) {
            break meter;
        }
        link = &meter.next;
    };
    let (run, outer) = (Run { meter, number: LAST_NUMBER.fetch_add(1, Relaxed) + 1 }, current());
    meter.outer.with(|place| *place = outer);
    meter.thread_count.store(0, Relaxed);
    tracker::RECORDS.with(|_| filter::keep_tracker_bits(true));
    meter.number.store(run.number, Release);
    let before = Some((outer, slack()));
    set_slack(slack_for(run.number));
    CURRENT.set(Some(run));
    countdown::restart_here();
    Running { run, before }
}

impl Running {
    /// Whether a block is live, and so is a thread of this run that might yet free it.
    pub fn may_shrink(&self) -> bool {
        let Meter { records, threads, thread_count, .. } = self.run.meter;
        // SAFETY: signal 0 only asks whether the thread is there.
        let is_there =
            |thread: i32| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) } == 0;
        threads.iter().take(thread_count.load(Relaxed)).any(|thread| is_there(thread.load(Relaxed)))
            && !records.with(|records| records.is_empty())
    }

    /// From now on, its lists stay as they are.
    pub fn stop(&mut self) {
        let Some((outer, slack)) = self.before.take() else { return };
        // Under the lock, so that no other thread is halfway through a change.
        self.run.meter.records.with(|_| self.run.meter.number.store(0, Release));
        CURRENT.set(outer);
        set_slack(slack);
    }

    /// Each block counts as one object of the size that was asked for.
    pub fn reader(&self) -> ledger::Reader {
        ledger::Reader::new(&self.run.meter.records)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        self.run.meter.records.with(Records::clear);
        tracker::RECORDS.with(|tracked| {
            let is_last = filter::keep_tracker_bits(false);
            if is_last && tracked.is_empty() && BLOCKS_SINCE_CLEANING.load(Relaxed) >= BLOCKS_PER_CLEANING {
                BLOCKS_SINCE_CLEANING.store(0, Relaxed);
                Owner::Tracker.clear_all();
            }
        });
        self.run.meter.is_taken.store(false, Release);
    }
}

fn slack_for(number: u64) -> u64 {
    USUAL_SLACK + 1 + number % SLACK_NUMBERS
}

fn slack() -> u64 {
    // SAFETY: the call only returns a value.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK, 0_usize, 0_usize, 0_usize, 0_usize) }.max(0) as u64
}

fn set_slack(nanoseconds: u64) {
    // SAFETY: the call only sets a number of this thread's.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanoseconds, 0_usize, 0_usize, 0_usize) };
}

impl Run {
    #[inline]
    fn is_on(&self) -> bool {
        self.meter.number.load(Acquire) == self.number
    }
}

#[inline]
fn current() -> Option<Run> {
    CURRENT.get().filter(Run::is_on)
}

/// Whether this thread's blocks are being listed.
#[inline]
pub(crate) fn is_on() -> bool {
    current().is_some()
}

/// Call it at a thread's first stop.
#[inline]
pub(crate) fn inherit() {
    if FIRST.get().is_some() && CURRENT.get().is_none() {
        take_meter_of_slack();
    }
}

#[cold]
fn take_meter_of_slack() {
    let slack = crate::unwind::keeping_errno(slack);
    let runs = all().map(|meter| Run { meter, number: meter.number.load(Acquire) });
    CURRENT.set(runs.filter(|run| run.number != 0).find(|run| slack_for(run.number) == slack));
    if let Some(Run { meter, .. }) = CURRENT.get() {
        // SAFETY: the call only returns a value.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as i32;
        meter.threads[meter.thread_count.fetch_add(1, Relaxed) % THREADS_REMEMBERED].store(thread, Relaxed);
    }
}

pub(crate) fn add(address: usize, size: usize, caller: &mut Caller<'_>) {
    BLOCKS_SINCE_CLEANING.fetch_add(1, Relaxed);
    for run in std::iter::successors(current(), |run| run.meter.outer.with(|outer| *outer).filter(Run::is_on))
    {
        run.meter
            .records
            .with(|records| run.is_on().then(|| ledger::add_to(records, address, size, 1.0, caller)));
    }
}

/// With a `size`, it is told from a newer block at that address.
pub(crate) fn remove(address: usize, size: Option<usize>) {
    // A new thread frees what it was started with, and may never allocate.
    if running().next().is_some() {
        inherit();
    }
    for meter in running() {
        meter.records.with(|records| {
            let is_on = meter.number.load(Relaxed) != 0;
            let block: Option<Block> =
                is_on.then(|| records.remove(address, size.map(|size| size as u64))).flatten();
            block.into_iter().for_each(|block| ledger::take_off(records, block));
        });
    }
}

pub(crate) fn is_listed(address: usize) -> bool {
    running().any(|meter| meter.records.with(|records| records.has(address)))
}

/// A child measures nothing for its parent.
///
/// # Safety
/// As for [`Lock::take_over`].
pub(crate) unsafe fn take_over() {
    for meter in all() {
        meter.number.store(0, Relaxed);
        // SAFETY: the caller's contract is passed on.
        unsafe {
            meter.records.take_over();
            meter.outer.take_over();
        }
    }
}

impl Blank for Option<Run> {
    fn blank(&self) -> Self {
        None
    }
}
