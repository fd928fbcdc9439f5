//! CPU samples for the journal.
//!
//! Only the process itself can start a timer. A thread does so when it next allocates, or when heaplens sends it
//! SIGURG. That signal is ignored by default and may come unasked, so it does no harm where the handler is gone.
//!
//! Each thread has a timer of its own. The signal of a timer for the whole process would go to an idle thread while
//! the busy one blocks it, and there cut a sleep short, or be taken by `sigwait` for an order to shut down.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::Duration;

use crate::cpu_timer::CpuTimer;
use crate::journal::{Event, Journal};
use crate::origin::Caller;
use crate::tags::ThreadName;
use crate::{clock, cpu, outbox, signal_mask, unwind};

const MAX_TIMERS: usize = 512;

/// In nanoseconds, or zero.
static PERIOD: AtomicU64 = AtomicU64::new(0);
/// Counts the changes of the period.
static ROUND: AtomicU64 = AtomicU64::new(0);
/// Each timer's ID plus one, or zero.
static TIMERS: [AtomicI32; MAX_TIMERS] = [const { AtomicI32::new(0) }; MAX_TIMERS];

thread_local! {
    /// The round in which this thread last saw to its timer.
    static TIMED_IN: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn prepare() {
    cpu::divert(on_signal);
    // A program that ignores it passes that on to the programs that it starts.
    let _ = cpu::handle(libc::SIGURG, &[libc::SIG_DFL]);
}

/// Starts or stops timers as the controls say.
#[inline]
pub(super) fn time_this_thread(journal: &Journal) {
    follow_period(journal, blocks_ticks);
}

#[inline]
fn follow_period(journal: &Journal, is_blocked: fn() -> bool) {
    let period = journal.controls.cpu_period_nanoseconds.load(Relaxed);
    if period != PERIOD.load(Relaxed) || period != 0 && TIMED_IN.get() != ROUND.load(Relaxed) {
        unwind::keeping_errno(|| change_timers(journal, period, is_blocked));
    }
}

fn blocks_ticks() -> bool {
    signal_mask::program_blocks(libc::SIGPROF)
}

#[cold]
#[inline(never)]
fn change_timers(journal: &Journal, period: u64, is_blocked: fn() -> bool) {
    if PERIOD.swap(period, Relaxed) != period {
        delete_timers(|_| true);
        ROUND.fetch_add(1, Relaxed);
    }
    TIMED_IN.set(ROUND.load(Relaxed));
    if period == 0 || is_blocked() {
        return;
    }
    if let Err(cause) = cpu::handle(libc::SIGPROF, &[libc::SIG_DFL, libc::SIG_IGN]) {
        journal.has_own_sigprof.fetch_or((cause.kind() == std::io::ErrorKind::AlreadyExists).into(), Relaxed);
        return;
    }
    let timer = CpuTimer::for_thread(unwind::kernel_thread_id());
    let Some(timer) = timer.ok().filter(|timer| timer.set(Duration::from_nanos(period)).is_ok()) else {
        return;
    };
    if TIMERS.iter().all(|place| place.load(Relaxed) != 0) {
        delete_timers(CpuTimer::has_lost_its_thread);
    }
    if TIMERS.iter().any(|place| place.compare_exchange(0, timer.id() + 1, Relaxed, Relaxed).is_ok()) {
        std::mem::forget(timer);
    }
}

fn delete_timers(is_chosen: fn(c_int) -> bool) {
    for place in &TIMERS {
        let id = place.load(Relaxed);
        if id != 0 && is_chosen(id - 1) && place.compare_exchange(id, 0, Relaxed, Relaxed).is_ok() {
            drop(CpuTimer::from_id(id - 1));
        }
    }
}

pub(super) fn stop() {
    PERIOD.store(0, Relaxed);
    delete_timers(|_| true);
}

/// Timers are not inherited.
pub(super) fn after_fork_in_child() {
    PERIOD.store(0, Relaxed);
    TIMERS.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| place.store(0, Relaxed));
}

fn on_signal(signal: c_int, context: &libc::mcontext_t) {
    let Some(journal) = outbox::journal().filter(|journal| journal.has_reader()) else { return stop() };
    // The handler itself blocks every signal.
    follow_period(journal, || false);
    if signal != libc::SIGPROF {
        return;
    }
    if PERIOD.load(Relaxed) == 0 {
        // One that was started while the others were being stopped.
        return delete_timers(|_| true);
    }
    let mut frames = [MaybeUninit::uninit(); unwind::MAX_DEPTH];
    let stack = unwind::interrupted(context, &mut frames);
    Caller::mark(stack);
    outbox::send_libraries(stack);
    outbox::offer(&Event::Tick {
        kernel_thread: unwind::kernel_thread_id() as u64,
        nanoseconds: clock::thread_cpu_time().as_nanos() as u64,
        thread: ThreadName::ask(),
        stack,
    });
}
