//! What grew in a process's last climb to its limit.
//!
//! A few moments are too few for a test of trend. But here it is known that memory rose, so the question is only
//! whose the rise is.

use super::moment::Moment;
use crate::analysis::last_record::UsedParts;
use crate::analysis::leaks::{GrowingSite, Part, Suspect};
use crate::profile::sampling::margin;
use crate::units::MIB;

/// A suspect has at least this share of the rise...
const MIN_SHARE: f64 = 0.1;
/// ...and at least this many sampling intervals.
const MIN_INTERVALS: f64 = 4.0;
/// A rise of less than this share of all that is used is too small to show the rate.
const MIN_RISE: f64 = 0.04;
/// About the most that heaplens takes to look up names, which it may be doing as a mark is crossed.
const OWN_WORK: u64 = 16 * MIB;

/// From the parts of `used` and the live heap.
type Bytes = fn(UsedParts, u64) -> u64;

const PARTS: [(Part, Bytes); 4] = [
    (Part::KERNEL, |parts, _| parts.kernel),
    (Part::OTHER_PROCESSES, |parts, _| parts.other_processes),
    (Part::SHARED, |parts, _| parts.files),
    (Part::BEYOND_LIVE_HEAP, beyond_live_heap),
];

fn beyond_live_heap(parts: UsedParts, heap: u64) -> u64 {
    parts.this_process.saturating_sub(heap)
}

/// The likeliest first.
pub(super) fn suspects(moments: &[Moment]) -> Vec<Suspect> {
    let since = |first: Option<&Moment>| Some(suspects_between(first?, moments.last()?, moments));
    // In the last climb, a block that was allocated before it may only have been filled.
    let in_the_climb = since(start_of_climb(moments)).filter(|suspects| !suspects.is_empty());
    let is_a_start = |first: &&Moment| {
        moments.last().is_some_and(|last| first.time < last.time && rise(first, last) > 0.0)
    };
    in_the_climb
        .or_else(|| since(start_of_climb(moments).and(moments.first().filter(is_a_start))))
        .unwrap_or_default()
}

fn suspects_between(first: &Moment, last: &Moment, moments: &[Moment]) -> Vec<Suspect> {
    let (rise, seconds, interval) = (rise(first, last), last.time - first.time, last.interval as f64);
    let measured_rise = rise - own_work_between(first, last).min(rise / 2.0);
    // `sampled` is the heap that the two figures rest on, if they are estimates.
    let suspect = |function: &str, bytes_at: &dyn Fn(&Moment) -> u64, sampled: u64| {
        let growth = bytes_at(last).saturating_sub(bytes_at(first)) as f64;
        // Half of a rise that was measured is no accident of sampling.
        let noise = (margin(sampled as f64 * interval) as f64).min(measured_rise / 2.0);
        let is_clear = growth >= noise.max(MIN_SHARE * rise).max(MIN_INTERVALS * interval);
        is_clear.then(|| Suspect {
            site: GrowingSite {
                function: function.to_owned(),
                bytes: bytes_at(last),
                growth: growth as u64,
                series: moments.iter().map(bytes_at).collect(),
                ..GrowingSite::default()
            },
            bytes_per_second: Some((growth / seconds).round()),
            bytes_per_dump: None,
            margin: if sampled > 0 { (margin(growth * interval) as f64 / seconds).round() } else { 0.0 },
            growing_for: seconds,
            holders: None,
            undecided: None,
        })
    };

    let large_sites = last.sites.iter().take_while(|site| site.bytes as f64 >= MIN_SHARE * rise).take(1_000);
    let sites = large_sites.filter(|_| !first.lacks_names && !last.lacks_names).filter_map(|site| {
        let sampled = site.bytes.saturating_add(first.bytes_of(&site.function));
        let mut found = suspect(&site.function, &|moment| moment.bytes_of(&site.function), sampled)?;
        found.site.stack = site.frames.iter().map(|frame| frame.function.clone()).collect();
        (found.site.location, found.site.frames) = (site.location.clone(), site.frames.clone());
        Some(found)
    });
    let mut suspects: Vec<Suspect> = sites.collect();
    let heaps = first.heap.saturating_add(last.heap);
    let named = |part: Part, found: Suspect| Suspect { site: part.name_site(found.site), ..found };
    if suspects.is_empty() {
        suspects.extend(suspect("", &|moment| moment.heap, heaps).map(|found| named(Part::HEAP, found)));
    }
    for (part, bytes) in PARTS.into_iter().filter(|_| first.parts.is_some() && last.parts.is_some()) {
        let bytes_at = |moment: &Moment| moment.parts.map_or(0, |parts| bytes(parts, moment.heap));
        let is_estimate = part == Part::BEYOND_LIVE_HEAP;
        let found = suspect("", &bytes_at, if is_estimate { heaps } else { 0 });
        // A growing heap drags fragmentation and bookkeeping along, and heaplens' own work is in there too.
        let found = found.filter(|it| !is_estimate || it.site.growth as f64 >= rise / 3.0);
        suspects.extend(found.map(|found| named(part, found)));
    }
    suspects.sort_by_key(|suspect| std::cmp::Reverse(weight(&suspect.site)));
    suspects
}

/// The most of the rise that can be heaplens' own.
fn own_work_between(first: &Moment, last: &Moment) -> f64 {
    let beyond = |moment: &Moment| Some(beyond_live_heap(moment.parts?, moment.heap));
    beyond(first).zip(beyond(last)).map_or(0, |(before, after)| after.saturating_sub(before).min(OWN_WORK))
        as f64
}

/// The growth, less what may have been heaplens' own. Under a small limit, that can be half of a climb.
fn weight(site: &GrowingSite) -> u64 {
    let has_own_work = site.function == Part::BEYOND_LIVE_HEAP.name;
    site.growth - if has_own_work { OWN_WORK.min(site.growth / 2) } else { 0 }
}

/// The earliest moment since which memory rose at least half as fast as it did at its fastest. So a quiet week
/// before a surge does not count towards its rate.
fn start_of_climb(moments: &[Moment]) -> Option<&Moment> {
    let (last, earlier) = moments.split_last()?;
    let min_rise = MIN_RISE * last.used.unwrap_or(last.heap) as f64;
    let mut starts = earlier.iter().filter(|start| start.time < last.time && rise(start, last) >= min_rise);
    let rate = |start: &Moment| rise(start, last) / (last.time - start.time);
    let fastest = starts.clone().map(rate).reduce(f64::max)?;
    starts.find(|start| rate(start) >= fastest / 2.0)
}

fn rise(from: &Moment, to: &Moment) -> f64 {
    let (before, after) = from.used.zip(to.used).unwrap_or((from.heap, to.heap));
    after.saturating_sub(before) as f64
}
