//! Simulated services for scoring the verdict, written by a model without sight of the method.
//! Tuning the method on them would make the score worthless.

mod healthy;
mod leaking;
mod plan;
mod sampling;

use fastrand::Rng;

use self::plan::Plan;
use super::service::Service;

pub(super) const HEALTHY: &[&str] = &[
    "settled",
    "fading_cache",
    "bounded_cache",
    "sawtooth",
    "bursts",
    "cycles",
    "wandering_sites",
    "loaded_on_first_use",
    "reloaded_index",
    "refreshed_cache",
    "ring_buffer",
    "settling_parts",
];

pub(super) const LEAKING: &[&str] = &[
    "steady",
    "late",
    "slowing",
    "doubling_table",
    "eight_in_turn",
    "shared_line",
    "among_wandering_sites",
    "thinly_spread",
    "untouched",
    "under_sawtooth",
    "in_fits",
    "fragmentation",
    "outside_jemalloc",
    "other_processes",
    "kernel",
];

pub(super) fn generate(kind: &str, seed: u64) -> Service {
    // Otherwise every kind would have the same background for a given seed.
    let seed = kind.bytes().fold(seed, |seed, byte| Rng::with_seed(seed ^ u64::from(byte)).u64(..));
    let mut plan = Plan::new(seed);
    healthy::background(&mut plan);
    let leak = if HEALTHY.contains(&kind) {
        healthy::add(&mut plan, kind);
        None
    } else {
        Some(leaking::add(&mut plan, kind))
    };
    plan.run(leak)
}
