//! The library in front of mimalloc.
#![cfg(profiling)]

#[path = "../common/mod.rs"]
mod common;
mod memory;
mod other;
#[path = "../server/sampler.rs"]
mod sampler;
mod steady;
#[path = "../server/support.rs"]
mod support;

use self::support::{assert_within_sampling_error, blocks, folded, server};

heaplens::allocator!(mimalloc::MiMalloc);

/// As `/memory` names it.
#[cfg(target_env = "gnu")]
const ALLOCATOR_NAME: &str = "mimalloc";
/// What the allocator sets aside when it is asked for 100 bytes.
const USABLE_OF_100: usize = 112;
