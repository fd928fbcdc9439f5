//! Sample storage: each distinct stack and label set is held once, in flat arrays.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::{Label, LocationId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Samples {
    values_per_sample: usize,
    rows: Vec<SampleRow>,
    frames: Vec<LocationId>,
    values: Vec<i64>,
    label_sets: Vec<Box<[Label]>>,
    label_set_ids: HashMap<Box<[Label]>, u32>,
    row_ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

#[derive(Clone, Copy, Debug)]
struct SampleRow {
    hash: u64,
    first_frame: usize,
    depth: u32,
    label_set: u32,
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
        let hash = self.hasher.hash_one((stack, label_set));
        let found = self.row_ids.find(hash, |&id| {
            let row = self.rows[id as usize];
            row.label_set == label_set && self.stack(row) == stack
        });
        let index = match found {
            Some(&id) => id as usize,
            None => self.push(hash, stack, label_set),
        };
        let sums = &mut self.values[index * self.values_per_sample..][..self.values_per_sample];
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
        index
    }

    /// Reserves space for as many samples as `other` has. Growing by doubling could take twice that.
    pub(super) fn reserve_like(&mut self, other: &Self) {
        self.rows.reserve_exact(other.rows.len());
        self.values.reserve_exact(other.rows.len() * self.values_per_sample);
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, index: usize) -> Sample<'_> {
        let row = self.rows[index];
        Sample {
            stack: self.stack(row),
            labels: &self.label_sets[row.label_set as usize],
            values: &self.values[index * self.values_per_sample..][..self.values_per_sample],
        }
    }

    pub(crate) fn values_mut(&mut self, index: usize) -> &mut [i64] {
        &mut self.values[index * self.values_per_sample..][..self.values_per_sample]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Sample<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    fn stack(&self, row: SampleRow) -> &[LocationId] {
        &self.frames[row.first_frame..][..row.depth as usize]
    }

    fn push(&mut self, hash: u64, stack: &[LocationId], label_set: u32) -> usize {
        let index = self.rows.len();
        self.rows.push(SampleRow {
            hash,
            first_frame: self.frames.len(),
            depth: stack.len() as u32,
            label_set,
        });
        self.frames.extend_from_slice(stack);
        self.values.resize(self.values.len() + self.values_per_sample, 0);
        self.row_ids.insert_unique(hash, index as u32, |&id| self.rows[id as usize].hash);
        index
    }

    fn label_set_id(&mut self, labels: &[Label]) -> u32 {
        if let Some(&id) = self.label_set_ids.get(labels) {
            return id;
        }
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
}
