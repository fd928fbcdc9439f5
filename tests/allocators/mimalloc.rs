//! The library in front of mimalloc.
#![cfg(profiling)]

#[path = "../common/mod.rs"]
mod common;
mod other;
#[path = "../server/sampler.rs"]
mod sampler;
#[path = "../server/support.rs"]
mod support;

use self::support::{assert_within_sampling_error, blocks, folded, server};

heaplens::allocator!(mimalloc::MiMalloc);

/// What the allocator sets aside when it is asked for 100 bytes.
const USABLE_OF_100: usize = 112;
