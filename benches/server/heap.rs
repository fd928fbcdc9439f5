//! A heap with a chosen number of stacks, 40 frames deep, through 256 functions.

use std::hint::black_box;

const DEPTH: u32 = 40;
/// Stacks share their outer frames and then part, as a service's do.
const SHARED_DEPTH: u32 = 12;

type Hop = fn(u64, u32) -> Vec<u8>;

macro_rules! hops {
    ($($row:literal)*) => { [$(hops!(@ $row 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@ $row:literal $($column:literal)*) => { [$(hop::<{ $row * 16 + $column }> as Hop),*] };
}

static HOPS: [[Hop; 16]; 16] = hops!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// The process must sample every allocation. Sampling is then paused, so that neither tool profiles itself.
pub fn with_distinct_stacks(count: u32) -> Vec<Vec<u8>> {
    let held = (0..count).map(|path| hop::<0>(path.into(), 0)).collect();
    crate::meter::control(c"prof.active", Some(false));
    held
}

#[inline(never)]
fn hop<const ID: usize>(path: u64, depth: u32) -> Vec<u8> {
    if depth == DEPTH {
        return Vec::with_capacity(64 << (path % 7));
    }
    // Each level past the trunk takes in one more bit of the path.
    let choices = path & ((1 << depth.saturating_sub(SHARED_DEPTH)) - 1);
    let last_bit = choices >> depth.saturating_sub(SHARED_DEPTH + 1);
    let next = (ID * 37 + depth as usize * 11 + last_bit as usize * 101) % 256;
    black_box(HOPS[next / 16][next % 16](path, depth + 1))
}
