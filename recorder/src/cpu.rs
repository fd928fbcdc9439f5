//! CPU samples: a signal handler that leaves each stack in a slot for another thread to take.
//!
//! The kernel's frame goes on the thread's alternate stack where it has one, since Go's stacks and coroutines'
//! have no room for it. That stack is small too, so the handler moves on to a side stack.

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
use crate::{clock, side_stack, unwind};

/// The first free slot is used, so only as many take memory as fill between two drains.
const SLOT_COUNT: usize = 512;
/// The most that the handler takes beyond the kernel's frame.
const HANDLER_STACK_BYTES: usize = 1024;
const FREE: u64 = 0;
const TAKEN: u64 = 1;
const FULL: u64 = 2;

static SLOTS: OnceLock<Option<Region<Slot>>> = OnceLock::new();
static RECEIVER: OnceLock<fn(c_int, &libc::mcontext_t)> = OnceLock::new();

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
    handle(libc::SIGPROF, &[libc::SIG_DFL, libc::SIG_IGN])
}

/// From now on, the handler calls `receiver` on a side stack, and fills no slot.
pub(crate) fn divert(receiver: fn(c_int, &libc::mcontext_t)) {
    RECEIVER.get_or_init(|| receiver);
}

/// Fails with `AlreadyExists` unless the signal's action is ours or among the `replaceable`.
pub(crate) fn handle(signal: c_int, replaceable: &[libc::sighandler_t]) -> io::Result<()> {
    let handler = on_signal as *const () as usize;
    // SAFETY: all zeroes is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        if action.sa_sigaction != handler && !replaceable.contains(&action.sa_sigaction) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // On the side stack, the kernel takes the alternate one for free, and would put another signal's frame
        // over ours. `sigfillset` leaves out the C library's own signals.
        (&raw mut action.sa_mask).write_bytes(0xff, 1);
        if libc::sigaction(signal, &raw const action, std::ptr::null_mut()) != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Hands over the waiting samples, in no particular order.
pub fn drain(mut visit: impl FnMut(CpuSample<'_>)) {
    let claim = |slot: &&Slot| slot.state.compare_exchange(FULL, TAKEN, Acquire, Relaxed).is_ok();
    // Looked at first, since even a failed exchange would make every slot's page resident.
    for slot in slots().iter().filter(|slot| slot.state.load(Relaxed) == FULL).filter(claim) {
        let [kernel_thread, clock, depth] = slot.header.each_ref().map(|word| word.load(Relaxed));
        let frames = slot.frames.each_ref().map(|frame| frame.load(Relaxed));
        // SAFETY: the slot was full, so it has tags, and it is this thread's.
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

/// Takes no lock and allocates nothing. If it cannot record, the thread's next sample takes over the time.
/// It calls no helpers, since each is a frame in a debug build.
extern "C" fn on_signal(signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with `SA_SIGINFO`, the kernel passes the interrupted thread's context.
    let context = unsafe { &*(context as *const libc::ucontext_t) };
    // Off the alternate stack, this is far more than enough.
    let room = (&raw const context as usize).wrapping_sub(context.uc_stack.ss_sp as usize);
    if room >= HANDLER_STACK_BYTES {
        // SAFETY: the location is this thread's, and lives as long as the thread.
        unsafe {
            let errno = *libc::__errno_location();
            let _ = side_stack::try_run(&mut || record(signal, &context.uc_mcontext));
            *libc::__errno_location() = errno;
        }
    }
}

#[inline(never)]
fn record(signal: c_int, context: &libc::mcontext_t) {
    if let Some(receiver) = RECEIVER.get() {
        return receiver(signal, context);
    }
    let claim = |slot: &&Slot| slot.state.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok();
    let Some(slot) = slots().iter().find(claim) else { return };
    let mut frames = [MaybeUninit::uninit(); unwind::MAX_DEPTH];
    let stack = unwind::interrupted(context, &mut frames);
    let header =
        [unwind::kernel_thread_id() as u64, clock::thread_cpu_time().as_nanos() as u64, stack.len() as u64];
    // SAFETY: the slot is this handler's until it is marked full.
    unsafe { (*slot.tags.get()).write(Tags::ask()) };
    for (cell, &value) in slot.header.iter().zip(&header).chain(slot.frames.iter().zip(&*stack)) {
        cell.store(value, Relaxed);
    }
    slot.state.store(FULL, Release);
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests may allocate")]
mod tests {
    use super::*;

    const PAINT: u8 = 0xa5;

    /// Raises `signal` with an alternate stack of `size` bytes. Gives how far below its top the paint is gone.
    fn bytes_taken(signal: c_int, size: usize) -> usize {
        #[repr(align(64))]
        struct Memory([u8; 64 << 10]);
        let mut memory = Box::new(Memory([PAINT; 64 << 10]));
        let memory = &mut memory.0;
        let start = memory.len() - size;
        let stack = libc::stack_t { ss_sp: memory[start..].as_mut_ptr().cast(), ss_flags: 0, ss_size: size };
        // SAFETY: the memory outlives its use as a stack, and both signals have handlers.
        unsafe {
            let mut earlier = std::mem::zeroed();
            assert_eq!(libc::sigaltstack(&raw const stack, &raw mut earlier), 0);
            libc::raise(signal);
            libc::sigaltstack(&raw const earlier, std::ptr::null_mut());
        }
        memory.len() - memory.iter().take_while(|&&byte| byte == PAINT).count()
    }

    fn count_samples() -> usize {
        let mut count = 0;
        drain(|sample| count += usize::from(sample.stack.len() > 2));
        count
    }

    /// Holding side stacks makes the handler map another, which is its deepest path.
    fn most_taken_while_holding(stacks: usize) -> usize {
        let (here, mut deeper) = (bytes_taken(libc::SIGPROF, 32 << 10), 0);
        if stacks > 0 {
            side_stack::run(&mut || deeper = most_taken_while_holding(stacks - 1));
        }
        here.max(deeper)
    }

    #[test]
    fn a_tick_takes_at_most_1_kib_and_stays_inside_a_cramped_stack() {
        extern "C" fn do_nothing() {}
        assert!(unwind::prepare());
        claim_signal().unwrap();
        // SAFETY: the action is a copy of a valid one, with a handler that does nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPROF, std::ptr::null(), &raw mut action);
            action.sa_sigaction = do_nothing as *const () as usize;
            libc::sigaction(libc::SIGUSR1, &raw const action, std::ptr::null_mut());
        }
        let kernels = bytes_taken(libc::SIGUSR1, 32 << 10);
        let ours = bytes_taken(libc::SIGPROF, 32 << 10) - kernels;
        assert_eq!(count_samples(), 1);
        let deepest = most_taken_while_holding(8) - kernels;
        assert!(ours > 0 && deepest <= HANDLER_STACK_BYTES, "{ours} and {deepest} beyond {kernels}");

        count_samples();
        for size in [192, 512].map(|spare| (kernels + spare).max(libc::MINSIGSTKSZ)) {
            assert!(bytes_taken(libc::SIGPROF, size) <= size);
            assert_eq!(count_samples(), usize::from(size > kernels + HANDLER_STACK_BYTES));
        }
    }
}
