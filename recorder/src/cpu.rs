//! CPU samples: a timer, and a signal handler that leaves each stack in a slot for another thread to take.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::region::{Plain, Region};
use crate::tags::Tags;
use crate::{clock, unwind};

/// The first free slot is used, so only as many take memory as fill between two drains.
const SLOT_COUNT: usize = 512;
const FREE: u64 = 0;
const WRITING: u64 = 1;
const FULL: u64 = 2;

static SLOTS: OnceLock<Option<Region<Slot>>> = OnceLock::new();

struct Slot {
    state: AtomicU64,
    /// The kernel's thread ID, the thread's clock, and the depth.
    header: [AtomicU64; 3],
    tags: UnsafeCell<MaybeUninit<Tags>>,
    frames: [AtomicU64; unwind::MAX_DEPTH],
}

// SAFETY: `state` gives `tags` to one thread at a time.
unsafe impl Sync for Slot {}
// SAFETY: a slot holds only atomic integers, and tags that may be uninitialised.
unsafe impl Plain for Slot {}

/// Where one thread was when the timer fired.
#[derive(Clone, Copy)]
pub struct CpuSample<'a> {
    /// The kernel's ID of the thread.
    pub kernel_thread: u64,
    /// All the CPU time that the thread had used.
    pub thread_clock: Duration,
    /// The thread's name and span.
    pub tags: Tags,
    /// Return addresses, innermost first; the interrupted instruction is given as if it were one.
    pub stack: &'a [u64],
}

/// Takes over SIGPROF for good, since a late signal with no handler would end the process.
/// Fails with `AlreadyExists` if the application handles it. [`prepare`](crate::prepare) must have run.
pub fn claim_signal() -> io::Result<()> {
    SLOTS.get_or_init(|| Region::new(SLOT_COUNT)).as_ref().ok_or(io::ErrorKind::OutOfMemory)?;
    let handler = on_signal as *const () as usize;
    // SAFETY: all zeroes is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPROF, std::ptr::null(), &raw mut action);
        if ![libc::SIG_DFL, libc::SIG_IGN, handler].contains(&action.sa_sigaction) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        if libc::sigaction(libc::SIGPROF, &raw const action, std::ptr::null_mut()) != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// A signal for each `period` of the process's CPU time, to the thread that is running. Zero stops it.
pub fn set_timer(period: Duration) -> io::Result<()> {
    let period = libc::timeval { tv_sec: period.as_secs() as _, tv_usec: period.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the call only reads `timer`.
    match unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &raw const timer, 0_usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Hands over the waiting samples, in no particular order. Calls must not overlap.
pub fn drain(mut visit: impl FnMut(CpuSample<'_>)) {
    for slot in slots().iter().filter(|slot| slot.state.load(Acquire) == FULL) {
        let [kernel_thread, clock, depth] = slot.header.each_ref().map(|word| word.load(Relaxed));
        let frames = slot.frames.each_ref().map(|frame| frame.load(Relaxed));
        // SAFETY: a full slot has tags, and no handler writes to it.
        let tags = unsafe { (*slot.tags.get()).assume_init() };
        slot.state.store(FREE, Release);
        visit(CpuSample {
            kernel_thread,
            thread_clock: Duration::from_nanos(clock),
            tags,
            stack: frames.get(..depth as usize).unwrap_or_default(),
        });
    }
}

fn slots() -> &'static [Slot] {
    SLOTS.get().and_then(|slots| slots.as_deref()).unwrap_or_default()
}

/// Takes no lock and allocates nothing. With no free slot, the thread's next sample takes over the time.
extern "C" fn on_signal(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    let claim = |slot: &&Slot| slot.state.compare_exchange(FREE, WRITING, Acquire, Relaxed).is_ok();
    let Some(slot) = slots().iter().find(claim) else { return };
    unwind::keeping_errno(|| {
        let mut frames = [MaybeUninit::uninit(); unwind::MAX_DEPTH];
        // SAFETY: with `SA_SIGINFO`, the kernel passes the interrupted thread's context.
        let stack =
            unwind::interrupted(unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext }, &mut frames);
        let header = [
            unwind::kernel_thread_id() as u64,
            clock::thread_cpu_time().as_nanos() as u64,
            stack.len() as u64,
        ];
        // SAFETY: the slot is this handler's until it is marked full.
        unsafe { (*slot.tags.get()).write(Tags::ask()) };
        for (cell, &value) in slot.header.iter().zip(&header).chain(slot.frames.iter().zip(stack)) {
            cell.store(value, Relaxed);
        }
    });
    slot.state.store(FULL, Release);
}
