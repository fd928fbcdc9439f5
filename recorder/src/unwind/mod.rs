//! The unwinder: walks a stack by its unwind tables, or by frame pointers where there are none.
//!
//! It is called inside `malloc` for each sample, and in the SIGPROF handler on the interrupted registers.
//!
//! # Invariants
//!
//! - A walk takes no lock, allocates nothing and leaves `errno` alone, so it may interrupt anything, itself too.
//! - A walk never faults, whatever the registers and the stack hold: it reads a page only after the kernel
//!   has said that it can be read.
//! - A walk ends: it writes one frame a step, into a buffer of fixed size.
//! - Where the tables cannot be followed, the stack ends early. A frame pointer is trusted only in code
//!   without tables, and only if it leads to something that looks like a frame.
//! - A cached rule belongs to one address in one loaded module, so a library that takes the place of another
//!   does not inherit its rules.

mod cache;
mod libgcc;
pub(crate) mod modules;
mod registers;
mod rule;
mod stack;

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use self::modules::Module;
pub use self::modules::follows_late_libraries;
use self::registers::Registers;
use self::rule::{Base, Rule};
use self::stack::StackReader;
pub(crate) use self::stack::{keeping_errno, kernel_thread_id};
use crate::signal_mask::BlockedSignals;

/// As in jemalloc. A deeper stack loses its outermost frames.
pub(crate) const MAX_DEPTH: usize = 128;

static USES_LIBGCC: AtomicBool = AtomicBool::new(false);

/// A frame whose callers are wanted. It may be walked from another stack, for as long as the frame lives.
pub(crate) struct Start(Registers);

impl Start {
    #[inline(always)]
    pub(crate) fn here() -> Self {
        Self(Registers::here())
    }

    /// Return addresses, innermost first.
    #[inline]
    pub(crate) fn callers<'a>(&self, frames: &'a mut [MaybeUninit<u64>]) -> &'a mut [u64] {
        let depth = if USES_LIBGCC.load(Ordering::Relaxed) {
            libgcc::walk(self.0.sp, frames)
        } else {
            walk(self.0, frames)
        };
        // SAFETY: the walk wrote that many.
        unsafe { std::slice::from_raw_parts_mut(frames.as_mut_ptr().cast(), depth) }
    }
}

/// Runs `work` on a side stack, and leaves `errno` as it was.
///
/// In the agent no signal handler runs meanwhile. A garbage collector's would take the side stack for the thread's
/// own, and one that forks would wait for a lock that its thread holds. That costs two system calls, which would
/// nearly double the cost of a sample in a Rust program.
#[inline]
pub(crate) fn aside(work: &mut dyn FnMut()) {
    keeping_errno(|| {
        let _blocked = cfg!(feature = "agent").then(BlockedSignals::new);
        crate::side_stack::run(work);
    });
}

/// From now on, libgcc walks the stacks of blocks.
pub fn use_libgcc() {
    USES_LIBGCC.store(true, Ordering::Relaxed);
}

/// Call before the first walk. False if memory cannot be probed here, as under some emulators.
pub(crate) fn prepare() -> bool {
    modules::prepare(false);
    stack::prepare()
}

/// The return addresses above the calling function, innermost first. The walk itself runs on a side stack.
#[inline(always)]
pub fn callers(frames: &mut [MaybeUninit<u64>]) -> &[u64] {
    let (start, mut depth) = (Start::here(), 0);
    aside(&mut || depth = start.callers(frames).len());
    // SAFETY: the walk wrote that many.
    unsafe { std::slice::from_raw_parts(frames.as_ptr().cast(), depth) }
}

/// Whether walks miss frames of this program. Ask on a shallow stack.
///
/// Reaching the thread's start would prove nothing: the standard library keeps frame pointers, and they lead there past all that lies between.
pub fn misses_frames() -> bool {
    #[inline(never)]
    fn depth_below(calls: usize) -> usize {
        black_box(match calls {
            0 => callers(&mut [MaybeUninit::uninit(); MAX_DEPTH]).len(),
            _ => depth_below(calls - 1),
        })
    }
    prepare() && depth_below(black_box(5)) != depth_below(black_box(0)) + 5
}

