//! The change of one heap over a span of time, where either end may lack stacks.

use super::rows::{Amount, Row, Rows, Values};
use super::tally::Tally;
use crate::profile::{Importer, Metric, Profile, split_largest};

/// A whole heap still lists a stack that has released everything, unless a cap takes it meanwhile.
const MAX_HOLDERS_OF_WHOLE_HEAP: usize = 256;

/// What must be kept of the first profile: 24 bytes for a stack, twice that if it holds memory, and few frames.
pub(crate) struct Baseline {
    allocated: Tally,
    live: Tally,
    /// The stacks that hold most, without values, so that a release has a name even if the second profile lacks
    /// the stack. It also keeps the time and the notes.
    holders: Profile,
    /// Each holder's key and sample.
    holder_keys: Vec<(u64, usize)>,
}

impl Baseline {
    /// `heap` needs no names.
    pub(crate) fn new(heap: &Profile) -> Self {
        let mut rows = Rows::of(heap);
        let (allocated, live) = (Tally::of_allocated(&rows), Tally::of_live(&rows));
        rows.stacks.retain(|row| row.values.live != Amount::ZERO);
        let limit = if heap.metrics == Metric::whole_heap() { MAX_HOLDERS_OF_WHOLE_HEAP } else { usize::MAX };
        let (largest, _) = split_largest(&mut rows.stacks, limit, |row| row.values.live.bytes);
        let mut holders = Profile { time: heap.time, notes: heap.notes.clone(), ..Profile::default() };
        let mut importer = Importer::new(&holders, heap);
        let hold = |row: &Row| {
            let sample = heap.samples.get(row.sample);
            (row.key, importer.add(sample.stack, sample.labels, &[], &mut holders))
        };
        let holder_keys = largest.iter().map(hold).collect();
        Self { allocated, live, holders, holder_keys }
    }

    /// About how many bytes this holds.
    pub(crate) fn size(&self) -> u64 {
        self.allocated.size()
            + self.live.size()
            + self.holders.size()
            + size_of_val(&self.holder_keys[..]) as u64
    }

    /// `after` is of the same identity, and has no names yet. Each total is exact, and no stack shows more than
    /// it did: what cannot be told apart goes to the remainder.
    pub(crate) fn change_to(self, mut after: Profile) -> Profile {
        let mut rows = Rows::of(&after);
        let (_, most_hidden) = rows.most_hidden();
        self.allocated.subtract_from(&mut rows);

        let locations = std::mem::take(&mut after.locations);
        let mut change = Profile { locations, is_change: true, ..after.emptied() };
        change.duration =
            after.time.zip(self.holders.time).and_then(|(end, start)| end.duration_since(start).ok());
        for note in self.holders.notes.iter().filter(|note| !after.notes.contains(note)) {
            change.note(note.of_earlier_profile());
        }

        let first_metric = 4_usize.saturating_sub(change.metrics.len());
        let mut rest = Values { live: rows.total.live.minus(self.live.total), ..rows.total };
        let mut live_change = self.live.changes();
        for row in &rows.stacks {
            let values = Values { live: live_change(row.key, row.values.live), ..row.values };
            if !values.is_zero() {
                let sample = after.samples.get(row.sample);
                change.samples.add(sample.stack, sample.labels, &values.to_array()[first_metric..]);
                rest = rest.minus(values);
            }
        }
        drop(after);

        let mut importer = Importer::new(&change, &self.holders);
        for &(key, sample) in &self.holder_keys {
            let released = self.live.get(key).unwrap_or_default().beyond(most_hidden);
            if released != Amount::ZERO && rows.stacks.binary_search_by_key(&key, |row| row.key).is_err() {
                let values = Values { allocated: Amount::ZERO, live: Amount::ZERO.minus(released) };
                let sample = self.holders.samples.get(sample);
                importer.add(sample.stack, sample.labels, &values.to_array()[first_metric..], &mut change);
                rest = rest.minus(values);
            }
        }

        rest.allocated = rest.allocated.at_least_zero();
        if !rest.is_zero() {
            change.add_remainder([&rest.to_array()[first_metric..]].into_iter());
        }
        change
    }
}
