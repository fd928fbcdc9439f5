//! Judges what counts against the limit, and each of its parts, for growth that no function explains.

use super::brief_look::{doubt_a_rising_floor, doubt_a_single_fall, doubt_turnover, doubt_what_is_all_kept};
use super::evidence::{FADED, LASTING_SHARE, SWINGS, Test, deviations_for, keeps_up};
use super::groups::{Group, Stacks};
use super::leak_report::GrowingSite;
use super::part::Part;
use super::series::{Curve, largest_fall};
use super::trend::{Growth, Trend};
use crate::analysis::history::MemoryParts;
use crate::units::MIB;

/// Pages and arenas of a healthy process come and go by some MiB.
pub(super) const MIN_PART_GROWTH: f64 = (8 * MIB) as f64;

/// What the allocator holds beyond the heap may move by this share of the heap.
const OVERHEAD: f64 = 0.1;

type Bytes = fn(&MemoryParts) -> u64;

const RESIDENT: [(Part, Bytes); 8] = [
    (Part::WRITTEN_PAGES, |parts| parts.live_heap),
    (Part::FRAGMENTATION, |parts| parts.fragmentation),
    (Part::KEPT_BY_ALLOCATOR, |parts| parts.freed_not_returned),
    (Part::OUTSIDE, |parts| parts.outside),
    (Part::SHARED, |parts| parts.shared),
    (Part::MAPPED_FILES, |parts| parts.mapped_files),
    (Part::OTHER_PROCESSES, |parts| parts.other_processes),
    (Part::KERNEL, |parts| parts.kernel),
];

/// Each is one sum, in which a leak cannot be told from a healthy neighbour.
const STACKLESS: [Part; 4] = [Part::OUTSIDE, Part::SHARED, Part::OTHER_PROCESSES, Part::KERNEL];

const OUTSIDE_IS_ALL_THE_REST: &str = "Memory outside the allocator here includes what malloc keeps free, and blocks \
    from before the samples began, such as a large vector that is still being filled. `heaplens run` tells them apart.";

pub(super) struct PartHistory {
    pub(super) part: Part,
    pub(super) curve: Curve,
    pub(super) trend: Trend,
}

impl PartHistory {
    pub(super) fn describe(&self, growth: f64) -> GrowingSite {
        self.part.name_site(GrowingSite::new("", &self.curve.bytes, growth))
    }
}

#[derive(Default)]
pub(super) struct Whole {
    /// Those that grow for a reason that no function gives.
    pub(super) parts: Vec<PartHistory>,
    /// That of all memory, if it leaks.
    pub(super) total_rate: Option<f64>,
    pub(super) notes: Vec<String>,
    /// A rise of all memory that is too small to judge yet, in a young history that began late.
    pub(super) creep: Option<Growth>,
    /// Why a young history is not cleared, though nothing in it passes the test.
    pub(super) doubt: Option<String>,
    /// The most that could leak unseen beneath the swings of a part that has no stacks.
    pub(super) hidden_by_swings: f64,
}

