//! Judges what counts against the limit, and each of its parts, for growth that no function explains.

use super::evidence::{Test, deviations_for, keeps_up};
use super::groups::{Group, Stacks};
use super::leak_report::GrowingSite;
use super::series::{Curve, largest_fall};
use super::trend::{Growth, Trend};
use crate::analysis::history::MemoryParts;
use crate::units::MIB;

/// Pages and arenas of a healthy process come and go by some MiB.
pub(super) const MIN_PART_GROWTH: f64 = (8 * MIB) as f64;

/// What the allocator holds beyond the heap may move by this share of the heap.
const OVERHEAD: f64 = 0.1;

struct Part {
    /// As in `/memory`.
    key: &'static str,
    name: &'static str,
    advice: &'static str,
    bytes: fn(&MemoryParts) -> u64,
}

const HEAP: Part = Part {
    key: "allocated",
    name: "[the heap]",
    advice: "No one function explains it. Compare the heap with an earlier one (`since`, or `heaplens diff`), and \
             sample more often if the growth is small.",
    bytes: |parts| parts.allocated,
};

const RESIDENT: [Part; 8] = [
    Part {
        key: "live_heap",
        name: "[written pages of the heap]",
        advice: "Blocks that were allocated earlier are being filled. Look for large capacities in the flamegraph.",
        bytes: |parts| parts.live_heap,
    },
    Part {
        key: "fragmentation",
        name: "[fragmentation]",
        advice: "A few surviving blocks pin pages that are mostly free. `heaplens memory` names their sizes and sites.",
        bytes: |parts| parts.fragmentation,
    },
    Part {
        key: "freed_not_returned",
        name: "[memory that the allocator keeps]",
        advice: "It is free pages, thread caches or bookkeeping. `heaplens memory` says which, and what to set.",
        bytes: |parts| parts.freed_not_returned,
    },
    Part {
        key: "outside_jemalloc",
        name: "[memory outside the allocator]",
        advice: "No heap profile shows it: it is a C library's malloc, mmap, thread stacks or a runtime's own heap. \
                 `heaplens memory` says which, and how to see into it.",
        bytes: |parts| parts.outside,
    },
    Part {
        key: "shared_memory",
        name: "[shared memory and tmpfs]",
        advice: "Look for files that pile up in /dev/shm and in memory-backed volumes.",
        bytes: |parts| parts.shared,
    },
    Part {
        key: "mapped_files",
        name: "[mapped files]",
        advice: "The kernel can drop them, but HEAPLENS_MEMORY_LIMIT counts them. /proc/PID/smaps names them.",
        bytes: |parts| parts.mapped_files,
    },
    Part {
        key: "other_processes",
        name: "[other processes]",
        advice: "They share this one's memory limit. Find the one that grows with `ps -eo pid,rss,comm`.",
        bytes: |parts| parts.other_processes,
    },
    Part {
        key: "kernel",
        name: "[kernel memory]",
        advice: "Look for sockets that nobody reads (`ss -m`), and for open files or threads that pile up.",
        bytes: |parts| parts.kernel,
    },
];

pub(super) struct PartHistory {
    part: &'static Part,
    pub(super) curve: Curve,
    pub(super) trend: Trend,
}

impl PartHistory {
    pub(super) fn describe(&self, growth: f64) -> GrowingSite {
        let Part { key, name, advice, .. } = *self.part;
        GrowingSite {
            part: Some(key.to_owned()),
            advice: Some(advice.to_owned()),
            stack: vec![name.to_owned()],
            ..GrowingSite::new(name, &self.curve.bytes, growth)
        }
    }
}

/// The parts that grow for a reason that `nodes` do not give, and the rate of all memory if that leaks.
///
/// Growth that is certain in a whole, but in nothing beneath it, goes down to the child that has most of it.
/// So one of `nodes` may become a suspect here.
pub(super) fn judge(stacks: &Stacks<'_>, nodes: &mut [Group]) -> (Vec<PartHistory>, Option<f64>) {
    let sampled = stacks.sum_one(&(0..stacks.len()).collect::<Vec<_>>());
    let test =
        Test { deviations: deviations_for(RESIDENT.len() + 2), min_growth: MIN_PART_GROWTH, ..stacks.test };
    let judged =
        |part, curve, test: Test| PartHistory { part, trend: test.judge(stacks.series(&curve)), curve };
    let Some(readings) = readings(stacks) else {
        let heap = judged(&HEAP, sampled, test);
        return (unexplained(stacks, heap, Vec::new(), nodes), None);
    };
    let curve = |bytes: fn(&MemoryParts) -> u64, is_sampled: bool| Curve {
        bytes: readings.iter().map(|parts| bytes(parts) as f64).collect(),
        variances: sampled
            .variances
            .iter()
            .map(|&variance| if is_sampled { variance } else { 0.0 })
            .collect(),
        unseen_fall: if is_sampled { sampled.unseen_fall } else { 0.0 },
    };
    let latest = readings[readings.len() - 1];
    let is_sampled =
        |part: &Part| latest.is_estimate && ["live_heap", "outside_jemalloc"].contains(&part.key);
    let mut heap = judged(&HEAP, curve(HEAP.bytes, latest.is_estimate), test);
    // What the heap has given back may stay with the allocator for long.
    let released = largest_fall(readings.iter().map(|parts| parts.live_heap as f64));
    let with_overhead = Test { min_leak: (OVERHEAD * latest.live_heap as f64).max(released / 2.0), ..test };
    let test_for = |part: &Part| {
        if ["fragmentation", "freed_not_returned"].contains(&part.key) { with_overhead } else { test }
    };
    let mut parts: Vec<PartHistory> = RESIDENT
        .iter()
        .map(|part| judged(part, curve(part.bytes, is_sampled(part)), test_for(part)))
        .collect();

    let total = curve(MemoryParts::resident, false);
    let headroom = latest.headroom.map_or(f64::INFINITY, |bytes| bytes as f64);
    let whole = Test { headroom, ..with_overhead }.judge(stacks.series(&total));
    let children = parts.iter_mut().map(|part| (&part.curve, &mut part.trend));
    pass_down(stacks, (&total, whole), children.collect(), 0.0);
    // Pages are written because blocks are allocated, unless the heap's size stands still.
    let written = &mut parts[0];
    pass_down(stacks, (&written.curve, written.trend), vec![(&heap.curve, &mut heap.trend)], 0.5);
    if heap.trend.evidence() >= written.trend.evidence() {
        written.trend = Trend::Neither;
    }
    (unexplained(stacks, heap, parts, nodes), whole.leak().map(|growth| growth.rate))
}

