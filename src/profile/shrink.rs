//! Fits a profile to a size by merging its smallest stacks. Every total is kept.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::{Location, LocationId, Profile};

pub(crate) const REMAINDER: &str = "[smaller stacks]";
/// Holds what the stacks that left the ledger had allocated.
pub(crate) const EVICTED: &str = "[evicted stacks]";

/// The `limit` largest of `rows`, and the rest, each in no particular order.
pub(crate) fn split_largest<T, S: Ord>(rows: &mut [T], limit: usize, size: impl Fn(&T) -> S) -> (&[T], &[T]) {
    if rows.len() > limit {
        rows.select_nth_unstable_by_key(limit, |row| Reverse(size(row)));
    }
    rows.split_at(limit.min(rows.len()))
}

impl Profile {
    /// Shrinks this to `max_samples`, and then until `size` of it is at most `max_size` or one sample is left.
    /// `size` was last called on the result.
    pub(crate) fn shrunk_to_fit(
        &self,
        max_samples: usize,
        max_size: u64,
        mut size: impl FnMut(&Self) -> u64,
    ) -> Cow<'_, Self> {
        let mut limit = self.samples.len().min(max_samples);
        loop {
            let shrunk = self.shrunk_to(limit);
            let size = size(&shrunk);
            if size <= max_size || limit <= 1 {
                return shrunk;
            }
            limit = (0.9 * limit as f64 * max_size as f64 / size as f64) as usize;
        }
    }

    /// At most `limit` samples, one of which holds all that are left out. A stack is ranked by its
    /// greatest share of any metric. Locations that fall out of use stay; writers skip them.
    pub(crate) fn shrunk_to(&self, limit: usize) -> Cow<'_, Self> {
        if self.samples.len() <= limit {
            return Cow::Borrowed(self);
        }
        let totals: Vec<f64> = (0..self.metrics.len())
            .map(|metric| {
                self.samples.iter().map(|sample| (sample.values[metric] as f64).abs()).sum::<f64>().max(1.0)
            })
            .collect();
        let share = |values: &[i64]| {
            values.iter().zip(&totals).map(|(value, total)| (*value as f64).abs() / total).fold(0.0, f64::max)
        };
        // Floats that are not negative sort as their bits do.
        let mut ranks: Vec<(u64, usize)> = self
            .samples
            .iter()
            .enumerate()
            .map(|(index, sample)| (share(sample.values).to_bits(), index))
            .collect();
        let (largest, rest) =
            split_largest(&mut ranks, limit.saturating_sub(1), |&(share, index)| (share, Reverse(index)));

        let mut shrunk = Self { locations: self.locations.clone(), ..self.emptied() };
        for sample in largest.iter().map(|&(_, index)| self.samples.get(index)) {
            shrunk.samples.add(sample.stack, sample.labels, sample.values);
        }
        shrunk.add_remainder(rest.iter().map(|&(_, index)| self.samples.get(index).values));
        Cow::Owned(shrunk)
    }

    /// The name of a stack that is a single frame, as [`REMAINDER`] and [`EVICTED`] are.
    pub(crate) fn only_function(&self, stack: &[LocationId]) -> Option<&str> {
        let [only] = stack else { return None };
        let [frame] = &self.location(*only).frames[..] else { return None };
        Some(&frame.function)
    }

    /// Adds one sample with the sum of `values`, unless there are none.
    pub(crate) fn add_remainder<'a>(&mut self, values: impl Iterator<Item = &'a [i64]>) {
        let mut remainder = None;
        for values in values {
            let stack = [*remainder.get_or_insert_with(|| self.add_location(Location::named(REMAINDER)))];
            self.samples.add(&stack, &[], values);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_stacks_merge_into_one() {
        let profile = Profile::of_stacks(&[("a", 1), ("b", 40), ("c", 2), ("d", 30)]);
        let expected = [(REMAINDER.to_owned(), 3), ("b".to_owned(), 40), ("d".to_owned(), 30)];
        assert_eq!(profile.shrunk_to(3).to_stacks(0), expected);
        assert_eq!(profile.shrunk_to(4).to_stacks(0), profile.to_stacks(0));
    }
}
