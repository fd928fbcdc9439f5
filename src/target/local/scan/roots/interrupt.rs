//! Borrows a signal for a moment, to have threads copy their registers.
//!
//! The signal is one that is ignored by default, so one that comes after the handler is gone does nothing.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::scan::{Hidden, HiddenRange};
use crate::target::local::own_threads;

const SIGNALS: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];
/// For all threads together. It is reached only if one is stopped, waits for a disk, or gets no CPU.
const TIMEOUT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_micros(200);
/// Without the stack pointer.
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 15 } else { 31 };

/// Where handlers write, in the order of the threads' IDs. Null between interruptions.
static SLOTS: AtomicPtr<Vec<Slot>> = AtomicPtr::new(null_mut());
/// How many handlers may be using the slots.
static HANDLERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Slot {
    id: i32,
    is_claimed: AtomicBool,
    is_filled: AtomicBool,
    registers: [HiddenCell; REGISTERS],
    stack_pointer: HiddenCell,
    /// The start, the end and the witness.
    signal_stack: [HiddenCell; 3],
}

/// A `Hidden` that a handler can set.
#[derive(Default)]
struct HiddenCell(AtomicU64);

pub(super) struct Answer {
    pub(super) id: i32,
    pub(super) registers: Vec<Hidden>,
    pub(super) stack_pointer: Hidden,
    pub(super) signal_stack: Option<SignalStack>,
}

/// The alternate stack on which the handler ran.
#[derive(Clone, Copy)]
pub(super) struct SignalStack {
    pub(super) range: HiddenRange,
    /// The word of the kernel's frame that holds the stack's start.
    pub(super) witness: Hidden,
}

/// While this lives, the handler is installed.
pub(super) struct Interruption {
    signal: c_int,
    before: libc::sigaction,
    slots: Arc<Vec<Slot>>,
    awaited: Vec<usize>,
}

impl Interruption {
    /// `ids` are in order. `None` if there are none, or if no signal is free.
    pub(super) fn begin(ids: &[i32]) -> Option<Self> {
        if ids.is_empty() {
            return None;
        }
        let slots = Arc::new(Vec::from_iter(ids.iter().map(|&id| Slot { id, ..Slot::default() })));
        let (signal, before) = SIGNALS.into_iter().find_map(|signal| Some((signal, install(signal)?)))?;
        SLOTS.store(Arc::as_ptr(&slots).cast_mut(), SeqCst);
        Some(Self { signal, before, slots, awaited: Vec::with_capacity(ids.len()) })
    }

    pub(super) fn signal(&self) -> c_int {
        self.signal
    }

