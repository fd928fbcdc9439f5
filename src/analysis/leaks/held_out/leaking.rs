//! Leaks. By the end, each is several times the noise of the curve in which it shows best.

use super::healthy;
use super::sampler::Lifetime;
use super::service::Leak;
use super::world::{Curve, MIB, Part, World, product, ramp, scaled};

pub(super) fn add(kind: &str, world: &mut World) -> Leak {
    let least = (24.0 * MIB).max(48.0 * world.interval as f64).max(0.1 * world.base);
    let bytes = least * world.dice.scale(1.0, 12.0);
    match kind {
        "steady" => {
            let stack = world.stack();
            keep(world, &stack, 0.0, bytes)
        }
        "late" => {
            let (stack, begins) = (world.stack(), world.duration * world.dice.between(0.3, 0.7));
            keep(world, &stack, begins, bytes)
        }
        "slowing" => slowing(world, bytes),
        "in_steps" => in_steps(world, bytes),
        "rising_floor" => {
            let (stack, tooth) = (world.stack(), bytes * world.dice.between(0.15, 0.5));
            healthy::sawtooth(world, &stack, tooth);
            keep(world, &stack, 0.0, bytes)
        }
        "doubling_table" => doubling_table(world, bytes),
        "eight_in_turn" => eight_in_turn(world, bytes),
        "shared_line" => shared_line(world, bytes),
        "shared_wrapper" => shared_wrapper(world, bytes),
        "among_wandering_sites" => among_wandering_sites(world, least),
        "behind_shrinking_cache" => behind_shrinking_cache(world, bytes),
        "thinly_spread" => thinly_spread(world, bytes),
        "untouched" => untouched(world, bytes),
        "fragmentation" => in_part(world, Part::Fragmentation, kind, bytes.max(0.3 * world.base)),
        "outside_jemalloc" => in_part(world, Part::Outside, kind, bytes),
        "other_processes" => in_part(world, Part::OtherProcesses, kind, bytes),
        "kernel" => in_part(world, Part::Kernel, kind, bytes),
        _ => panic!("no kind is named {kind}"),
    }
}

/// Blames the last function of `stack`.
fn blame(stack: &str, begins: f64) -> Leak {
    Leak { begins, culprits: stack.rsplit(';').take(1).map(str::to_owned).collect() }
}

/// Only some requests leak, and their share varies.
fn pace(world: &mut World) -> Curve {
    let (swing, memory) = (world.dice.between(0.0, 0.3), world.dice.scale(10.0, 200.0));
    product(&world.wander(swing, memory), &world.load)
}

fn growth(world: &mut World, begins: f64, bytes: f64) -> Curve {
    let pace = pace(world);
    world.pile(&pace, begins, bytes)
}

fn keep(world: &mut World, stack: &str, begins: f64, bytes: f64) -> Leak {
    let level = growth(world, begins, bytes);
    world.hold(stack, &level, Lifetime::Kept);
    blame(stack, begins)
}

/// The load falls to a part of what it was, and stays there.
fn slowing(world: &mut World, bytes: f64) -> Leak {
    let (start, seconds) = (world.dice.between(0.1, 0.4), world.dice.between(0.05, 0.35));
    let left = world.dice.between(0.2, 0.5);
    let load = world.curve(|time| 1.0 - (1.0 - left) * ramp(time / world.duration, start, seconds));
    let (stack, requests) = (world.stack(), world.stack());
    let in_flight = scaled(&product(&load, &world.started()), 0.3 * world.base);
    world.hold(&requests, &product(&in_flight, &world.load), Lifetime::Queued(2.0));
    let pace = product(&load, &pace(world));
    // Larger, so that the slow stretch alone is clear of the noise.
    let level = world.pile(&pace, 0.0, 2.5 * bytes);
    world.hold(&stack, &level, Lifetime::Kept);
    blame(&stack, 0.0)
}

