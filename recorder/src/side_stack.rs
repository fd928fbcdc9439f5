//! Stacks of the recorder's own. The host's may be a coroutine's, or a signal stack, with little to spare.
//!
//! A thread borrows one for the length of a call, so there are only as many as were ever in use at once.

use std::arch::naked_asm;
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::clock;

/// The recorder needs a tenth of this. The rest is for a signal handler of the host's that runs meanwhile, and
/// takes no memory until then.
const STACK_BYTES: usize = 256 << 10;
/// A whole page on every platform.
const GUARD_BYTES: usize = 64 << 10;
const MAX_STACKS: usize = 64;
const MAX_PAUSES: u32 = 10_000;

static SLOTS: [Slot; MAX_STACKS] =
    [const { Slot { is_taken: AtomicBool::new(false), top: AtomicPtr::new(null_mut()) } }; MAX_STACKS];

#[repr(C, align(64))]
struct Slot {
    /// Null until the stack is mapped.
    top: AtomicPtr<u8>,
    is_taken: AtomicBool,
}

/// Why nothing was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoStack {
    AllTaken,
    OutOfMemory,
}

/// Maps the first stack, while address space is still plentiful.
pub(crate) fn prepare() {
    run(&mut || {});
}

/// Runs `work` on a side stack, and waits for one if need be. It always runs: on the caller's stack, if no side
/// stack can be mapped at all, or their holders seem to be waiting for this thread.
pub(crate) fn run(work: &mut dyn FnMut()) {
    let mut pauses = 0;
    while let Err(why) = try_run(work) {
        if pauses == MAX_PAUSES || why == NoStack::OutOfMemory && SLOTS[0].top.load(Relaxed).is_null() {
            return work();
        }
        clock::pause();
        pauses += 1;
    }
}

/// Never waits, so it is safe in a signal handler. It may change `errno`. `work` must not panic.
pub(crate) fn try_run(mut work: &mut dyn FnMut()) -> Result<(), NoStack> {
    extern "C" fn call(work: *mut ()) {
        // SAFETY: this is the reference from below, whose frame waits for this call.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let slot = take_slot()?;
    // SAFETY: the stack is mapped, aligned, and this thread's until the flag is cleared.
    unsafe { call_on_stack(&raw mut work as *mut (), call, slot.top.load(Relaxed)) };
    slot.is_taken.store(false, Release);
    Ok(())
}

/// A plain loop, since each adapter of an iterator is a frame on the host's stack in a debug build.
fn take_slot() -> Result<&'static Slot, NoStack> {
    let mut index = 0;
    while index < MAX_STACKS {
        let slot = &SLOTS[index];
        if !slot.is_taken.swap(true, Acquire) {
            if slot.top.load(Relaxed).is_null() && !map_stack(slot) {
                slot.is_taken.store(false, Release);
                return Err(NoStack::OutOfMemory);
            }
            return Ok(slot);
        }
        index += 1;
    }
    Err(NoStack::AllTaken)
}

#[cold]
fn map_stack(slot: &Slot) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let (bytes, access) = (GUARD_BYTES + STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new anonymous mapping overlaps nothing, and the guard lies inside it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return false;
        }
        libc::mprotect(start, GUARD_BYTES, libc::PROT_NONE);
        slot.top.store(start.cast::<u8>().add(bytes), Relaxed);
    }
    true
}

/// The side stacks that are mapped. They are littered with the addresses of blocks, and hold none of them.
pub fn side_stacks() -> impl Iterator<Item = Range<usize>> {
    let tops = SLOTS.iter().map(|slot| slot.top.load(Relaxed).addr());
    tops.filter(|&top| top != 0).map(|top| top - STACK_BYTES..top)
}

/// The same for another process, whose table of them is at `address`.
pub fn side_stacks_elsewhere(
    address: u64,
    read_word: impl Fn(u64) -> u64,
) -> impl Iterator<Item = Range<u64>> {
    let tops =
        (0..MAX_STACKS).map(move |index| read_word(address.wrapping_add((index * size_of::<Slot>()) as u64)));
    tops.filter_map(|top| Some(top.checked_sub(STACK_BYTES as u64)?..top))
}

pub(crate) fn table() -> u64 {
    SLOTS.as_ptr().addr() as u64
}

/// The threads that held stacks are gone.
pub(crate) fn after_fork_in_child() {
    SLOTS.iter().for_each(|slot| slot.is_taken.store(false, Relaxed));
}

/// Whether `pc` is in the code that changes stacks, above which a caller's frame may lie anywhere.
pub(crate) fn is_switch(pc: u64) -> bool {
    const LENGTH: u64 = if cfg!(target_arch = "x86_64") { 14 } else { 28 };
    pc.wrapping_sub(call_on_stack as *const () as u64) < LENGTH
}

/// Calls `function(argument)` with the stack pointer at `top`. The frame pointer keeps the way back, and the
/// unwind tables say so, for debuggers and for libgcc's unwinder.
#[unsafe(naked)]
unsafe extern "C" fn call_on_stack(argument: *mut (), function: extern "C" fn(*mut ()), top: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        ".cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack_address() -> usize {
        let local = 0_u8;
        std::hint::black_box(&raw const local).addr()
    }

    #[test]
    fn nested_calls_each_get_a_stack_of_their_own() {
        let mut places = [stack_address(), 0, 0];
        run(&mut || {
            places[1] = stack_address();
            run(&mut || places[2] = stack_address());
        });
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            assert!(places[a].abs_diff(places[b]) > GUARD_BYTES, "{places:x?}");
        }
        assert_eq!(
            places.map(|place| side_stacks().any(|stack| stack.contains(&place))),
            [false, true, true]
        );
    }
}