/// The interrupted instruction, plus one to read like a return address, and then its callers.
pub(crate) fn interrupted<'a>(
    context: &libc::mcontext_t,
    frames: &'a mut [MaybeUninit<u64>; MAX_DEPTH],
) -> &'a mut [u64] {
    let registers = Registers::interrupted(context);
    frames[0].write(registers.pc.wrapping_add(1));
    let depth = 1 + walk(registers, &mut frames[1..]);
    // SAFETY: the first was written here, and the others by `walk`.
    unsafe { std::slice::from_raw_parts_mut(frames.as_mut_ptr().cast(), depth) }
}

/// The registers are kept as four plain numbers: as a struct they go through memory, at twice the cost.
#[inline(never)]
fn walk(registers: Registers, frames: &mut [MaybeUninit<u64>]) -> usize {
    let Registers { mut pc, mut sp, mut fp, mut link } = registers;
    let mut stack = StackReader::new(sp);
    let mut module = modules::program();
    for (depth, frame) in frames.iter_mut().enumerate() {
        if !module.holds(pc) {
            module = modules::find(pc).unwrap_or(Module::NONE);
        }
        let packed = cache::rule_at(pc, &module);
        if let Some(rule) = Rule::unpack_usual(packed) {
            let Some(caller) = step(rule, Registers { pc, sp, fp, link }, &mut stack) else { return depth };
            Registers { pc, sp, fp, link } = caller;
        } else {
            let Some(caller) =
                unusual_step(Rule::unpack(packed), &Registers { pc, sp, fp, link }, &mut stack)
            else {
                return depth;
            };
            Registers { pc, sp, fp, link } = caller;
        }
        frame.write(pc.wrapping_add(1));
    }
    frames.len()
}

/// The caller's registers. Its `pc` lies inside the call instruction.
#[inline(always)]
fn step(rule: Rule, callee: Registers, stack: &mut StackReader) -> Option<Registers> {
    let base = if rule.base == Base::FramePointer { callee.fp } else { callee.sp };
    let frame = base.wrapping_add_signed(rule.offset.into());
    let slot = |offset: i16| frame.wrapping_add_signed(i64::from(offset) * 8);
    let return_address =
        if rule.return_slot == 0 { callee.link } else { stack.read(slot(rule.return_slot.into()))? };
    // In an epilogue the saved frame pointer is already back in its register, and its slot is dead.
    let is_saved = rule.fp_slot != 0 && slot(rule.fp_slot) >= callee.sp;
    let fp = if is_saved { stack.read(slot(rule.fp_slot))? } else { callee.fp };
    Registers::of_caller(return_address, frame, fp).filter(|_| frame >= callee.sp)
}

#[cold]
fn unusual_step(rule: Rule, callee: &Registers, stack: &mut StackReader) -> Option<Registers> {
    let record =
        |stack: &mut StackReader| Some((stack.read(callee.fp)?, stack.read(callee.fp.wrapping_add(8))?));
    match rule.base {
        Base::SignalFrame => Registers::from_signal_frame(callee.sp, |address| stack.read(address)),
        Base::LargeOnStackPointer | Base::LargeOnFramePointer => {
            let (lower_part, rest) = rule.split();
            let caller = step(lower_part, *callee, stack)?;
            Some(Registers { sp: caller.sp.wrapping_add_signed(rest), ..caller })
        }
        Base::Realigned => {
            let frame = stack.read(callee.fp.wrapping_add_signed(rule.offset.into()))?;
            let (fp, return_address) = record(stack)?;
            Registers::of_caller(return_address, frame, fp)
        }
        Base::OtherStack => {
            let (fp, return_address) = record(stack)?;
            Registers::of_caller(return_address, callee.fp.wrapping_add(16), fp)
        }
        // The register may hold anything, so the result counts only if it looks like a frame.
        Base::NoTables if callee.fp >= callee.sp => {
            let (fp, return_address) = record(stack)?;
            let mut caller = Registers::of_caller(return_address, callee.fp.wrapping_add(16), fp)?;
            if cfg!(target_arch = "aarch64") {
                let module = modules::find(caller.pc).unwrap_or(Module::NONE);
                caller.sp = Rule::unpack(cache::rule_at(caller.pc, &module)).stack_pointer(fp, caller.sp);
            }
            let chain_goes_on = fp > callee.fp && fp - callee.fp < 1 << 20;
            (chain_goes_on || modules::find(caller.pc).is_some()).then_some(caller)
        }
        _ => None,
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests;
