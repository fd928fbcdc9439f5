//! A heap with a chosen number of stacks, 40 frames deep, through 256 functions.

const DEPTH: u32 = 40;
/// Stacks share their outer frames and then part, as a service's do.
const SHARED_DEPTH: u32 = 12;

type Hop = fn(u64, u32) -> Vec<u8>;

/// Each function has a module and a generic argument of its own: heaplens tells functions apart by the
/// first, and jemalloc_pprof by the second.
macro_rules! hops {
    ($names:tt) => { hops!(@rows $names $names); };
    (@rows [$($row:ident $high:literal)*] $columns:tt) => {
        $(mod $row { hops!(@row $high $columns); })*
        static HOPS: [[Hop; 16]; 16] = [$($row::ROW),*];
    };
    (@row $high:literal [$($column:ident $low:literal)*]) => {
        $(mod $column {
            #[inline(never)]
            pub fn handle<const ID: usize>(path: u64, depth: u32) -> Vec<u8> {
                std::hint::black_box(crate::heap::next_hop(ID, path, depth)(path, depth + 1))
            }
        })*
        pub const ROW: [super::Hop; 16] = [$($column::handle::<{ $high * 16 + $low }>),*];
    };
}

hops!([a 0 b 1 c 2 d 3 e 4 f 5 g 6 h 7 i 8 j 9 k 10 l 11 m 12 n 13 o 14 p 15]);

/// The process must sample every allocation. Sampling is then paused, so that neither tool profiles itself.
pub fn with_distinct_stacks(count: u32) -> Vec<Vec<u8>> {
    let held = (0..count).map(|path| HOPS[0][0](path.into(), 0)).collect();
    crate::meter::control(c"prof.active", Some(false));
    held
}

#[inline(never)]
fn next_hop(id: usize, path: u64, depth: u32) -> Hop {
    if depth == DEPTH {
        return |path, _| Vec::with_capacity(64 << (path % 7));
    }
    // Each level past the trunk takes in one more bit of the path.
    let choices = path & ((1 << depth.saturating_sub(SHARED_DEPTH)) - 1);
    let last_bit = choices >> depth.saturating_sub(SHARED_DEPTH + 1);
    let next = (id * 37 + depth as usize * 11 + last_bit as usize * 101) % 256;
    HOPS[next / 16][next % 16]
}
