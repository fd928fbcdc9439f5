//! What services do that is no leak. Each kind sets the warm-up to when its curves first show that.

use std::f64::consts::TAU;

use super::sampler::Lifetime;
use super::world::{Curve, MIB, Part, World, product, ramp, scaled};

pub(super) fn add(kind: &str, world: &mut World) {
    let bytes = (world.base * world.dice.scale(0.2, 3.0)).clamp(10.0 * MIB, 800.0 * MIB);
    match kind {
        "settled" => {}
        "filling_cache" => filling_cache(world, bytes),
        "bounded_cache" => bounded_cache(world, bytes),
        "sawtooth" => {
            let stack = world.stack();
            sawtooth(world, &stack, bytes);
        }
        "bursts" => bursts(world, bytes),
        "cycles" => cycles(world, bytes),
        "wandering_sites" => drop(wandering_sites(world)),
        "moving_entries" => moving_entries(world, bytes),
        "one_step" => one_step(world, bytes),
        "reloaded_index" => reloaded_index(world, bytes),
        "high_water_pool" => high_water_pool(world, bytes),
        "settling_part" => settling_part(world, bytes),
        "recycled_workers" => recycled_workers(world, bytes),
        _ => panic!("no healthy kind is named {kind}"),
    }
}

/// From 0 to 1, ever more slowly, as when keys are drawn from a fixed set in which some are popular.
fn dying_away(world: &mut World) -> Curve {
    let slow = world.dice.scale(20.0, world.duration / 8.0);
    let (fast, popular) = (slow / world.dice.between(2.0, 8.0), world.dice.between(0.0, 0.7));
    world.warm_until(4.0 * slow);
    world.curve(|time| 1.0 - popular * (-time / fast).exp() - (1.0 - popular) * (-time / slow).exp())
}

/// From 0 to 1 with the load. Until it has stopped for a while, nobody can tell it from a leak.
fn filling_to_bound(world: &mut World) -> Curve {
    let seconds = world.dice.scale(30.0, world.duration / 3.0);
    let offered = world.pile(&world.load, 0.0, world.duration / seconds);
    let full = offered.iter().position(|&share| share >= 1.0).map_or(seconds, |index| world.times[index]);
    world.warm_until(full + (0.5 * full).max(60.0));
    offered.iter().map(|share| share.min(1.0)).collect()
}

/// Spreads `bytes` over up to `most` functions with one caller.
fn hold_in_several(world: &mut World, bytes: &[f64], most: usize, lifetime: Lifetime) {
    let (caller, count) = (world.stack(), world.dice.count(1, most));
    for share in world.dice.shares(count, 10.0) {
        let stack = world.below(&caller);
        world.hold(&stack, &scaled(bytes, share), lifetime);
    }
}

fn filling_cache(world: &mut World, bytes: f64) {
    let level = scaled(&dying_away(world), bytes);
    let lifetime = if world.dice.chance(0.6) { Lifetime::Kept } else { Lifetime::Random(600.0) };
    hold_in_several(world, &level, 4, lifetime);
}

fn bounded_cache(world: &mut World, bytes: f64) {
    let seconds = world.dice.scale(30.0, 1_800.0);
    // The bound is on entries, whose sizes vary.
    let level = product(&scaled(&filling_to_bound(world), bytes), &world.wander(0.01, seconds.min(120.0)));
    let lifetime = if world.dice.chance(0.5) { Lifetime::Queued(seconds) } else { Lifetime::Random(seconds) };
    hold_in_several(world, &level, 4, lifetime);
}

/// A buffer that fills with the load and is flushed when it is full.
pub(super) fn sawtooth(world: &mut World, stack: &str, bytes: f64) {
    // A tooth as short as the snapshots' spacing would look like a slow rise, to anyone.
    let period = world.dice.scale(70.0, world.duration / 6.0);
    world.warm_until(2.5 * period);
    let teeth = world.pile(&world.load, 0.0, world.duration / period);
    let level: Curve = teeth.iter().map(|teeth| teeth.fract() * bytes).collect();
    let size = world.dice.scale(64.0, 32_768.0);
    world.hold_blocks(stack, &level, size, Lifetime::Kept, |at| teeth[at].floor() > teeth[at - 1].floor());
}