    pub(super) fn send(&mut self, id: i32) {
        if let Ok(index) = self.slots.binary_search_by_key(&id, |slot| slot.id)
            && exchange(self.signal, None).sa_sigaction == handler()
            && send(id, self.signal)
        {
            self.awaited.push(index);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Answer> {
        let began = Instant::now();
        while let Some(&index) = self.awaited.last() {
            let slot = &self.slots[index];
            if slot.is_filled.load(Acquire) || !is_alive(slot.id) {
                self.awaited.pop();
            } else if began.elapsed() < TIMEOUT {
                std::thread::sleep(PAUSE);
            } else {
                break;
            }
        }
        self.slots.iter().filter(|slot| slot.is_filled.load(Acquire)).map(Slot::answer).collect()
    }
}

impl Drop for Interruption {
    fn drop(&mut self) {
        // Going back to ignoring the signal also discards it where it is still pending.
        if exchange(self.signal, None).sa_sigaction == handler() {
            let replaced = exchange(self.signal, Some(&self.before));
            if replaced.sa_sigaction != handler() {
                exchange(self.signal, Some(&replaced));
            }
        }
        SLOTS.store(null_mut(), SeqCst);
        let began = Instant::now();
        while HANDLERS.load(SeqCst) != 0 {
            if began.elapsed() >= TIMEOUT {
                // A thread is stopped inside the handler, and may yet write.
                return std::mem::forget(Arc::clone(&self.slots));
            }
            std::thread::sleep(PAUSE);
        }
    }
}

/// The kernel restarts a read that a signal cuts short, unless it is from a socket with a timeout.
pub(super) fn has_timeout(file: c_int) -> bool {
    let mut timeout = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let mut length = size_of_val(&timeout) as libc::socklen_t;
    // SAFETY: only these two are written. For anything but a socket the call fails, and they stay as they are.
    unsafe {
        libc::getsockopt(
            file,
            libc::SOL_SOCKET,
            libc::SO_RCVTIMEO,
            (&raw mut timeout).cast(),
            &raw mut length,
        )
    };
    (timeout.tv_sec, timeout.tv_usec) != (0, 0)
}

pub(super) fn is_alive(id: i32) -> bool {
    send(id, 0)
}

fn send(id: i32, signal: c_int) -> bool {
    // SAFETY: it reaches only a thread of this process, and the signal is none or one that we handle or ignore.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, signal) == 0 }
}

/// Returns the earlier action, or `None` if the application handles `signal`.
fn install(signal: c_int) -> Option<libc::sigaction> {
    let is_free = |action: &libc::sigaction| matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
    let mut action = Some(exchange(signal, None)).filter(is_free)?;
    action.sa_sigaction = handler();
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    // SAFETY: the set is ours to fill. It keeps other handlers from piling onto a small alternate stack.
    unsafe { libc::sigfillset(&raw mut action.sa_mask) };
    let before = exchange(signal, Some(&action));
    if !is_free(&before) {
        exchange(signal, Some(&before));
        return None;
    }
    Some(before)
}

fn exchange(signal: c_int, action: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeroes is a valid action. A new one has our handler, or is one that the kernel gave us.
    unsafe {
        let mut before = std::mem::zeroed();
        libc::sigaction(signal, action.map_or(null(), std::ptr::from_ref), &raw mut before);
        before
    }
}

fn handler() -> libc::sighandler_t {
    // A function's address may differ from one mention to the next.
    static HANDLER: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) = on_signal;
    HANDLER as libc::sighandler_t
}

/// Its one system call cannot fail, so `errno` stays as it is.
extern "C" fn on_signal(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    HANDLERS.fetch_add(1, SeqCst);
    // SAFETY: the slots are freed only after the pointer was cleared, and then no handler was counted.
    if let Some(slots) = unsafe { SLOTS.load(SeqCst).as_ref() }
        && let Ok(index) = slots.binary_search_by_key(&own_threads::current_id(), |slot| slot.id)
        // SAFETY: with SA_SIGINFO this is the interrupted context.
        && let Some(context) = unsafe { context.cast::<libc::ucontext_t>().as_ref() }
        && !slots[index].is_claimed.swap(true, Relaxed)
    {
        slots[index].fill(context);
    }
    HANDLERS.fetch_sub(1, SeqCst);
}

impl Slot {
    fn fill(&self, context: &libc::ucontext_t) {
        let machine = &context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let (registers, stack_pointer) =
            (machine.gregs.iter().map(|&value| value as u64), machine.gregs[libc::REG_RSP as usize] as u64);
        #[cfg(target_arch = "aarch64")]
        let (registers, stack_pointer) = (machine.regs.iter().copied(), machine.sp);
        self.registers.iter().zip(registers).for_each(|(cell, value)| cell.set(value));
        self.stack_pointer.set(stack_pointer);
        let start = context.uc_stack.ss_sp as u64;
        self.signal_stack[0].set(start);
        self.signal_stack[1].set(start.saturating_add(context.uc_stack.ss_size as u64));
        self.signal_stack[2].set(&raw const context.uc_stack.ss_sp as u64);
        self.is_filled.store(true, Release);
    }

    fn answer(&self) -> Answer {
        let [start, end, witness] = self.signal_stack.each_ref().map(HiddenCell::get);
        let range = start.get()..end.get();
        let was_used = range.contains(&witness.get());
        Answer {
            id: self.id,
            registers: self.registers.iter().map(HiddenCell::get).collect(),
            stack_pointer: self.stack_pointer.get(),
            signal_stack: was_used.then(|| SignalStack { range: HiddenRange::new(range), witness }),
        }
    }
}

impl HiddenCell {
    fn set(&self, value: u64) {
        self.0.store(!value, Relaxed);
    }

    fn get(&self) -> Hidden {
        Hidden::new(!self.0.load(Relaxed))
    }
}