/// A job that runs now and then, or an error that comes in storms, leaves something behind each time.
fn in_steps(world: &mut World, bytes: f64) -> Leak {
    let (count, jitter) = (world.dice.count(8, 25), if world.dice.chance(0.5) { 0.0 } else { 0.5 });
    let period = world.duration / count as f64;
    let shares = world.dice.shares(count, 1.0 + 6.0 * jitter);
    let starts: Vec<f64> =
        (0..count).map(|nth| period * (nth as f64 + 0.5 + world.dice.between(-jitter, jitter))).collect();
    let level = world.curve(|time| {
        starts.iter().zip(&shares).map(|(&at, share)| bytes * share * ramp(time, at, 3.0)).sum()
    });
    let stack = world.stack();
    world.hold(&stack, &level, Lifetime::Kept);
    blame(&stack, starts[0])
}

/// The table belongs to whichever inserter last made it double. The service ends soon after a doubling.
fn doubling_table(world: &mut World, bytes: f64) -> Leak {
    let (caller, count) = (world.stack(), world.dice.count(3, 6));
    let inserters: Vec<String> = (0..count).map(|_| world.below(&caller)).collect();
    let fill = world.dice.between(1.02, 1.4);
    let entries = growth(world, 0.0, fill * bytes);
    let mut owner = 0;
    for halvings in 0..12 {
        let size = 2.0 * bytes / f64::from(1 << halvings);
        let fits = |&entries: &f64| if (size / 2.0..size).contains(&entries) { size } else { 0.0 };
        owner = (owner + world.dice.count(1, count - 1)) % count;
        let level: Curve = entries.iter().map(fits).collect();
        world.hold_blocks(&inserters[owner], &level, size, Lifetime::Kept, |_| false);
    }
    if world.dice.chance(0.5) {
        let keys = scaled(&entries, world.dice.between(0.1, 0.8) / count as f64);
        inserters.iter().for_each(|inserter| world.hold(inserter, &keys, Lifetime::Kept));
    }
    blame(&caller, 0.0)
}

fn eight_in_turn(world: &mut World, bytes: f64) -> Leak {
    let (caller, rounds) = (world.stack(), [1, 1, 2, 4][world.dice.count(0, 3)]);
    let bytes = (3.0 * bytes).min(1_024.0 * MIB);
    let (level, turn) = (growth(world, 0.0, bytes), bytes / f64::from(8 * rounds));
    for nth in 0..8 {
        let own = |&sum: &f64| {
            (0..rounds).map(|round| turn * ramp(sum, turn * f64::from(8 * round + nth), turn)).sum()
        };
        let stack = world.below(&caller);
        world.hold(&stack, &level.iter().map(own).collect::<Curve>(), Lifetime::Kept);
    }
    blame(&caller, 0.0)
}

/// A channel whose consumer falls behind, so that even the backlog churns, on a line with healthy data.
fn shared_line(world: &mut World, bytes: f64) -> Leak {
    let (stack, healthy) = (world.stack(), bytes * world.dice.scale(0.05, 0.6));
    let level = scaled(&product(&world.wander(0.12, 20.0), &world.started()), healthy);
    let seconds = world.dice.scale(1.0, 30.0);
    world.hold(&stack, &level, Lifetime::Queued(seconds));
    let (backlog, wait) = (growth(world, 0.0, bytes), world.duration * world.dice.scale(0.1, 10.0));
    world.hold(&stack, &backlog, Lifetime::Queued(wait));
    blame(&stack, 0.0)
}

/// A leak and a buffer that swings by more, both through `xmalloc`.
fn shared_wrapper(world: &mut World, bytes: f64) -> Leak {
    let (stack, other) = (world.stack(), world.stack());
    let tooth = (bytes * world.dice.between(0.5, 2.0)).min(600.0 * MIB);
    healthy::sawtooth(world, &format!("{other};xmalloc"), tooth);
    keep(world, &format!("{stack};xmalloc"), 0.0, bytes);
    blame(&stack, 0.0)
}

