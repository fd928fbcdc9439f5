//! Reads stack memory without ever faulting.
//!
//! The kernel is asked whether each page can be read. A thread's own stack stays mapped as long as the
//! thread runs, so those answers are kept. On any other stack, such as a coroutine's, they last one walk.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

/// The smallest page size of any platform.
const PAGE: u64 = 4096;
/// The kernel maps nothing this near below the main stack, so probing cannot make that stack grow.
const MAX_OWN_STACK_BYTES: u64 = 64 << 20;

static CAN_PROBE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The top of this thread's stack, once known.
    static TOP: Cell<u64> = const { Cell::new(0) };
    /// How much below the top is known to be readable.
    static PROBED: Cell<u64> = const { Cell::new(0) };
}

pub(super) struct StackReader {
    readable: Range<u64>,
}

pub(super) fn prepare() -> bool {
    let local = 0_u64;
    let can_probe = probe((&raw const local).addr() as u64) && !probe(8);
    CAN_PROBE.store(can_probe, Ordering::Relaxed);
    can_probe
}

impl StackReader {
    #[inline]
    pub(super) fn new(sp: u64) -> Self {
        if TOP.get().wrapping_sub(sp) > PROBED.get() {
            probe_own_stack(sp);
        }
        Self { readable: TOP.get().saturating_sub(PROBED.get())..TOP.get() }
    }

    #[inline(always)]
    pub(super) fn read(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) || (!self.readable.contains(&address) && !self.move_to(address)) {
            return None;
        }
        // SAFETY: the word is aligned and lies in a readable page. It is volatile because it belongs
        // to some other frame.
        Some(unsafe { (address as *const u64).read_volatile() })
    }

    #[cold]
    fn move_to(&mut self, address: u64) -> bool {
        let page = address & !(PAGE - 1);
        let is_readable = is_readable(address);
        if is_readable {
            self.readable = page..page.saturating_add(PAGE);
        }
        is_readable
    }
}

/// Extends the known part down to `sp`, unless a guard page shows that `sp` is on another stack.
#[cold]
fn probe_own_stack(sp: u64) {
    if TOP.get() == 0 {
        // SAFETY: these calls only return values. The kernel puts the random bytes above the main
        // stack's frames, and the C library puts any other thread's descriptor above that thread's.
        let above_frames = unsafe {
            if kernel_thread_id() == libc::getpid() {
                libc::getauxval(libc::AT_RANDOM)
            } else {
                libc::pthread_self() as u64
            }
        };
        TOP.set(above_frames.next_multiple_of(PAGE));
    }
    let (top, mut probed) = (TOP.get(), PROBED.get());
    let Some(depth) = top.checked_sub(sp).filter(|&depth| depth < MAX_OWN_STACK_BYTES) else { return };
    while probed < depth && top.checked_sub(probed + PAGE).is_some_and(is_readable) {
        probed += PAGE;
    }
    PROBED.set(probed);
}

pub(super) fn is_readable(address: u64) -> bool {
    address >= PAGE && CAN_PROBE.load(Ordering::Relaxed) && probe(address & !7)
}

/// The kernel copies the mask in before it looks at the operation, so the error tells which was bad.
/// Unlike `process_vm_readv`, every seccomp profile allows this call.
fn probe(address: u64) -> bool {
    const NO_SUCH_OPERATION: i64 = -1;
    keeping_errno(|| {
        // SAFETY: with an invalid operation the call changes nothing.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_OPERATION, address, 0_usize, 8_usize) };
        std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
    })
}

/// The code that called `malloc`, or was interrupted, may be about to read `errno`.
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's, and lives as long as the thread.
    let saved = unsafe { *libc::__errno_location() };
    let result = work();
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = saved };
    result
}

pub(crate) fn kernel_thread_id() -> i32 {
    // SAFETY: the call only returns a value.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}
