//! The part of heaplens that runs inside `malloc` or a signal handler.
//!
//! This is heaplens' own: its interface changes with every release. Depend on `heaplens` instead.
//!
//! Three rules hold everywhere in this crate, since any call may come from inside the allocator:
//!
//! - It never allocates from the host. Its tables are mapped from the kernel, are bounded, and take
//!   memory only as they fill. Readers get iterators or callbacks, and keep their own copies.
//! - It never panics, prints, or starts a thread. A full table makes a result less detailed, and says so.
//! - It knows no particular allocator, so the same code can be linked into a program or loaded into one.

#[cfg(profiling)]
pub mod agent;
#[cfg(profiling)]
mod allocator;
#[cfg(profiling)]
mod chunks;
#[cfg(profiling)]
pub mod clock;
#[cfg(profiling)]
mod countdown;
#[cfg(profiling)]
pub mod cpu;
#[cfg(profiling)]
pub mod cpu_timer;
pub mod elf;
#[cfg(profiling)]
mod filter;
mod hash;
#[cfg(profiling)]
pub mod in_flight;
#[cfg(profiling)]
mod interner;
#[cfg(profiling)]
pub mod journal;
#[cfg(profiling)]
pub mod ledger;
#[cfg(profiling)]
pub mod libraries;
#[cfg(profiling)]
mod lock;
#[cfg(profiling)]
pub mod meter;
#[cfg(profiling)]
pub mod origin;
#[cfg(profiling)]
mod outbox;
#[cfg(profiling)]
pub mod peak;
#[cfg(profiling)]
pub mod records;
#[cfg(profiling)]
mod region;
#[cfg(profiling)]
pub mod replica;
#[cfg(profiling)]
pub mod sampler;
#[cfg(profiling)]
pub mod seccomp;
#[cfg(profiling)]
mod setup;
#[cfg(profiling)]
mod side_stack;
#[cfg(profiling)]
mod signal_mask;
#[cfg(profiling)]
pub mod sites;
#[cfg(profiling)]
mod table;
#[cfg(profiling)]
pub mod tags;
#[cfg(profiling)]
pub mod tracker;
#[cfg(profiling)]
pub mod unwind;
#[cfg(profiling)]
pub mod witness;

#[cfg(profiling)]
pub use self::{
    allocator::Recorded,
    setup::prepare,
    side_stack::{side_stacks, side_stacks_elsewhere},
};
