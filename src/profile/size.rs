//! The memory that a profile takes, and a smaller profile for when that is too much.

use super::{Importer, Profile};

pub(crate) const SHORT_OF_MEMORY: &str =
    "Memory is short, so only the largest stacks are shown apart. The total is whole.";
/// Beside its frames: its row, its values and its place in the index.
const BYTES_PER_SAMPLE: usize = 72;
const BYTES_PER_LOCATION: usize = 80;

impl Profile {
    /// About how many bytes the samples take, with the locations that they use.
    pub(crate) fn size(&self) -> u64 {
        let (mut is_used, mut bytes) = (vec![false; self.locations.len()], 0);
        for sample in self.samples.iter() {
            bytes += BYTES_PER_SAMPLE + size_of_val(sample.stack);
            sample.stack.iter().for_each(|id| is_used[id.index()] = true);
        }
        (bytes + BYTES_PER_LOCATION * is_used.into_iter().filter(|is_used| *is_used).count()) as u64
    }

    /// A copy of at most `max_size`, in which the smallest stacks have merged. `None` if this one fits.
    pub(crate) fn cut_to_size(&self, max_size: u64) -> Option<Self> {
        let size = self.size();
        if size <= max_size || self.samples.len() <= 1 {
            return None;
        }
        let first_guess = (self.samples.len() as f64 * max_size as f64 / size as f64) as usize;
        let (shrunk, mut cut) = (self.shrunk_to_fit(first_guess, max_size, Self::size), self.emptied());
        let mut importer = Importer::new(&cut, &shrunk);
        for sample in shrunk.samples.iter() {
            importer.add(sample.stack, sample.labels, sample.values, &mut cut);
        }
        cut.note(SHORT_OF_MEMORY);
        Some(cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_profile_keeps_its_total_and_its_largest_stack_and_drops_unused_locations() {
        let names: Vec<String> = (0..1_000).map(|index| format!("main;f{index}")).collect();
        let profile = Profile::of_stacks(&names.iter().map(String::as_str).zip(1..).collect::<Vec<_>>());
        assert!(profile.cut_to_size(profile.size()).is_none());
        let cut = profile.cut_to_size(16_000).unwrap();
        assert!((8_000..=16_000).contains(&cut.size()) && cut.locations.len() <= 101);
        assert!(cut.total(0) == profile.total(0) && cut.to_stacks(0).contains(&("main;f999".into(), 1_000)));
    }
}
