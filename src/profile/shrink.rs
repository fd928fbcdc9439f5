//! Fits a profile to a size by merging its smallest stacks. Every total is kept.

use super::{Location, Profile};

pub(crate) const REMAINDER: &str = "[smaller stacks]";

impl Profile {
    /// At most `limit` samples, one of which holds all that are left out. A stack is ranked by its
    /// greatest share of any metric. Locations that fall out of use stay; writers skip them.
    pub(crate) fn largest(&self, limit: usize) -> Self {
        let totals: Vec<f64> = (0..self.metrics.len())
            .map(|metric| {
                self.samples.iter().map(|sample| (sample.values[metric] as f64).abs()).sum::<f64>().max(1.0)
            })
            .collect();
        let share = |values: &[i64]| {
            values.iter().zip(&totals).map(|(value, total)| (*value as f64).abs() / total).fold(0.0, f64::max)
        };
        let mut ranked: Vec<(f64, usize)> =
            self.samples.iter().enumerate().map(|(index, sample)| (share(sample.values), index)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut shrunk = Self { locations: self.locations.clone(), ..self.emptied() };
        let remainder = [shrunk.add_location(Location::named(REMAINDER))];
        let kept = if ranked.len() <= limit { limit } else { limit.saturating_sub(1) };
        for (rank, (_, index)) in ranked.into_iter().enumerate() {
            let sample = self.samples.get(index);
            let (stack, labels) =
                if rank < kept { (sample.stack, sample.labels) } else { (&remainder[..], &[][..]) };
            shrunk.samples.add(stack, labels, sample.values);
        }
        shrunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_stacks_merge_into_one() {
        let profile = Profile::of_stacks(&[("a", 1), ("b", 40), ("c", 2), ("d", 30)]);
        let expected = [(REMAINDER.to_owned(), 3), ("b".to_owned(), 40), ("d".to_owned(), 30)];
        assert_eq!(profile.largest(3).to_stacks(0), expected);
        assert_eq!(profile.largest(4).to_stacks(0), profile.to_stacks(0));
    }
}
