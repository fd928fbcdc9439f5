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

#[test]
fn a_scan_for_holders_is_refused_with_the_reason() {
    common::in_own_process(&[], || {
        for path in ["/holders", "/holders?format=json"] {
            common::get(server(), path).assert_refusal(409, "Holders are not supported on mimalloc");
        }
    });
}
