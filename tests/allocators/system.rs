//! The library in front of the system's allocator.
#![cfg(profiling)]

#[path = "../common/mod.rs"]
mod common;
#[path = "../server/holders/mod.rs"]
#[cfg(target_env = "gnu")]
mod holders;
mod memory;
mod other;
#[path = "../server/pprof.rs"]
#[allow(dead_code, reason = "the stress test uses a part")]
mod pprof;
#[path = "../server/sampler.rs"]
mod sampler;
mod small_stack;
mod steady;
#[path = "../server/stress.rs"]
#[cfg(target_env = "gnu")]
mod stress;
#[path = "../server/support.rs"]
mod support;
mod witnesses;

use self::support::{assert_within_sampling_error, blocks, folded, server};

heaplens::allocator!(std::alloc::System);

/// As `/memory` names it.
#[cfg(target_env = "gnu")]
const ALLOCATOR_NAME: &str = "glibc";
/// What the allocator sets aside when it is asked for 100 bytes.
const USABLE_OF_100: usize = if cfg!(target_env = "gnu") { 104 } else { 100 };
