//! Services whose memory grows without bound.

use super::healthy::{arrivals, sawtooth, wandering_sites};
use super::plan::{Curve, FOREVER, MIB, Plan, product, raise, scaled};
use crate::analysis::leaks::service::Leak;

pub(super) fn add(plan: &mut Plan, kind: &str) -> Leak {
    // Even the least is some eighty samples, so that the end leaves no doubt.
    let (size, end) = (plan.between(40.0, 800.0), plan.end);
    let steady = arrivals(plan, |_| 1.0);
    match kind {
        "steady" => keep(plan, 0.0, scaled(&steady, size)),
        "late" => {
            let at = end * plan.between(0.3, 0.7);
            let begins = plan.times[plan.times.partition_point(|&time| time < at)];
            let growth = arrivals(plan, |time| f64::from(time > begins));
            keep(plan, begins, scaled(&growth, size))
        }
        "slowing" => {
            // The traffic falls to a lower level, and the leak with it, but neither stops.
            let (floor, pace) = (plan.between(0.2, 0.5), end * plan.between(0.1, 0.4));
            let traffic = |time: f64| floor + (1.0 - floor) * (-time / pace).exp();
            let requests = plan.between(4.0, 40.0);
            let held = product(&plan.curve(|time| requests * traffic(time)), &plan.load);
            plan.hold("serve;route;parse", 1.0, held);
            keep(plan, 0.0, scaled(&arrivals(plan, traffic), size + 60.0))
        }
        "doubling_table" => {
            let inserters = ["on_view", "on_click", "on_order", "on_login", "on_search"];
            let inserters = &inserters[..plan.rng.usize(3..6)];
            let largest = plan.between(64.0, 1024.0);
            let entries = scaled(&steady, largest / 2.0 * plan.between(1.1, 1.9));
            // Whoever makes the insert that overflows the table allocates all of the next one.
            for halvings in 0..12 {
                let table = largest / f64::from(1 << halvings);
                let fits = |&used: &f64| if used > table / 2.0 && used <= table { table } else { 0.0 };
                let path = format!("serve;route;track;{}", inserters[plan.rng.usize(..inserters.len())]);
                plan.hold_blocks(&path, (table * MIB) as u64, FOREVER, entries.iter().map(fits).collect());
            }
            functions(0.0, inserters.iter().copied().chain(["track"]))
        }
        "eight_in_turn" => {
            let names = ["fetch", "unpack", "check", "convert", "merge", "rank", "store", "announce"];
            let rounds = [1, 1, 2, 4][plan.rng.usize(..4)];
            let (size, turn) = (size + 200.0, 1.0 / f64::from(8 * rounds));
            for (n, name) in (0..).zip(names) {
                let so_far = |done: &f64| {
                    let each = |round| (done - f64::from(8 * round + n) * turn).clamp(0.0, turn);
                    size * (0..rounds).map(each).sum::<f64>()
                };
                plan.hold(&format!("work;import;{name}"), FOREVER, steady.iter().map(so_far).collect());
            }
            functions(0.0, names.into_iter().chain(["import"]))
        }
        "shared_line" => {
            let (healthy, lifetime) = (plan.between(5.0, 60.0), plan.between(0.5, 60.0));
            let held = scaled(&product(&plan.wander(0.12, 30.0), &plan.load), healthy);
            let (path, block) = ("serve;route;publish;make_message", 1 << plan.rng.u32(6..15));
            plan.hold_blocks(path, block, lifetime, held);
            plan.hold_blocks(path, block, FOREVER, scaled(&steady, size.max(2.5 * healthy)));
            functions(0.0, ["publish", "make_message"])
        }
        "among_wandering_sites" => {
            let sites = wandering_sites(plan);
            let (path, usual) = &sites[plan.rng.usize(..sites.len())];
            // It may be lost in the swings of the whole heap, but not in those of its own site.
            let size = plan.between(50.0, 400.0).max(4.0 * usual);
            plan.hold(path, FOREVER, scaled(&steady, size));
            functions(0.0, path.rsplit(';').take(1))
        }
        "thinly_spread" => {
            // No one handler explains it, so only their caller is an answer.
            let handlers = plan.rng.u32(30..80);
            let each = plan.between(1.5, 5.0).max(80.0 / f64::from(handlers));
            for n in 0..handlers {
                let path = format!("serve;route;notify;handler_{n}");
                let (leaked, healthy) = (each * plan.between(0.5, 2.0), plan.between(0.1, 2.0));
                plan.hold(&path, FOREVER, scaled(&steady, leaked));
                if n % 2 == 0 {
                    plan.hold(&path, 2.0, scaled(&plan.load, healthy));
                }
            }
            functions(0.0, ["notify"])
        }
        "untouched" => {
            // Buffers are kept with far more capacity than was ever written.
            let (block, written) = (1 << plan.rng.u32(17..22), plan.between(0.002, 0.03));
            let whole = |done: &f64| (done * (size + 60.0) * MIB / block as f64).floor() * block as f64 / MIB;
            let held: Curve = steady.iter().map(whole).collect();
            raise(&mut plan.untouched, &scaled(&held, 1.0 - written));
            plan.hold_blocks("serve;accept;make_buffer", block, FOREVER, held);
            functions(0.0, ["accept", "make_buffer"])
        }
        "under_sawtooth" => {
            // Each flush leaves a little behind, so only the troughs tell.
            let tooth = size * plan.between(0.15, 0.6);
            sawtooth(plan, tooth);
            plan.hold("work;batch;append", FOREVER, scaled(&steady, size + 20.0));
            functions(0.0, ["batch", "append"])
        }
        "in_fits" => {
            // An error path leaks, and errors come in spells.
            let (gap, mut held) = (end / plan.between(8.0, 25.0), plan.curve(|_| 0.0));
            let begins = gap * plan.between(0.2, 1.0);
            let mut at = begins;
            while at < end {
                let (step, takes) = (plan.between(0.5, 2.0), gap * plan.between(0.03, 0.3));
                raise(&mut held, &plan.curve(|time| step * ((time - at) / takes).clamp(0.0, 1.0)));
                at += gap * plan.between(0.5, 1.8);
            }
            keep(plan, begins, scaled(&held, size / held[held.len() - 1]))
        }
        "fragmentation" => {
            // The heap is level, but a few survivors pin ever more slabs.
            let (live, lifetime) = (plan.between(20.0, 150.0), plan.between(20.0, 200.0));
            let held = scaled(&plan.wander(0.04, 60.0), live);
            plan.hold("serve;route;open_session", lifetime, held);
            let growth = product(&scaled(&steady, size.min(400.0) + 20.0), &plan.wander(0.02, 30.0));
            raise(&mut plan.fragmentation, &growth);
            part(kind)
        }
        "outside_jemalloc" => {
            // Other allocators and runtimes take memory in chunks.
            let chunk = plan.between(0.125, size / 16.0);
            let growth: Curve = steady.iter().map(|done| (done * size / chunk).floor() * chunk).collect();
            raise(&mut plan.outside, &growth);
            part(kind)
        }
        "other_processes" => {
            // A worker with a collector of its own, so it swings as it grows.
            let swing = plan.between(0.005, 0.06);
            let growth = product(&scaled(&steady, size), &plan.wander(swing, 15.0));
            raise(&mut plan.other_processes, &growth);
            part(kind)
        }
        "kernel" => {
            // Sockets that are never closed keep what was sent to them.
            let size = plan.between(40.0, 300.0);
            raise(&mut plan.kernel, &scaled(&steady, size));
            part(kind)
        }
        _ => panic!("unknown kind: {kind}"),
    }
}

/// A leak at a site of its own. Its caller calls nothing else, so that is as good an answer.
fn keep(plan: &mut Plan, begins: f64, held: Curve) -> Leak {
    let under = ["serve", "serve;route", "work"][plan.rng.usize(..3)];
    plan.hold(&format!("{under};audit;keep"), FOREVER, held);
    functions(begins, ["audit", "keep"])
}

fn functions<'a>(begins: f64, names: impl IntoIterator<Item = &'a str>) -> Leak {
    Leak { begins, culprits: names.into_iter().map(|name| format!("shop::{name}")).collect() }
}

fn part(key: &str) -> Leak {
    Leak { begins: 0.0, culprits: vec![key.to_owned()] }
}
