//! Simulated services on which the verdict's parameters were chosen.

mod dice;
mod expiring_keys;
mod healthy;
mod leaking;
mod sampler;
mod world;

use self::world::World;
use super::service::{self, Service};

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
