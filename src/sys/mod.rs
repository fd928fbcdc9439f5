//! Everything that touches jemalloc, the stack, signals or the kernel. All `unsafe` lives here.
#![allow(unsafe_code)]

#[cfg(profiling)]
pub(crate) mod allocator;
#[cfg(profiling)]
mod blocks;
#[cfg(all(profiling, feature = "cli"))]
pub(crate) mod command_allocator;
#[cfg(profiling)]
pub(crate) mod cpu;
#[cfg(profiling)]
pub(crate) mod hooks;
pub(crate) mod identity;
#[cfg(profiling)]
mod interner;
#[cfg(profiling)]
pub(crate) mod jemalloc;
#[cfg(all(profiling, feature = "cli"))]
pub(crate) mod launch;
#[cfg(profiling)]
pub(crate) mod ledger;
#[cfg(profiling)]
pub(crate) mod libraries;
pub(crate) mod memory;
#[cfg_attr(not(profiling), path = "own_unsupported.rs")]
pub(crate) mod own;
#[cfg(profiling)]
mod region;
#[cfg(feature = "cli")]
pub(crate) mod signals;
#[cfg(profiling)]
pub(crate) mod sites;
pub(crate) mod stats;
#[cfg(profiling)]
pub(crate) mod tags;
#[cfg(profiling)]
pub(crate) mod tracker;
#[cfg(profiling)]
mod unwind;

/// Spreads keys that differ in few bits, such as addresses, over all 64.
#[inline]
fn mix(key: u64) -> u64 {
    let product = u128::from(key ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