/// Backlogs that build up and drain. The warm-up has two of them.
fn bursts(world: &mut World, bytes: f64) {
    let length = world.dice.scale(10.0, (world.duration / 20.0).min(150.0));
    let (mut start, mut bursts) = (world.dice.between(20.0, 60.0), Vec::new());
    while start < world.duration {
        let (rise, fall) = (length * world.dice.between(0.3, 1.0), length * world.dice.between(0.2, 1.0));
        bursts.push((start, rise, fall, bytes * world.dice.scale(0.4, 1.3)));
        start += rise + fall;
        if bursts.len() <= 2 {
            world.warm_until(start + 30.0);
            start += length * world.dice.between(1.0, 3.0);
        } else {
            start += length * (1.0 + 4.0 * world.dice.exponential());
        }
    }
    let level = world.curve(|time| {
        let backlog = |&(start, rise, fall, height): &(f64, f64, f64, f64)| {
            height * (ramp(time, start, rise) - ramp(time, start + rise, fall))
        };
        bursts.iter().map(backlog).sum()
    });
    hold_in_several(world, &level, 3, Lifetime::Queued(length));
    world.add_to(Part::Kernel, &scaled(&level, 0.03));
}

/// A day in small: everything that serves requests swells and shrinks together.
fn cycles(world: &mut World, bytes: f64) {
    let period = world.dice.scale(120.0, world.duration / 3.5);
    let (depth, phase) = (world.dice.between(0.2, 0.7), world.dice.between(0.0, TAU));
    let (overtone, shift) = (world.dice.between(0.0, 0.3), world.dice.between(0.0, TAU));
    world.warm_until(1.75 * period);
    let wave = world.curve(|time| {
        let angle = TAU * time / period + phase;
        bytes * (1.0 + depth * (angle.sin() + overtone * (2.0 * angle + shift).sin()))
    });
    let level = product(&product(&wave, &world.load), &world.started());
    hold_in_several(world, &level, 10, Lifetime::Random(period / 20.0));
    world.add_to(Part::Outside, &scaled(&level, 0.04));
}

/// Sixty sites, under a load that is partly common and partly their own. Gives each with its mean bytes.
pub(super) fn wandering_sites(world: &mut World) -> Vec<(String, f64)> {
    let (swing, common) = (world.dice.between(0.1, 0.25), world.dice.between(0.0, 1.0));
    let memory = world.dice.scale(20.0, (world.duration / 12.0).min(300.0));
    world.warm_until(5.0 * memory);
    let load = product(&world.wander(swing * common.sqrt(), memory), &world.started());
    let bytes = world.dice.scale(80.0, 700.0) * MIB;
    let shares = world.dice.shares(60, 30.0);
    let site = |share: f64| {
        let own_memory = memory * world.dice.between(0.3, 1.0);
        let own = world.wander(swing * (1.0 - common).sqrt(), own_memory);
        let (stack, seconds) = (world.stack(), world.dice.scale(1.0, memory));
        world.hold(&stack, &scaled(&product(&load, &own), share * bytes), Lifetime::Queued(seconds));
        (stack, share * bytes)
    };
    shares.into_iter().map(site).collect()
}

/// One function fills a cache at the start, and others replace its entries. The sum stays level.
fn moving_entries(world: &mut World, bytes: f64) {
    let seconds = world.dice.scale(40.0, world.duration / 5.0);
    world.warm_until(2.5 * seconds);
    let (owner, is_near) = (world.stack(), world.dice.chance(0.6));
    let stack = |world: &mut World| if is_near { world.below(&owner) } else { world.stack() };
    let (loader, level) = (stack(world), scaled(&world.started(), bytes));
    let original = world.curve(|time| (-time / seconds).exp());
    world.hold(&loader, &product(&level, &original), Lifetime::Kept);

    let mut mix = Vec::new();
    for _ in 0..world.dice.count(1, 4) {
        let traffic = world.wander(0.3, seconds / 2.0);
        mix.push(world.lagged(&traffic, seconds));
    }
    for traffic in &mix {
        let share = |at: usize| traffic[at] / mix.iter().map(|other| other[at]).sum::<f64>();
        let held: Curve = (0..level.len()).map(|at| level[at] * (1.0 - original[at]) * share(at)).collect();
        let refresher = stack(world);
        world.hold(&refresher, &held, Lifetime::Random(seconds));
    }
}