/// Growth that is certain in a whole, but in nothing beneath it, goes down to the child that has most of it.
/// So one of `nodes` may become a suspect here.
pub(super) fn judge(stacks: &Stacks<'_>, nodes: &mut [Group]) -> Whole {
    let sampled = stacks.sum_one(&(0..stacks.len()).collect::<Vec<_>>());
    let test =
        Test { deviations: deviations_for(RESIDENT.len() + 2), min_growth: MIN_PART_GROWTH, ..stacks.test };
    let judged =
        |part, curve, test: Test| PartHistory { part, trend: test.judge(stacks.series(&curve)), curve };
    let Some(readings) = readings(stacks) else {
        let heap = judged(Part::HEAP, sampled, test);
        let parts = unexplained(stacks, heap, Vec::new(), nodes);
        return Whole { parts, ..Whole::default() };
    };
    let curve = |bytes: Bytes, is_sampled: bool| Curve {
        bytes: readings.iter().map(|parts| bytes(parts) as f64).collect(),
        variances: sampled
            .variances
            .iter()
            .map(|&variance| if is_sampled { variance } else { 0.0 })
            .collect(),
        unseen_fall: if is_sampled { sampled.unseen_fall } else { 0.0 },
    };
    let latest = readings[readings.len() - 1];
    let is_sampled = |part: Part| {
        latest.is_estimate && [Part::WRITTEN_PAGES, Part::OUTSIDE, Part::FRAGMENTATION].contains(&part)
            || latest.has_workers && part == Part::OTHER_PROCESSES
    };
    let mut heap = judged(Part::HEAP, curve(|parts| parts.allocated, latest.is_estimate), test);
    if !latest.is_estimate && heap.trend.growth().is_none() {
        nodes.iter_mut().for_each(|node| check_against_count(stacks, &sampled, &heap.curve, node));
    }
    // What the heap has given back may stay with the allocator for long.
    let released = largest_fall(readings.iter().map(|parts| parts.live_heap as f64));
    let with_overhead = Test { min_leak: (OVERHEAD * latest.live_heap as f64).max(released / 2.0), ..test };
    let is_free = |part: Part| [Part::FRAGMENTATION, Part::KEPT_BY_ALLOCATOR].contains(&part);
    let test_for = |part: Part| if is_free(part) { with_overhead } else { test };
    let mut parts: Vec<PartHistory> = RESIDENT
        .iter()
        .map(|&(part, bytes)| judged(part, curve(bytes, is_sampled(part)), test_for(part)))
        .collect();
    // Bytes that only pass from live to free, as when keys expire, bring the limit no nearer. But they may
    // not be used again, so they are not cleared.
    let highest = readings.iter().map(|parts| parts.live_heap).fold(0, u64::max);
    let below_highest = (highest - latest.live_heap) as f64;
    let in_allocator = curve(MemoryParts::in_allocator, false);
    for free in parts.iter_mut().filter(|it| is_free(it.part)) {
        let is_released = |it: &Growth| it.bytes < (1.0 + OVERHEAD) * below_highest + MIN_PART_GROWTH;
        let Some(growth) = free.trend.growth().filter(is_released) else { continue };
        if stacks.gain(&in_allocator, growth.recent) < stacks.gain(&free.curve, growth.recent) / 2.0 {
            free.trend = Trend::Rising(growth);
        }
    }

    let total = curve(MemoryParts::resident, false);
    let whole = Test { headroom: stacks.headroom(), ..with_overhead }.judge(stacks.series(&total));
    let children = parts.iter_mut().map(|part| (&part.curve, &mut part.trend));
    if !explain(nodes.iter().filter_map(|node| node.trend.leak()), whole) {
        let whole = if latest.is_estimate { look_at_all_of(whole) } else { whole };
        pass_down(stacks, (&total, whole), children.collect(), 0.0);
    }
    // Pages are written because blocks are allocated, unless the heap's size stands still.
    let written = &mut parts[0];
    pass_down(stacks, (&written.curve, written.trend), vec![(&heap.curve, &mut heap.trend)], 0.5);
    if heap.trend.evidence() >= written.trend.evidence() {
        written.trend = Trend::Neither;
    }
    // An uneven climb may have a warm-up in it, which says nothing about the time left.
    let total_rate = whole.leak().filter(|growth| growth.is_even).map(|growth| growth.rate - growth.margin);
    // A process that was already running has no warm-up to explain a rise, and may be watched for only seconds.
    let is_young = test.is_young(stacks.times[stacks.times.len() - 1] - stacks.times[0]);
    let small_rise =
        || Test { min_growth: stacks.test.min_growth, ..test }.judge(stacks.series(&total)).growth();
    let creep = (latest.began_late && is_young).then(small_rise).flatten();
    let stackless = || parts.iter().filter(|it| STACKLESS.contains(&it.part));
    // The floor of a process that has just started rises anyway, and so does that of its sampled workers.
    let has_no_warm_up =
        |part: Part| latest.began_late || part == Part::OTHER_PROCESSES && !latest.has_workers;
    let floors = stackless().filter(|it| has_no_warm_up(it.part)).map(|it| &it.curve);
    let doubt = (floors.chain(latest.began_late.then_some(&total)).find_map(doubt_a_rising_floor))
        .or_else(|| stackless().find_map(|it| doubt_a_single_fall(&it.curve)))
        .filter(|_| is_young);
    let hidden_by_swings =
        stackless().map(|it| SWINGS * stacks.series(&it.curve).largest_ebb()).fold(0.0, f64::max);
    let exact = if latest.is_estimate { total } else { heap.curve.clone() };
    let (mut parts, mut notes) = (unexplained(stacks, heap, parts, nodes), Vec::new());
    if latest.began_late {
        let of_samples = parts
            .iter_mut()
            .filter(|it| latest.is_estimate && [Part::HEAP, Part::WRITTEN_PAGES].contains(&it.part));
        let sites = nodes.iter_mut().map(|node| (&node.curve, &mut node.trend));
        let sampled = sites.chain(of_samples.map(|it| (&it.curve, &mut it.trend)));
        notes.extend(doubt_turnover(stacks, &exact, sampled));
        if latest.is_estimate && parts.iter().any(|it| it.part == Part::OUTSIDE) {
            notes.push(OUTSIDE_IS_ALL_THE_REST.to_owned());
        }
    }
    if latest.began_late && is_young {
        nodes.iter_mut().for_each(|node| doubt_what_is_all_kept(stacks, node));
    }
    Whole { parts, total_rate, notes, creep, doubt, hidden_by_swings }
}

