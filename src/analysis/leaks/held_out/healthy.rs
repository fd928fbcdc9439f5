//! Services whose memory is bounded.

use std::f64::consts::TAU;

use super::plan::{Curve, FOREVER, MIB, Plan, approach, product, raise, scaled};

/// What every service has: data from start-up, requests in flight, and the parts beside the heap.
pub(super) fn background(plan: &mut Plan) {
    let (spread, memory) = (plan.between(0.03, 0.15), plan.between(15.0, 90.0));
    plan.load = plan.wander(spread, memory);
    let scale = plan.between(2.0, 40.0);
    for name in &["read_settings", "load_catalog", "build_routes", "open_database"][..plan.rng.usize(2..5)] {
        let (size, ready) = (scale * plan.between(0.2, 4.0), plan.between(1.0, 20.0));
        plan.hold(&format!("start;{name}"), FOREVER, plan.curve(|time| size * (time / ready).min(1.0)));
    }
    let paths = ["serve;read_request", "serve;route;render", "serve;route;query", "serve;reply", "work;log"];
    for path in &paths[..plan.rng.usize(3..6)] {
        let (size, lifetime) = (scale * plan.between(0.05, 0.8), plan.between(0.05, 20.0));
        let held = product(&plan.wander(0.1, lifetime), &plan.load);
        let start = plan.curve(|time| size * approach(time, lifetime.min(10.0)));
        plan.hold(path, lifetime, product(&held, &start));
    }
    if plan.rng.bool() {
        let size = 1 << plan.rng.u32(1..6);
        plan.hold_blocks("start;reserve_buffer", size << 20, FOREVER, plan.curve(|_| size as f64));
        let unused = size as f64 * plan.rng.f64();
        plan.untouched.fill(unused);
    }
    let (outside, pace) = (plan.between(8.0, 80.0), plan.between(3.0, 12.0));
    let start = plan.curve(|time| outside * (0.7 + 0.3 * approach(time, pace)));
    plan.outside = product(&start, &plan.wander(0.01, 60.0));
    if plan.rng.f64() < 0.4 {
        let size = plan.between(2.0, 60.0);
        plan.other_processes = scaled(&plan.wander(0.03, 45.0), size);
    }
    let sockets = plan.between(1.0, 10.0);
    plan.kernel = scaled(&product(&plan.wander(0.08, 5.0), &plan.load), sockets);
}

pub(super) fn add(plan: &mut Plan, kind: &str) {
    let (size, end) = (plan.between(20.0, 400.0), plan.end);
    match kind {
        "settled" => {}
        "fading_cache" => {
            // Popular keys come early, and the rest ever more rarely.
            let (pace, popular) = (plan.between(20.0, end / 8.0), 0.6 * plan.rng.f64());
            let share = |time| popular * approach(time, pace / 5.0) + (1.0 - popular) * approach(time, pace);
            plan.hold("serve;route;look_up;remember", FOREVER, plan.curve(|time| size * share(time)));
            plan.known_after(4.0 * pace + 30.0);
        }
        "bounded_cache" => {
            let full = plan.between(30.0, end / 3.0);
            let held = product(&plan.curve(|time| size * (time / full).min(1.0)), &plan.wander(0.005, full));
            plan.hold("serve;route;look_up;remember", full, held);
            // Until it is full it looks just like a leak, and a level stretch takes time to believe.
            plan.known_after(1.5 * full + 60.0);
        }
        "sawtooth" => sawtooth(plan, size),
        "bursts" => {
            let (mut held, mut start) = (plan.curve(|_| 0.0), plan.between(20.0, end / 10.0));
            let (length, mut seen) = (plan.between(10.0, (end / 20.0).min(90.0)), 0);
            let quiet = plan.between(2.0 * length, end / 7.0);
            while start < end {
                let (height, length) = (size * plan.between(0.5, 1.5), length * plan.between(0.6, 1.4));
                let shape = |part: f64| (2.5 * part).min(5.0 * (1.0 - part)).clamp(0.0, 1.0);
                let burst = plan.curve(|time| height * shape((time - start) / length));
                raise(&mut held, &burst);
                // One has to see two of them come and go.
                if seen < 2 && start < end / 2.0 && burst.iter().any(|&value| value > 0.0) {
                    seen += 1;
                    plan.known_after(start + length + 30.0);
                }
                start += length + quiet * plan.between(0.4, 2.0);
            }
            raise(&mut plan.kernel, &scaled(&held, 0.03));
            plan.hold("serve;route;export;collect_rows", length, held);
        }
        "cycles" => {
            let (period, depth) = (plan.between(90.0, end / 3.5), plan.between(0.2, 0.7));
            let phase = plan.rng.f64();
            let wave = plan.curve(|time| 1.0 + depth * (TAU * (time / period + phase)).sin());
            let wave = product(&wave, &plan.wander(0.04, 30.0));
            for name in ["open_session", "fill_basket", "queue_reply"] {
                let (share, lifetime) = (plan.between(0.1, 0.6), plan.between(2.0, period / 6.0));
                plan.hold(&format!("serve;route;{name}"), lifetime, scaled(&wave, size * share));
            }
            raise(&mut plan.kernel, &scaled(&wave, size * 0.02));
            plan.known_after(2.0 * period);
        }
        "wandering_sites" => drop(wandering_sites(plan)),
        "loaded_on_first_use" => {
            // One jump between level stretches is no trend, so it earns no longer warm-up.
            let (at, takes) = (end * plan.between(0.2, 0.8), plan.between(1.0, 10.0));
            let held = plan.curve(|time| size * ((time - at) / takes).clamp(0.0, 1.0));
            plan.hold("serve;route;translate;load_dictionary", FOREVER, held);
        }
        "reloaded_index" => {
            // The new index is built before the old one is dropped.
            let period = plan.between(90.0, end / 4.0);
            let takes = plan.between(5.0, (period / 4.0).min(45.0));
            for round in 0..=(end / period) as u32 {
                let (from, size) = (f64::from(round) * period, size * plan.between(0.97, 1.03));
                let built = |time: f64| size * ((time - from) / takes).clamp(0.0, 1.0);
                let held = plan.curve(|time| if time < from + period + takes { built(time) } else { 0.0 });
                plan.hold_blocks(if round == 0 { "start;index" } else { "work;index" }, 256, FOREVER, held);
            }
            plan.known_after(2.0 * period + takes + 30.0);
        }
        "refreshed_cache" => {
            // One site grows by just what another gives up.
            let pace = plan.between(30.0, end / 8.0);
            plan.hold("start;preload", FOREVER, plan.curve(|time| size * (1.0 - approach(time, pace))));
            plan.hold("work;refresh", pace, plan.curve(|time| size * approach(time, pace)));
            plan.known_after(3.0 * pace + 30.0);
        }
        "ring_buffer" => {
            // Allocated at once, but resident only as it is first written.
            let (size, full) = (size.round(), plan.between(40.0, end / 3.0));
            plan.hold_blocks("start;make_ring", (size * MIB) as u64, FOREVER, plan.curve(|_| size));
            let unwritten = plan.curve(|time| size * (1.0 - time / full).max(0.0));
            raise(&mut plan.untouched, &unwritten);
            plan.known_after(1.25 * full + 60.0);
        }
        "settling_parts" => {
            // Slabs and a C library's cache reach their level, and a worker is replaced now and then.
            let (pace, period) = (plan.between(20.0, end / 8.0), plan.between(60.0, end / 5.0));
            let rise = product(&plan.curve(|time| approach(time, pace)), &plan.wander(0.02, 40.0));
            let (slabs, library) = (plan.between(5.0, 50.0), plan.between(10.0, 150.0));
            raise(&mut plan.fragmentation, &scaled(&rise, slabs));
            let cache = plan.curve(|time| library * approach(time, 0.7 * pace));
            raise(&mut plan.outside, &cache);
            plan.known_after(4.0 * pace + 30.0);
            if plan.rng.bool() {
                let worker = plan.curve(|time| size * (0.1 + 0.2 * (time / period).fract()));
                raise(&mut plan.other_processes, &worker);
                plan.known_after(2.0 * period + 30.0);
            }
        }
        _ => panic!("unknown kind: {kind}"),
    }
}

