//! The time in which a process records for heaplens: its start, changes of the controls, forks, and its end.
//!
//! # Invariants
//!
//! - A copy of a process takes a number of its own before it tells of any block, however the copy was made. It
//!   knows that it is one by a page that the kernel wipes.
//! - Once heaplens is gone, each process stops at its next stop, and gives its tables and the journal back.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{cpu_ticks, surcharge};
use crate::journal::{self, Event, Journal, Set};
use crate::region::Region;
use crate::sampler::{self, Host, Settings};
use crate::tags::ThreadName;
use crate::{ledger, lock, outbox, setup, side_stack, tracker, unwind, witness};

static PROCESS: OnceLock<Option<Process>> = OnceLock::new();
/// The version of the controls that is in force here.
static VERSION: AtomicU64 = AtomicU64::new(0);
static PARENT: AtomicU64 = AtomicU64::new(0);
static WAS_ASKED_TO_LISTEN: AtomicBool = AtomicBool::new(false);
/// A copy was made while another thread had the tables locked. They can never be used here.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// What outlasts a session.
struct Process {
    /// Each journal is mapped here, so a thread that is late never writes to memory that has another use.
    journal: Region<AtomicU64>,
    pid: Region<AtomicU64>,
    /// From Linux 4.14 on, `pid` reads zero in a copy of the process.
    is_pid_wiped: bool,
    usable_size: unsafe extern "C" fn(*mut u8) -> usize,
}

pub(super) fn start(
    file: c_int,
    is_before_main: bool,
    usable_size: unsafe extern "C" fn(*mut u8) -> usize,
    facts: &[u64],
) -> Option<()> {
    if outbox::journal().is_some_and(Journal::has_reader) || IS_STUCK.load(Relaxed) {
        return None;
    }
    let process = PROCESS.get_or_init(|| Process::new(is_before_main, usable_size)).as_ref()?;
    outbox::close();
    process.map_journal(Some(file))?;
    surcharge::share(Some(file))?;
    // SAFETY: the region is large enough, is never unmapped, and any bytes make a valid journal.
    let journal: &'static Journal = unsafe { &*process.journal.as_ptr().cast() };
    process.pid[0].store(std::process::id().into(), Relaxed);
    outbox::become_process(journal.unique_number());
    PARENT.store(0, Relaxed);
    outbox::open(journal);
    outbox::send(&Event::Started { pid: std::process::id(), side_stacks: side_stack::table(), facts });
    follow_controls(journal);
    let host = Host { usable_size: |block, _| usable_size_of(block), settings: None };
    // SAFETY: the agent has one allocator, and the function is that one's.
    unsafe { sampler::start(host, sampler::settings()) };
    Some(())
}

fn usable_size_of(block: *mut u8) -> usize {
    // SAFETY: the sampler asks only about live blocks of the allocator's.
    process().map_or(0, |process| unsafe { (process.usable_size)(block) })
}

#[inline]
fn process() -> Option<&'static Process> {
    PROCESS.get()?.as_ref()
}

/// Takes notice of a fork, of new controls, and of heaplens' end. False if nothing may be recorded.
#[inline(always)]
pub(super) fn catch_up() -> bool {
    let (Some(journal), Some(process)) = (outbox::journal(), process()) else { return false };
    if process.is_copy()
        || !journal.has_reader()
        || journal.controls.version.load(Acquire) != VERSION.load(Relaxed)
    {
        unwind::aside(&mut || catch_up_aside(journal, process));
        return outbox::journal().is_some();
    }
    cpu_ticks::time_this_thread(journal);
    true
}

#[cold]
#[inline(never)]
fn catch_up_aside(journal: &Journal, process: &Process) {
    if process.is_copy() && !become_child(journal, process) || !journal.has_reader() {
        return end();
    }
    follow_controls(journal);
}

