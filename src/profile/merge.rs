//! Copies samples from one profile into another, so that equal mappings, locations and stacks become one.
//! Merging, the history and diffs are all built on this.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::{Frame, Label, Location, LocationId, Mapping, Metric, ProcessAddress, Profile};

/// Copies from one profile into one other. Nothing else may add locations or mappings to that one meanwhile.
pub(crate) struct Importer<'a> {
    from_locations: &'a [Location],
    from_mappings: &'a [Mapping],
    /// Locations at the same address are merged, whatever their frames.
    matches_by_address: bool,
    /// For each location and each mapping that is copied from: its copy, once made.
    location_copies: Vec<Option<LocationId>>,
    mapping_copies: Vec<Option<usize>>,
    /// The locations of the profile that is copied into, and its mappings by their start.
    locations: HashTable<LocationId>,
    mappings: HashMap<ProcessAddress, Vec<usize>>,
    hasher: DefaultHashBuilder,
    stack: Vec<LocationId>,
}

impl Profile {
    /// Adds `other`'s notes, and its samples with only these `metrics` and these keys of labels.
    pub(crate) fn merge(&mut self, other: &Self, metrics: &[Metric], label_keys: &[&str]) {
        let source =
            |metric| other.metrics.iter().position(|theirs| theirs == metric && metrics.contains(metric));
        let sources: Vec<Option<usize>> = self.metrics.iter().map(source).collect();
        let (mut importer, mut labels, mut values) = (Importer::new(self, other), Vec::new(), Vec::new());
        for sample in other.samples.iter() {
            labels.clear();
            labels.extend(sample.labels.iter().filter(|label| label_keys.contains(&&*label.key)).cloned());
            values.clear();
            values.extend(sources.iter().map(|source| source.map_or(0, |index| sample.values[index])));
            importer.add(sample.stack, &labels, &values, self);
        }
        other.notes.iter().for_each(|note| self.note(note.clone()));
    }
}

impl<'a> Importer<'a> {
    /// Matches locations by address, whether they were symbolized with lines, without them, or not at all.
    /// The copy keeps the most detailed frames.
    pub(crate) fn new(into: &Profile, from: &'a Profile) -> Self {
        Self::with_key(into, &from.locations, &from.mappings, true)
    }

    /// Locations whose frames have been cut or rewritten must be kept as they are, and not matched by address.
    pub(crate) fn with_key(
        into: &Profile,
        locations: &'a [Location],
        mappings: &'a [Mapping],
        matches_by_address: bool,
    ) -> Self {
        let mut importer = Self {
            from_locations: locations,
            from_mappings: mappings,
            matches_by_address,
            location_copies: vec![None; locations.len()],
            mapping_copies: vec![None; mappings.len()],
            locations: HashTable::with_capacity(into.locations.len()),
            mappings: HashMap::new(),
            hasher: DefaultHashBuilder::default(),
            stack: Vec::new(),
        };
        (0..into.locations.len() as u32).for_each(|id| importer.remember(LocationId(id), into));
        for (index, mapping) in into.mappings.iter().enumerate() {
            importer.mappings.entry(mapping.start).or_default().push(index);
        }
        importer
    }

    /// Adds `values` to the sample of `into` that has a copy of `stack` and these `labels`. Gives its index.
    pub(crate) fn add(
        &mut self,
        stack: &[LocationId],
        labels: &[Label],
        values: &[i64],
        into: &mut Profile,
    ) -> usize {
        self.stack.clear();
        for &id in stack {
            let copy = self.location_copies[id.index()].unwrap_or_else(|| self.copy_location(id, into));
            self.stack.push(copy);
        }
        into.samples.add(&self.stack, labels, values)
    }