/// Something is loaded at its first use, within seconds. One step is no trend, so it needs no warm-up.
fn one_step(world: &mut World, bytes: f64) {
    let (start, seconds) = (world.duration * world.dice.between(0.2, 0.8), world.dice.scale(0.5, 15.0));
    let level = world.curve(|time| bytes * ramp(time, start, seconds));
    if world.dice.chance(0.75) {
        hold_in_several(world, &level, 5, Lifetime::Kept);
    } else {
        world.add_to(Part::Outside, &level);
    }
}

/// A new copy is built beside the old one, which is then dropped.
fn reloaded_index(world: &mut World, bytes: f64) {
    let period = world.dice.scale(60.0, world.duration / 5.0);
    let (building, size) =
        ((period * world.dice.between(0.05, 0.3)).min(60.0), world.dice.scale(48.0, 4_096.0));
    world.warm_until(2.0 * period + building + 30.0);
    let (caller, is_first_apart) = (world.stack(), world.dice.chance(0.5));
    let (first, later) = (world.below(&caller), world.below(&caller));
    for copy in 0..=(world.duration / period) as usize {
        let (start, bytes) = (copy as f64 * period, bytes * world.dice.between(0.97, 1.03));
        let level = world.curve(|time| {
            if time < start + period + building { bytes * ramp(time, start, building) } else { 0.0 }
        });
        let stack = if copy == 0 && is_first_apart { &first } else { &later };
        world.hold_blocks(stack, &level, size, Lifetime::Kept, |_| false);
    }
}

/// Buffers or threads that are made when all are busy, and never given up. New records grow rare.
fn high_water_pool(world: &mut World, bytes: f64) {
    let (swing, mut most, mut clock) = (world.dice.between(0.05, 0.2), 0.0f64, 0.0);
    world.warm_until(300.0);
    let record = |&time: &f64| {
        while clock <= time {
            most = most.max(1.0 + swing * world.dice.normal());
            clock += 2.0;
        }
        most * bytes / 2.0
    };
    let level = product(&world.times.clone().iter().map(record).collect::<Curve>(), &world.started());
    if world.dice.chance(0.7) {
        let (stack, size) = (world.stack(), world.dice.scale(8_192.0, MIB / 2.0));
        world.hold_blocks(&stack, &level, size, Lifetime::Kept, |_| false);
    } else {
        world.add_to(Part::Outside, &level);
    }
}

/// Memory that no stack shows rises and levels off: a C library's cache, say, or a ring as it is first written.
fn settling_part(world: &mut World, bytes: f64) {
    let shape = if world.dice.chance(0.5) { dying_away(world) } else { filling_to_bound(world) };
    let level = scaled(&product(&shape, &world.wander(0.01, 30.0)), bytes);
    match world.dice.count(0, 4) {
        0 => world.add_to(Part::Fragmentation, &scaled(&level, 0.3)),
        1 => world.add_to(Part::Outside, &level),
        2 => world.add_to(Part::OtherProcesses, &level),
        3 => world.add_to(Part::Kernel, &scaled(&level, 0.2)),
        _ => {
            let stack = world.stack();
            world.reserve(&stack, bytes, &shape);
        }
    }
}

/// Child processes that swell, and are each replaced after so many requests.
fn recycled_workers(world: &mut World, bytes: f64) {
    let (count, life) = (world.dice.count(1, 6), world.dice.scale(90.0, world.duration / 6.0));
    world.warm_until(3.0 * life);
    for _ in 0..count {
        let lives = world.duration / (life * world.dice.between(0.75, 1.15));
        let ages = world.pile(&world.load, 0.0, lives);
        let level: Curve = ages.iter().map(|age| bytes / count as f64 * (0.4 + age.fract().sqrt())).collect();
        world.add_to(Part::OtherProcesses, &level);
    }
}
