//! The change from one of the history's snapshots to the heap as it is now.

use super::{History, KEPT_LABELS, StackTotal, is_remainder};
use crate::profile::{Importer, Metric, Profile};

const UNKNOWN_STACKS: &str = "Memory was short, so the smallest stacks are not known apart at both times. \
    Their change is in [smaller stacks].";
/// A stack that one side has merged into its remainder is shown only if it is this many times larger, on the
/// other side, than the smallest that was kept apart.
const SURELY_CHANGED: i64 = 8;

impl History {
    /// What `now` holds beyond the snapshot nearest to `time`, and that snapshot's time.
    pub(crate) fn growth_since(&self, time: f64, now: &Profile) -> Option<(Profile, f64)> {
        let before = self.nearest(time)?;
        let mut growth = Profile { is_change: true, ..Profile::new(Metric::live_heap()) };
        (growth.period, growth.time, growth.identity) = (now.period.clone(), now.time, now.identity);
        growth.merge(now, &Metric::live_heap(), &KEPT_LABELS);
        // Each sample's bytes then and now.
        let mut sides: Vec<[i64; 2]> = growth.samples.iter().map(|sample| [0, sample.values[1]]).collect();
        let mut importer = Importer::new(&growth, &self.stacks);
        for StackTotal { stack, objects, bytes } in before.entries() {
            let (sample, values) = (self.stacks.samples.get(stack), [-(objects as i64), -(bytes as i64)]);
            let index = importer.add(sample.stack, sample.labels, &values, &mut growth);
            sides.resize(sides.len().max(index + 1), [0, 0]);
            sides[index][0] += bytes as i64;
        }
        Some((without_false_changes(growth, &sides), before.time))
    }
}

/// A stack that has only moved into or out of the remainder would seem to have been released, or to have grown.
fn without_false_changes(growth: Profile, sides: &[[i64; 2]]) -> Profile {
    let unknown_below = [0, 1].map(|side| {
        let held = growth.samples.iter().zip(sides).filter(|(_, bytes)| bytes[side] > 0);
        let is_merged = held.clone().any(|(sample, _)| is_remainder(&growth, sample));
        let apart = held.filter(|(sample, _)| !is_remainder(&growth, *sample)).map(|(_, bytes)| bytes[side]);
        if is_merged { apart.min().unwrap_or(i64::MAX).saturating_mul(SURELY_CHANGED) } else { 0 }
    });
    if unknown_below == [0, 0] {
        return growth;
    }
    let is_unknown = |index: usize| {
        let [then, now] = sides[index];
        is_remainder(&growth, growth.samples.get(index))
            || (then == 0 && now < unknown_below[0])
            || (now == 0 && then < unknown_below[1])
    };
    let mut known = Profile { locations: growth.locations.clone(), ..growth.emptied() };
    for sample in (0..sides.len()).filter(|&index| !is_unknown(index)).map(|index| growth.samples.get(index))
    {
        known.samples.add(sample.stack, sample.labels, sample.values);
    }
    let unknown = (0..sides.len()).filter(|&index| is_unknown(index));
    known.add_remainder(unknown.map(|index| growth.samples.get(index).values));
    known.note(UNKNOWN_STACKS);
    known
}