/// False if the child is not followed.
fn become_child(journal: &Journal, process: &Process) -> bool {
    let announced = outbox::take_childs_number();
    if announced.is_none() {
        IS_STUCK.store(setup::is_locked_by_another_thread(), Relaxed);
        sampler::after_fork_in_child();
    }
    cpu_ticks::after_fork_in_child();
    // Without a parent it is in a PID namespace of its own, where heaplens could not tell when it ends.
    // SAFETY: the call only returns a value.
    let has_parent = unsafe { libc::getppid() } != 0;
    let has_no_tables = IS_STUCK.load(Relaxed) || lock::has_lost_a_value();
    if journal.controls.follows_forks.load(Relaxed) == 0 || has_no_tables || !has_parent {
        return false;
    }
    PARENT.store(outbox::become_process(announced.unwrap_or_else(|| journal.unique_number())), Relaxed);
    process.pid[0].store(std::process::id().into(), Release);
    introduce();
    true
}

fn introduce() {
    let parent = PARENT.load(Relaxed);
    if parent != 0 {
        outbox::send(&Event::Forked { pid: std::process::id(), name: ThreadName::ask(), parent });
    }
}

/// Several threads may do this at once. Each goes on until what it has applied is the newest.
fn follow_controls(journal: &Journal) {
    let controls = &journal.controls;
    loop {
        let version = controls.version.load(Acquire);
        if ledger::follow(&controls.epochs[Set::Sampled as usize]) {
            // The reader may have missed these.
            outbox::forget_sent_marks();
            introduce();
        }
        let interval = controls.interval.load(Relaxed);
        let settings = Settings { is_active: interval != 0, interval: interval.max(1) };
        if settings != sampler::settings() {
            sampler::set(settings);
        }
        let min_size = Some(controls.min_tracked_size.load(Relaxed) as usize).filter(|&size| size != 0);
        let max_bytes = controls.max_tracker_bytes.load(Relaxed) as usize;
        tracker::follow(&controls.epochs[Set::Tracked as usize], min_size, max_bytes);
        let is_asked = controls.is_listening.load(Relaxed) != 0;
        match (WAS_ASKED_TO_LISTEN.swap(is_asked, Relaxed), is_asked) {
            (false, true) => witness::listen(),
            (true, false) => witness::stop_listening(),
            _ => {}
        }
        cpu_ticks::time_this_thread(journal);
        VERSION.store(version, Relaxed);
        if controls.version.load(Acquire) == version {
            return;
        }
    }
}

/// A child of `vfork` has its parent's memory, and must not speak for it.
pub(super) fn leave() {
    if process().is_some_and(|process| process.pid[0].load(Relaxed) == u64::from(std::process::id())) {
        outbox::send(&Event::Ended);
    }
}

pub(super) fn end() {
    let (Some(_), Some(process)) = (outbox::journal(), process()) else { return };
    outbox::close();
    cpu_ticks::stop();
    process.map_journal(None);
    surcharge::share(None);
    if !IS_STUCK.load(Relaxed) {
        ledger::RECORDS.with(|records| records.clear());
        tracker::RECORDS.with(|records| records.clear());
    }
}

impl Process {
    fn new(is_before_main: bool, usable_size: unsafe extern "C" fn(*mut u8) -> usize) -> Option<Self> {
        let (journal, pid) = (Region::new(size_of::<Journal>() / 8)?, Region::<AtomicU64>::new(1)?);
        // SAFETY: the page is ours, and zero is a valid value.
        let is_pid_wiped =
            unsafe { libc::madvise(pid.as_ptr().cast_mut().cast(), 8, libc::MADV_WIPEONFORK) } == 0;
        setup::prepare(is_before_main);
        cpu_ticks::prepare();
        Some(Self { journal, pid, is_pid_wiped, usable_size })
    }

    #[inline]
    fn is_copy(&self) -> bool {
        let pid = self.pid[0].load(Acquire);
        if self.is_pid_wiped { pid == 0 } else { pid != u64::from(std::process::id()) }
    }

    /// Without a file, zeroes take its place.
    fn map_journal(&self, file: Option<c_int>) -> Option<()> {
        let (kind, offset) = match file {
            Some(_) => (libc::MAP_SHARED, journal::OFFSET),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, 0),
        };
        let (start, access) =
            (ptr::from_ref(&self.journal[0]).cast_mut().cast(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the range is the region's, which holds only atomics that others may change at any time.
        let mapped = unsafe {
            libc::mmap(
                start,
                size_of::<Journal>(),
                access,
                kind | libc::MAP_FIXED,
                file.unwrap_or(-1),
                offset as _,
            )
        };
        (mapped != libc::MAP_FAILED).then_some(())
    }
}
