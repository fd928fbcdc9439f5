//! Witnesses: blocks that are recorded for their names alone.
//!
//! A table that holds 100 MiB may itself be small, and is then seldom sampled. So the countdown also ends once in
//! every `LARGE` bytes. At such a stop, a block of a kind that is new or rare goes into the ledger with a weight
//! of zero.
//!
//! # Invariants
//!
//! - A stop only divides the sampler's distance into steps, and draws no random number. The samples stay as they are.
//! - Samples earn the tokens that witnesses cost, so apart from the bursts of listening there is at most one
//!   witness for ten candidates.
//! - Most stops write nothing that threads share.
//! - There are none while sampling is off, and none of heaplens' own work.

mod pool;

use std::alloc::Layout;
use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use self::pool::Pool;
use crate::countdown;
use crate::hash::mix;

/// Every block of this size is a stop, and so is one allocation in every so many bytes.
pub(crate) const LARGE: usize = 32 << 10;
/// These are stops too, since a container grows right after its payload is made.
const STOPS_AFTER_LARGE: u8 = 3;
/// A thread moves the shared clock only once in so many of its stops.
const STOPS_PER_TICK: u8 = 16;
const ALLOCATIONS_AT_START: u32 = 1 << 16;
const ALLOCATIONS_ON_REQUEST: u32 = 1 << 18;

static CLOCK: AtomicU32 = AtomicU32::new(0);
static TICKS_TO_LISTEN: AtomicU32 = AtomicU32::new(0);
/// Large blocks have their own, so that no crowd of small ones makes a table's doubling go unseen.
static LARGE_POOL: Pool = Pool::new();
static SMALL_POOL: Pool = Pool::new();

thread_local! {
    static STOPS: Cell<u8> = const { Cell::new(0) };
    static STOPS_TO_FOLLOW: Cell<u8> = const { Cell::new(0) };
}

/// Makes a stop of each of the next quarter of a million allocations, and treats every kind of block as new.
pub fn listen() {
    listen_for(ALLOCATIONS_ON_REQUEST);
}

/// Ends listening, if it has not ended by itself. The witnesses stay.
pub fn stop_listening() {
    TICKS_TO_LISTEN.store(0, Relaxed);
    end_burst();
}

/// Whether every allocation is a stop.
#[inline(always)]
pub fn is_listening() -> bool {
    TICKS_TO_LISTEN.load(Relaxed) != 0
}

/// What a program makes first tends to hold all the rest.
pub(crate) fn listen_at_start() {
    listen_for(ALLOCATIONS_AT_START);
}

fn listen_for(allocations: u32) {
    start_afresh();
    LARGE_POOL.begin_burst();
    SMALL_POOL.begin_burst();
    TICKS_TO_LISTEN.store(allocations / u32::from(STOPS_PER_TICK), Relaxed);
    countdown::restart_all();
}

fn end_burst() {
    LARGE_POOL.end_burst();
    SMALL_POOL.end_burst();
}

/// From now on, every kind of block is new.
pub(crate) fn start_afresh() {
    LARGE_POOL.forget();
    SMALL_POOL.forget();
}

/// Counts a stop, and gives the most bytes that may pass before this thread's next.
#[inline]
pub(crate) fn next_step(size: usize) -> u64 {
    let stops = STOPS.get();
    STOPS.set(stops.wrapping_add(1));
    if stops.is_multiple_of(STOPS_PER_TICK) {
        tick();
    }
    let to_follow = if size >= LARGE { STOPS_AFTER_LARGE } else { STOPS_TO_FOLLOW.get().saturating_sub(1) };
    STOPS_TO_FOLLOW.set(to_follow);
    if to_follow > 0 || is_listening() { 0 } else { LARGE as u64 }
}

#[cold]
fn tick() {
    CLOCK.fetch_add(1, Relaxed);
    let left = TICKS_TO_LISTEN.load(Relaxed);
    // A tick that loses the race is not counted, but the winner's is.
    if left > 0 && TICKS_TO_LISTEN.compare_exchange(left, left - 1, Relaxed, Relaxed) == Ok(1) {
        end_burst();
    }
}

/// Call it for each candidate for a sample.
#[inline]
pub(crate) fn earn() {
    LARGE_POOL.earn();
    SMALL_POOL.earn();
}

/// Decides on the block of a stop. `frame` is an address on the stack, at a fixed distance from the caller's.
#[inline]
pub(crate) fn is_wanted(layout: Layout, frame: usize) -> bool {
    let pool = if layout.size() >= LARGE { &LARGE_POOL } else { &SMALL_POOL };
    pool.admits(fingerprint(layout, frame), CLOCK.load(Relaxed), is_listening())
}

/// Tells most sites apart without a walk. Threads' stacks begin at the same place in a page.
#[inline]
fn fingerprint(layout: Layout, frame: usize) -> u64 {
    let (size, align) = (layout.size() as u64, layout.align() as u64);
    // Text and buffers come in every length, while the size of a struct or a table says much.
    let leading_bits = if align < 8 { 1 } else { 6 };
    let dropped = (u64::BITS - size.leading_zeros()).saturating_sub(leading_bits);
    mix(mix(size >> dropped << dropped) ^ align << 12 ^ frame as u64 & 0xfff)
}