/// One sample can move a short stretch's gain between the heap and the rest. A straight climb has no warm-up to
/// leave out, so all of it may count as recent.
fn look_at_all_of(mut trend: Trend) -> Trend {
    if let Trend::Leak(growth) | Trend::Rising(growth) = &mut trend
        && growth.is_even
    {
        growth.recent = growth.start;
    }
    trend
}

/// A full cache that replaces its entries is sampled afresh, and may seem to climb on. It has levelled off if the
/// allocator's exact count has stood still, and no other site has given up what it seems to have gained.
fn check_against_count(stacks: &Stacks<'_>, sampled: &Curve, counted: &Curve, node: &mut Group) {
    // A smaller rise would not have shown in the count.
    let Some(growth) = node.trend.growth().filter(|growth| growth.bytes >= MIN_PART_GROWTH) else { return };
    let (series, last) = (stacks.series(counted), stacks.times.len() - 1);
    let duration =
        (LASTING_SHARE * (stacks.times[last] - stacks.times[growth.start])).max(stacks.test.min_span / 2.0);
    let window = stacks.window_since(counted, series.index_before(stacks.times[last] - duration));
    let was_read = stacks.history.snapshots()[window.start..].iter().all(|snapshot| snapshot.parts.is_some());
    let claimed = growth.rate * window.rise().duration();
    let others = stacks.gain(sampled, window.start) - stacks.gain(&node.curve, window.start);
    // Only blocks that are replaced get new samples, and those move a site only so far.
    let (own, variance) = (&node.curve.bytes[window.start..], node.curve.variances[last]);
    let could_drift =
        largest_fall(own.iter().copied()) > 0.0 && claimed <= stacks.test.deviations * variance.sqrt();
    if could_drift
        && was_read
        && window.rise().bytes().abs() + window.bend() < FADED * claimed
        && others > -claimed / 2.0
    {
        node.trend = Trend::LevelledOff { growth: growth.bytes, flat_for: window.duration() };
    }
}

/// A snapshot without a reading gets the one before it. `None` for dumps, which have none.
fn readings(stacks: &Stacks<'_>) -> Option<Vec<MemoryParts>> {
    let snapshots = stacks.history.snapshots();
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

/// Whether `children` grow at half the rate of the `whole`, as far as the rates are known.
fn explain(children: impl Iterator<Item = Growth>, whole: Trend) -> bool {
    let rate: f64 = children.map(|own| own.rate + own.margin).sum();
    whole.growth().is_some_and(|whole| rate > 0.0 && rate >= (whole.rate - whole.margin) / 2.0)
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
    if explain(growing.iter().filter_map(|(_, trend)| trend.growth()), whole)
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
    // RSS may only climb while the heap within it ebbs and flows.
    let is_a_tide =
        Test { headroom: stacks.headroom(), ..stacks.test }.may_be_a_tide(stacks.series(child), own);
    *trend = if whole.leak().is_some() && own.margin < own.rate && (growth.is_even || climbs) && !is_a_tide {
        Trend::Leak(own)
    } else {
        Trend::Rising(own)
    };
    true
}
