//! The recorder as the agent's C code calls it, in a program that knows nothing of heaplens.
//!
//! The C side has the fast paths, since stable Rust cannot ask for the quick kind of thread-local in a library. It
//! lends its countdown for the length of each call here, and sees to it that calls do not nest.
//!
//! There is no thread. Whatever heaplens asks for is done by the next thread that allocates.

mod cpu_ticks;
mod session;
pub mod surcharge;

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use crate::seccomp::{self, Outcome};
use crate::witness::LARGE;
use crate::{allocator, countdown, filter, outbox, unwind};

/// No allocator gives more, and the countdown has room for this much.
const MAX_SIZE: usize = 1 << 60;

/// A thread's countdown on the C side, in bytes. All zeroes is one that has ended.
#[repr(C)]
pub struct Countdown {
    left: u64,
    /// What `left` was at the last call here.
    given: u64,
}

impl Countdown {
    /// `work` says whether this process is recording.
    #[inline]
    fn lend(&mut self, work: impl FnOnce() -> bool) {
        countdown::pass(self.given.wrapping_sub(self.left));
        // While it is not, stops are only there to notice when it begins.
        let step = if work() { countdown::remaining() } else { u64::MAX }.min(LARGE as u64);
        *self = Self { left: step, given: step };
    }
}

/// A call of one of the allocator's functions, which gives a block or null.
struct Call {
    function: unsafe extern "C" fn(*mut c_void) -> *mut u8,
    context: *mut c_void,
}

// SAFETY: it is only used to make its one call, whose contract is the C caller's.
unsafe impl GlobalAlloc for Call {
    unsafe fn alloc(&self, _layout: Layout) -> *mut u8 {
        // SAFETY: the context has the arguments that the program passed.
        unsafe { (self.function)(self.context) }
    }

    unsafe fn dealloc(&self, _block: *mut u8, _layout: Layout) {}

    unsafe fn realloc(&self, _block: *mut u8, layout: Layout, _new_size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.alloc(layout) }
    }
}

/// Begins to record into the journal in `file`, which stays the caller's. False if that cannot be done here.
///
/// # Safety
/// `usable_size` must be the allocator's, and `facts` must point to `count` words.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub unsafe extern "C" fn heaplens_start(
    file: c_int,
    is_before_main: bool,
    usable_size: unsafe extern "C" fn(*mut u8) -> usize,
    facts: *const u64,
    count: usize,
) -> bool {
    // SAFETY: the caller vouches for the words.
    session::start(file, is_before_main, usable_size, unsafe { std::slice::from_raw_parts(facts, count) })
        .is_some()
}

/// Calls `function`, which allocates `size` bytes in place of the block `old`, if that is not null.
///
/// # Safety
/// The call must be a valid one.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub unsafe extern "C" fn heaplens_allocate(
    own: &mut Countdown,
    function: unsafe extern "C" fn(*mut c_void) -> *mut u8,
    context: *mut c_void,
    old: *mut u8,
    size: usize,
) -> *mut u8 {
    let (call, size) = (&Call { function, context }, size.min(MAX_SIZE));
    // C does not say what a block is for. Witnesses tell text from structures by their alignment.
    let align = if size.is_multiple_of(8) { 8 } else { 1 };
    let mut block = std::ptr::null_mut();
    own.lend(|| {
        let is_recording = session::catch_up();
        // SAFETY: the sizes are small enough for a layout, and the caller vouches for the call.
        block = unsafe {
            let layout = |size| Layout::from_size_align_unchecked(size, align);
            if !is_recording
                || !countdown::has_ended(size) && (old.is_null() || !filter::may_have_owner(old.addr()))
            {
                call.alloc(layout(size))
            } else if old.is_null() {
                allocator::alloc(layout(size), call)
            } else {
                allocator::realloc(old, layout(0), size, call)
            }
        };
        is_recording
    });
    block
}

/// Call it before `block` is freed. There is no countdown while the allocator is being called from here.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub extern "C" fn heaplens_forget(own: Option<&mut Countdown>, block: usize) {
    if filter::may_have_owner(block) {
        own.into_iter().for_each(|own| heaplens_catch_up(own));
        if outbox::journal().is_some() {
            allocator::forget(block);
        }
    }
}

/// Call it in a child of `fork`.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub extern "C" fn heaplens_catch_up(own: &mut Countdown) {
    own.lend(session::catch_up);
}

/// Call it when the process exits. It is safe in a signal handler.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub extern "C" fn heaplens_leave() {
    unwind::keeping_errno(session::leave);
}

/// Whether heaplens is there, and follows this process.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub extern "C" fn heaplens_is_recording() -> bool {
    outbox::journal().is_some_and(|journal| journal.has_reader())
}

/// Tells heaplens that the program's sandbox keeps the recorder from its work. With `ends`, recording ends.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub extern "C" fn heaplens_confine(ends: bool) {
    outbox::journal().into_iter().for_each(|journal| journal.is_confined.store(1, Relaxed));
    if ends {
        session::end();
    }
}

/// Whether a seccomp filter lets a system call through.
///
/// # Safety
/// `filter` must point to `length` instructions.
#[cfg_attr(feature = "agent", unsafe(no_mangle))]
pub unsafe extern "C" fn heaplens_filter_allows(
    filter: *const libc::sock_filter,
    length: usize,
    number: i64,
    arguments: &[u64; 6],
) -> bool {
    // SAFETY: the caller vouches for the instructions.
    seccomp::outcome(unsafe { std::slice::from_raw_parts(filter, length) }, number, *arguments)
        == Outcome::Allowed
}