/// A snapshot without a reading gets the one before it. `None` if the latest has none.
fn readings(stacks: &Stacks<'_>) -> Option<Vec<MemoryParts>> {
    let snapshots = stacks.history.snapshots();
    snapshots.last()?.parts?;
    let first = snapshots.iter().find_map(|snapshot| snapshot.parts)?;
    let carry = |known: &mut MemoryParts, parts: Option<MemoryParts>| {
        *known = parts.unwrap_or(*known);
        Some(*known)
    };
    Some(snapshots.iter().map(|snapshot| snapshot.parts).scan(first, carry).collect())
}

fn unexplained(
    stacks: &Stacks<'_>,
    heap: PartHistory,
    mut parts: Vec<PartHistory>,
    nodes: &mut [Group],
) -> Vec<PartHistory> {
    let children = nodes.iter_mut().map(|node| (&node.curve, &mut node.trend));
    let is_explained = pass_down(stacks, (&heap.curve, heap.trend), children.collect(), 0.6);
    parts.extend((!is_explained).then_some(heap));
    // A leak drags some fragmentation, bookkeeping and page tables along.
    let leaks = nodes.iter().map(|node| node.trend).chain(parts.iter().map(|part| part.trend));
    let total: f64 = leaks.filter_map(Trend::leak).map(|growth| growth.rate).sum();
    let fastest =
        parts.iter().filter_map(|part| part.trend.leak()).fold(0.0, |rate, growth| growth.rate.max(rate));
    let has_site = nodes.iter().any(|node| node.trend.leak().is_some());
    let least = if has_site { total / 4.0 } else { fastest / 4.0 };
    parts.retain(|part| part.trend.growth().is_some_and(|growth| growth.rate >= least));
    parts
}

/// Says whether children explain the whole's growth. If those that grow by themselves do not, the one that has
/// gained most gets the whole's trend, provided that it has `min_share` of the gain.
fn pass_down(
    stacks: &Stacks<'_>,
    (curve, whole): (&Curve, Trend),
    children: Vec<(&Curve, &mut Trend)>,
    min_share: f64,
) -> bool {
    let Some(growth) = whole.growth() else { return true };
    // The recent gain, since a cache that has filled may have most of the whole.
    let gain = stacks.gain(curve, growth.recent).max(stacks.test.min_growth);
    let share = |child: &Curve| stacks.gain(child, growth.recent) / gain;
    let (growing, others): (Vec<_>, Vec<_>) =
        children.into_iter().partition(|(_, trend)| trend.evidence() >= whole.evidence());
    let rates = growing.iter().filter_map(|(_, trend)| trend.growth()).map(|own| own.rate + own.margin);
    if rates.sum::<f64>() >= growth.rate / 2.0
        || growing.iter().map(|(child, _)| share(child)).sum::<f64>() >= 0.5
    {
        return true;
    }
    let own_share = |trend: &Trend| trend.growth().map_or(0.0, |own| own.rate / growth.rate);
    let shares = others.into_iter().map(|(child, trend)| (share(child).max(own_share(trend)), child, trend));
    let largest = shares.max_by(|a, b| a.0.total_cmp(&b.0));
    let Some((share, child, trend)) = largest.filter(|(share, ..)| *share > min_share) else { return false };
    // Steps of one child and noise of another may add up to what looks like a climb.
    let window = stacks.window_since(child, growth.start);
    let climbs = window.thirds().into_iter().all(|third| keeps_up(third, window.rise()));
    let (share, rest) = (share.min(1.0), (1.0 - share).abs());
    let own = Growth {
        bytes: share * growth.bytes,
        rate: share * growth.rate,
        margin: growth.margin.hypot(rest * growth.rate),
        ..growth
    };
    *trend = if whole.leak().is_some() && (growth.is_even || climbs) {
        Trend::Leak(own)
    } else {
        Trend::Rising(own)
    };
    true
}
