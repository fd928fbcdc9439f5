use std::mem::MaybeUninit;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = prepare;

extern "C" fn prepare() {
    heaplens_recorder::prepare(true);
}

/// Writes the return addresses above this function, and gives their number.
#[unsafe(no_mangle)]
pub extern "C" fn walk_stack(frames: &mut [MaybeUninit<u64>; 64]) -> usize {
    heaplens_recorder::unwind::callers(frames).len()
}