/// A batch that fills with the load, and is flushed on a timer.
pub(super) fn sawtooth(plan: &mut Plan, size: f64) {
    let period = plan.between(40.0, plan.end / 5.0);
    let (block, mut from) = (1 << plan.rng.u32(6..14), 0.0);
    let total = arrivals(plan, |_| 1.0);
    let size = size * plan.end / period;
    while from < plan.end {
        let until = from + period * plan.between(0.95, 1.05);
        let first = plan.times.partition_point(|&time| time < from);
        let before = total[first] - (plan.times[first] - from) / plan.end;
        let fill = |(&time, total): (&f64, &f64)| {
            if (from..until).contains(&time) { size * (total - before) } else { 0.0 }
        };
        // A layer for each batch, since no sample outlives a flush.
        let held = plan.times.iter().zip(&total).map(fill).collect();
        plan.hold_blocks("work;batch;append", block, FOREVER, held);
        from = until;
    }
    plan.known_after(2.2 * period + 30.0);
}

/// Sixty sites that follow partly the common load and partly their own. Gives their paths and sizes.
pub(super) fn wandering_sites(plan: &mut Plan) -> Vec<(String, f64)> {
    let (spread, memory) = (plan.between(0.10, 0.25), plan.between(30.0, (plan.end / 8.0).min(300.0)));
    let (shared, typical) = (plan.rng.f64(), plan.between(1.5, 12.0));
    let common = plan.wander(spread * shared.sqrt(), memory);
    // A swing cannot be told from a trend until a few have been seen.
    plan.known_after(3.0 * memory + 30.0);
    let site = |n: usize| {
        let area = ["orders", "search", "accounts", "stock", "prices", "reviews"][n % 6];
        let path = format!("serve;route;{area};{area}_{}", n / 6);
        let (size, lifetime) = (typical * plan.between(0.25, 4.0), plan.between(1.0, 2.0 * memory));
        let own = plan.wander(spread * (1.0 - shared).sqrt(), memory);
        plan.hold(&path, lifetime, scaled(&product(&common, &own), size));
        (path, size)
    };
    (0..60).map(site).collect()
}

/// The running total of the load, weighted by `rate`, from 0 to 1 at the end.
pub(super) fn arrivals(plan: &Plan, rate: impl Fn(f64) -> f64) -> Curve {
    let (mut total, mut last) = (0.0, 0.0);
    let step = |(&time, load): (&f64, &f64)| {
        total += load * rate((last + time) / 2.0) * (time - last);
        last = time;
        total
    };
    let totals: Curve = plan.times.iter().zip(&plan.load).map(step).collect();
    scaled(&totals, 1.0 / total)
}
