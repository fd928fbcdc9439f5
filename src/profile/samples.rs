//! Sample storage: each distinct stack and label set is held once, in flat arrays.

use std::sync::OnceLock;

use hashbrown::HashMap;

use super::packed_stacks::PackedStacks;
use super::stack_table::StackTable;
use super::{Label, LocationId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Samples {
    len: usize,
    values_per_sample: usize,
    /// Filled from `packed` when it is first needed.
    stacks: OnceLock<StackTable>,
    /// `None` if it was never made, or would lack the latest samples.
    packed: Option<PackedStacks>,
    values: Vec<i64>,
    label_sets: Vec<Box<[Label]>>,
    label_set_ids: HashMap<Box<[Label]>, u32>,
    /// Neighbours often have the same labels.
    last_label_set: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample<'a> {
    /// Innermost first.
    pub(crate) stack: &'a [LocationId],
    pub(crate) labels: &'a [Label],
    /// One for each of the profile's metrics.
    pub(crate) values: &'a [i64],
}

impl Samples {
    pub(super) fn new(values_per_sample: usize) -> Self {
        Self { values_per_sample, ..Self::default() }
    }

    /// Adds `values` to the sample with this stack (innermost first) and these labels, and gives
    /// that sample's index.
    pub(crate) fn add(&mut self, stack: &[LocationId], labels: &[Label], values: &[i64]) -> usize {
        let label_set = self.label_set_id(labels);
        let index = self.stacks_mut().find_or_add(stack, label_set);
        if index == self.len {
            (self.len, self.packed) = (index + 1, None);
            self.values.resize(self.len * self.values_per_sample, 0);
        }
        let sums = &mut self.values[index * self.values_per_sample..][..self.values_per_sample];
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
        index
    }

    /// Reserves space for `count` more samples. Growing by doubling could take twice that.
    pub(crate) fn reserve(&mut self, count: usize) {
        self.stacks_mut().reserve(count);
        self.values.reserve_exact(count * self.values_per_sample);
    }

    /// For samples that are kept long and used seldom. The stacks take a small part of their memory, until one
    /// is next read or added. Says if that freed anything.
    pub(crate) fn pack(&mut self) -> bool {
        let Some(stacks) = self.stacks.take() else { return false };
        self.packed.get_or_insert_with(|| PackedStacks::new(&stacks));
        true
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Sample<'_> {
        let (stack, label_set) = self.stacks().get(index);
        self.sample(index, stack, label_set)
    }

    fn sample<'a>(&'a self, index: usize, stack: &'a [LocationId], label_set: u32) -> Sample<'a> {
        Sample {
            stack,
            labels: &self.label_sets[label_set as usize],
            values: &self.values[index * self.values_per_sample..][..self.values_per_sample],
        }
    }

    pub(crate) fn values_mut(&mut self, index: usize) -> &mut [i64] {
        &mut self.values[index * self.values_per_sample..][..self.values_per_sample]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Sample<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Visits each sample in order, and frees the stacks on the way.
    pub(super) fn consume(mut self, mut visit: impl FnMut(Sample<'_>)) {
        let stacks = std::mem::take(self.stacks_mut());
        stacks.consume(|index, stack, label_set| visit(self.sample(index, stack, label_set)));
    }

    fn stacks(&self) -> &StackTable {
        self.stacks.get_or_init(|| self.packed.as_ref().map(PackedStacks::unpack).unwrap_or_default())
    }

    fn stacks_mut(&mut self) -> &mut StackTable {
        self.stacks();
        self.stacks.get_mut().expect("it has just been filled")
    }

    fn label_set_id(&mut self, labels: &[Label]) -> u32 {
        if self.label_sets.get(self.last_label_set as usize).is_none_or(|last| **last != *labels) {
            let known = self.label_set_ids.get(labels).copied();
            self.last_label_set = known.unwrap_or_else(|| self.add_label_set(labels));
        }
        self.last_label_set
    }

    fn add_label_set(&mut self, labels: &[Label]) -> u32 {
        let id = self.label_sets.len() as u32;
        self.label_sets.push(labels.into());
        self.label_set_ids.insert(labels.into(), id);
        id
    }
}

impl<'a> Sample<'a> {
    pub(crate) fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.iter().find(|label| &*label.key == key).map(|label| &*label.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_merge_unless_their_labels_differ() {
        let mut samples = Samples::new(2);
        let stack = [LocationId(0), LocationId(1)];
        samples.add(&stack, &[], &[1, 10]);
        samples.add(&stack, &[Label::new("span", "login")], &[2, 20]);
        samples.add(&stack[..1], &[], &[4, 40]);
        samples.add(&stack, &[], &[8, 80]);
        let values: Vec<&[i64]> = samples.iter().map(|sample| sample.values).collect();
        assert_eq!(values, [[9, 90], [2, 20], [4, 40]]);
        assert_eq!(samples.get(1).label("span"), Some("login"));
    }

    #[test]
    fn samples_stay_the_same_however_often_they_are_packed() {
        let (mut random, mut samples) = (fastrand::Rng::with_seed(1), Samples::new(1));
        let copy = |sample: Sample<'_>| (sample.stack.to_vec(), sample.labels.to_vec(), sample.values[0]);
        let mut expected: Vec<(Vec<LocationId>, Vec<Label>, i64)> = Vec::new();
        // The deepest are longer than a chunk.
        for (depth, count) in [(0, 9), (2, 60), (20_000, 3), (0, 9), (700, 60), (2, 60)] {
            for greatest_id in [0, 3, u32::MAX].into_iter().cycle().take(count) {
                let stack: Vec<_> = (0..depth).map(|_| LocationId(random.u32(..=greatest_id))).collect();
                let labels = vec![Label::new("span", "login"); random.usize(..3)];
                let known = expected.iter().position(|(a, b, _)| (a, b) == (&stack, &labels));
                assert_eq!(samples.add(&stack, &labels, &[1]), known.unwrap_or(expected.len()));
                match known {
                    Some(index) => expected[index].2 += 1,
                    None => expected.push((stack, labels, 1)),
                }
            }
            assert!(samples.pack() && !samples.pack());
            assert!(samples.clone().iter().map(copy).eq(expected.clone()));
        }
        let mut consumed = Vec::new();
        samples.consume(|sample| consumed.push(copy(sample)));
        assert!(consumed == expected);
    }
}