/// It may be smaller than the swings of the whole heap, but its own site at least triples.
fn among_wandering_sites(world: &mut World, least: f64) -> Leak {
    let mut sites = healthy::wandering_sites(world);
    let (stack, mean) = if world.dice.chance(0.5) {
        sites.swap_remove(world.dice.count(0, 59))
    } else {
        (world.stack(), 0.0)
    };
    let bytes = least.max(2.0 * mean) * world.dice.scale(1.3, 6.0);
    keep(world, &stack, 0.0, bytes)
}

/// A cache gives way to the leak, so their caller is level until the cache has nothing left to give.
fn behind_shrinking_cache(world: &mut World, bytes: f64) -> Leak {
    let caller = world.stack();
    let (stack, cache) = (world.below(&caller), world.below(&caller));
    let (level, budget) = (growth(world, 0.0, 1.5 * bytes), bytes * world.dice.between(0.5, 1.0));
    let left: Curve = level.iter().map(|leaked| (budget - leaked).max(0.0) + 0.05 * budget).collect();
    world.hold(&cache, &product(&left, &world.started()), Lifetime::Random(120.0));
    world.hold(&stack, &level, Lifetime::Kept);
    blame(&stack, 0.0)
}

/// A whole tree of objects is kept, of which each function made a few samples' worth.
fn thinly_spread(world: &mut World, bytes: f64) -> Leak {
    let (caller, count) = (world.stack(), world.dice.count(40, 150));
    let bytes =
        bytes.clamp(80.0 * world.interval as f64, 400.0 * world.interval as f64).max(0.15 * world.base);
    let groups: Vec<String> = (0..world.dice.count(5, 10)).map(|_| world.below(&caller)).collect();
    let level = growth(world, 0.0, bytes);
    let in_flight = scaled(&product(&world.load, &world.started()), bytes * world.dice.between(0.0, 0.4));
    for (nth, share) in world.dice.shares(count, 4.0).into_iter().enumerate() {
        let (stack, size) = (world.below(&groups[nth % groups.len()]), world.dice.scale(32.0, 2_048.0));
        world.hold_blocks(&stack, &scaled(&level, share), size, Lifetime::Kept, |_| false);
        world.hold_blocks(&stack, &scaled(&in_flight, share), size, Lifetime::Queued(1.0), |_| false);
    }
    blame(&caller, 0.0)
}

/// Large buffers of which at most the first page is written.
fn untouched(world: &mut World, bytes: f64) -> Leak {
    let (stack, level) = (world.stack(), growth(world, 0.0, 3.0 * bytes));
    let size = (world.dice.scale(MIB / 4.0, bytes / 12.0) / 4_096.0).round() * 4_096.0;
    let written = if world.dice.chance(0.5) { 4_096.0 } else { 0.0 };
    world.hold_blocks(&stack, &level, size, Lifetime::Kept, |_| false);
    for (sum, bytes) in world.untouched.iter_mut().zip(&level) {
        *sum += (bytes / size).round() * (size - written);
    }
    blame(&stack, 0.0)
}

/// It grows in chunks, as arenas do, and some of it comes and goes.
fn in_part(world: &mut World, part: Part, key: &str, bytes: f64) -> Leak {
    let begins = if world.dice.chance(0.3) { world.duration * world.dice.between(0.2, 0.5) } else { 0.0 };
    let (chunk, passing) = (bytes * world.dice.scale(0.001, 0.06), bytes * world.dice.scale(0.02, 0.3));
    let level: Curve = growth(world, begins, bytes).iter().map(|sum| (sum / chunk).floor() * chunk).collect();
    world.add_to(part, &level);
    let noise = product(&world.wander(0.15, 15.0), &world.started());
    world.add_to(part, &scaled(&noise, passing));
    blame(key, begins)
}