    fn copy_location(&mut self, id: LocationId, into: &mut Profile) -> LocationId {
        let original = &self.from_locations[id.index()];
        let mapping = original.mapping.and_then(|index| self.copy_mapping(index, into));
        let location = Location { mapping, ..original.clone() };
        let wanted = key(&location, self.matches_by_address);
        let is_same = |known: &LocationId| key(into.location(*known), self.matches_by_address) == wanted;
        let copy = match self.locations.find(self.hasher.hash_one(wanted), is_same).copied() {
            Some(known) => {
                let detail = |at: &Location| at.frames.first().map(|frame| !frame.file.is_empty());
                if detail(&location) > detail(into.location(known)) {
                    into.locations[known.index()] = location;
                }
                known
            }
            None => {
                let added = into.add_location(location);
                self.remember(added, into);
                added
            }
        };
        *self.location_copies[id.index()].insert(copy)
    }

    fn copy_mapping(&mut self, index: usize, into: &mut Profile) -> Option<usize> {
        let mapping = self.from_mappings.get(index)?;
        if self.mapping_copies[index].is_none() {
            let peers = self.mappings.entry(mapping.start).or_default();
            let is_same = |known: &Mapping| known == mapping || known.is_same_code(mapping);
            let copy =
                peers.iter().copied().find(|&known| is_same(&into.mappings[known])).unwrap_or_else(|| {
                    peers.push(into.mappings.len());
                    into.mappings.push(Mapping::default());
                    into.mappings.len() - 1
                });
            // The file may have been renamed or deleted since.
            into.mappings[copy].clone_from(mapping);
            self.mapping_copies[index] = Some(copy);
        }
        self.mapping_copies[index]
    }

    fn remember(&mut self, id: LocationId, into: &Profile) {
        let hash = |id: &LocationId| self.hasher.hash_one(key(into.location(*id), self.matches_by_address));
        self.locations.insert_unique(hash(&id), id, hash);
    }
}

fn key(location: &Location, matches_by_address: bool) -> (ProcessAddress, Option<usize>, &[Frame]) {
    let is_placed =
        matches_by_address && location.mapping.is_some() && location.address != ProcessAddress::ZERO;
    (location.address, location.mapping, if is_placed { &[] } else { &location.frames })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_adds_the_chosen_metrics_of_equal_stacks() {
        let mut other = Profile::of_stacks(&[("main;load", 5), ("main;parse", 1)]);
        let stack = other.samples.get(0).stack.to_vec();
        other.samples.add(&stack, &[Label::new("thread", "a")], &[2]);
        other.note("It is late.");
        let mut sum = Profile::new(Metric::live_heap());
        sum.merge(&other, &Metric::live_heap(), &[]);
        sum.merge(&Profile::of_stacks(&[("main;load", 10)]), &Metric::live_heap(), &[]);
        sum.merge(&other, &[], &[]);
        assert_eq!(sum.to_stacks(1), [("main;load".to_owned(), 17), ("main;parse".to_owned(), 1)]);
        assert_eq!((sum.total(0), sum.notes), (0, other.notes));
    }

    #[test]
    fn a_library_in_the_place_of_another_shares_no_location_with_it() {
        let old = Mapping {
            start: ProcessAddress(0x1000),
            end: ProcessAddress(0x2000),
            path: "/a.so".into(),
            inode: 7,
            ..Mapping::default()
        };
        let with_id = |id: &str| Mapping { build_id: Some(id.into()), ..old.clone() };
        let with_digest = |digest| Mapping { digest, ..old.clone() };
        for pair in [
            [with_id("aa"), with_id("bb")],
            [with_digest(1), with_digest(3)],
            [old.clone(), Mapping { inode: 8, ..old.clone() }],
        ] {
            let mut into = Profile::new(vec![Metric::inuse_space()]);
            for (mapping, name) in pair.into_iter().zip(["import", "export"]) {
                let mut from = Profile::of_stacks(&[(name, 1)]);
                from.locations[0].address = ProcessAddress(0x1010);
                from.set_mappings(vec![mapping]);
                into.merge(&from, &from.metrics, &[]);
            }
            assert_eq!(into.to_stacks(0), [("export".to_owned(), 1), ("import".to_owned(), 1)]);
        }
    }
}
