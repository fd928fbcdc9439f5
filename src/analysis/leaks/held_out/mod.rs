//! Simulated services on which the verdict is scored, and never tuned.
//!
//! They were written without sight of the method, and share no code with it. Their figures mean something
//! only while that holds: whoever changes the method should read this file and no other here, and a
//! service that the method gets wrong is no reason to change the service.

mod dice;
mod healthy;
mod leaking;
mod sampler;
mod world;

use world::World;

pub(super) const HEALTHY: &[&str] = &[
    "settled",
    "filling_cache",
    "bounded_cache",
    "sawtooth",
    "bursts",
    "cycles",
    "wandering_sites",
    "moving_entries",
    "one_step",
    "reloaded_index",
    "high_water_pool",
    "settling_part",
    "recycled_workers",
];

pub(super) const LEAKING: &[&str] = &[
    "steady",
    "late",
    "slowing",
    "in_steps",
    "rising_floor",
    "doubling_table",
    "eight_in_turn",
    "shared_line",
    "shared_wrapper",
    "among_wandering_sites",
    "behind_shrinking_cache",
    "thinly_spread",
    "untouched",
    "fragmentation",
    "outside_jemalloc",
    "other_processes",
    "kernel",
];

pub(super) struct Service {
    /// Root first, as in `shop::main;shop::serve;shop::keep`.
    pub(super) stacks: Vec<String>,
    /// Bytes between samples.
    pub(super) interval: u64,
    /// Every 5 s for the first minute, then spaced by a twelfth of the age, up to 30 s.
    pub(super) snapshots: Vec<Snapshot>,
    /// Seconds until a careful person could tell the healthy parts from a leak. An earlier alarm is not counted.
    pub(super) warm_up: f64,
    pub(super) leak: Option<Leak>,
}

/// The six fields from `live_heap` on are resident bytes. Their sum counts against the limit.
pub(super) struct Snapshot {
    pub(super) time: f64,
    /// For each stack, objects and bytes as a sampling profiler estimates them.
    pub(super) stacks: Vec<(u64, u64)>,
    /// The allocator's exact count, touched or not.
    pub(super) allocated: u64,
    pub(super) live_heap: u64,
    pub(super) fragmentation: u64,
    pub(super) freed_not_returned: u64,
    pub(super) outside: u64,
    pub(super) other_processes: u64,
    pub(super) kernel: u64,
}

pub(super) struct Leak {
    pub(super) begins: f64,
    /// Any of these is a right answer: a function, or the key of a part.
    pub(super) culprits: Vec<String>,
}

/// The same kind and seed give the same service. Panics on a kind that is in neither list.
pub(super) fn generate(kind: &str, seed: u64) -> Service {
    let mut world = World::new(dice::Dice::new(kind, seed));
    let leak = if HEALTHY.contains(&kind) {
        healthy::add(kind, &mut world);
        None
    } else {
        Some(leaking::add(kind, &mut world))
    };
    world.finish(leak)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_service_can_be_scored() {
        for (kind, seed) in
            HEALTHY.iter().chain(LEAKING).flat_map(|kind| (0..5).map(move |seed| (kind, seed)))
        {
            let service = generate(kind, seed);
            let last = service.snapshots.last().unwrap();
            assert!(service.warm_up < 0.7 * last.time, "{kind} {seed} ends too soon");
            assert!(service.snapshots.iter().all(|it| it.stacks.len() == service.stacks.len()));
            assert!(service.snapshots.iter().all(|it| it.live_heap <= it.allocated));
            assert_eq!(service.leak.is_some(), LEAKING.contains(kind));
            for culprit in service.leak.iter().flat_map(|leak| &leak.culprits) {
                let mut functions = service.stacks.iter().flat_map(|stack| stack.split(';'));
                assert!(culprit == kind || functions.any(|it| it == culprit), "{kind} {seed}: {culprit}");
            }
            assert_eq!(generate(kind, seed).snapshots.last().unwrap().stacks, last.stacks);
        }
    }
}
