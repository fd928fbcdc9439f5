//! The unwinder that C++ exceptions and Rust's panics use. It is slower and may take the loader's lock, but it
//! also knows tables that a JIT has registered.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

const GO_ON: c_int = 0;
const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_exact: *mut c_int) -> u64;
    fn _Unwind_GetCFA(context: *mut c_void) -> u64;
}

struct Walk<'a> {
    frames: &'a mut [MaybeUninit<u64>],
    depth: usize,
    /// The stack pointer of the frame whose callers are wanted, until that has been passed.
    skip_to: Option<u64>,
}

/// Writes the return addresses above the frame that has this stack pointer, and gives their number.
pub(super) fn walk(sp: u64, frames: &mut [MaybeUninit<u64>]) -> usize {
    let mut walk = Walk { frames, depth: 0, skip_to: Some(sp) };
    // SAFETY: `visit` expects this `Walk`, which outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.depth
}

extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
    let mut is_exact = 0;
    // SAFETY: the unwinder passes its context, and the `Walk` from above.
    let (walk, sp, address) = unsafe {
        (
            &mut *walk.cast::<Walk<'_>>(),
            _Unwind_GetCFA(context),
            _Unwind_GetIPInfo(context, &raw mut is_exact),
        )
    };
    if walk.skip_to.is_some() {
        walk.skip_to.take_if(|wanted| *wanted == sp);
        return GO_ON;
    }
    let Some(frame) = walk.frames.get_mut(walk.depth).filter(|_| address != 0) else { return END_OF_STACK };
    frame.write(address + is_exact as u64);
    walk.depth += 1;
    GO_ON
}
