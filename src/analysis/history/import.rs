//! Copies stacks from one profile of a process to another, so that equal stacks become one.

use hashbrown::HashMap;

use crate::profile::{Location, LocationId, Mapping, Profile, SPAN_LABEL, Sample};

pub(super) struct Importer<'a> {
    from: &'a Profile,
    known: HashMap<Location, LocationId>,
    /// For each location and each mapping of `from`: its copy, once made.
    locations: Vec<Option<LocationId>>,
    mappings: Vec<Option<usize>>,
    /// The mappings of the profile that is copied to, by their start.
    starts: HashMap<u64, Vec<usize>>,
    stack: Vec<LocationId>,
}

impl<'a> Importer<'a> {
    pub(super) fn new(into: &Profile, from: &'a Profile) -> Self {
        let mut starts: HashMap<u64, Vec<usize>> = HashMap::new();
        into.mappings
            .iter()
            .zip(0..)
            .for_each(|(mapping, index)| starts.entry(mapping.start).or_default().push(index));
        Self {
            from,
            starts,
            known: into.locations.iter().map(identity).zip((0..).map(LocationId)).collect(),
            locations: vec![None; from.locations.len()],
            mappings: vec![None; from.mappings.len()],
            stack: Vec::new(),
        }
    }

    /// Adds `values` to the copy of `sample`, and gives its index. Of the labels only the span is kept:
    /// a pool's threads would multiply every stack.
    pub(super) fn add(&mut self, sample: Sample<'_>, values: &[i64], into: &mut Profile) -> usize {
        self.stack.clear();
        for &id in sample.stack {
            let copy = self.locations[id.index()].unwrap_or_else(|| self.copy_location(id, into));
            self.stack.push(copy);
        }
        let span = sample.labels.iter().find(|label| &*label.key == SPAN_LABEL);
        into.samples.add(&self.stack, span.map_or(&[], std::slice::from_ref), values)
    }

    fn copy_location(&mut self, id: LocationId, into: &mut Profile) -> LocationId {
        let location = self.from.location(id);
        let mapping = location.mapping.and_then(|index| {
            let mapping = self.from.mappings.get(index)?;
            Some(*self.mappings[index].get_or_insert_with(|| {
                let peers = self.starts.entry(mapping.start).or_default();
                let is_same = |known: &Mapping| known == mapping || known.is_same_code(mapping);
                let index =
                    peers.iter().copied().find(|&index| is_same(&into.mappings[index])).unwrap_or_else(
                        || {
                            peers.push(into.mappings.len());
                            into.mappings.push(Mapping::default());
                            into.mappings.len() - 1
                        },
                    );
                into.mappings[index].clone_from(mapping);
                index
            }))
        });
        let location = Location { mapping, ..location.clone() };
        let copy =
            *self.known.entry(identity(&location)).or_insert_with(|| into.add_location(location.clone()));
        let detail = |at: &Location| at.frames.first().map(|frame| !frame.file.is_empty());
        if detail(&location) > detail(into.location(copy)) {
            into.locations[copy.index()] = location;
        }
        self.locations[id.index()] = Some(copy);
        copy
    }
}

/// An address is the same place whether it was named with lines, without them, or not at all.
fn identity(location: &Location) -> Location {
    if location.mapping.is_some() && location.address != 0 {
        Location { address: location.address, mapping: location.mapping, ..Location::default() }
    } else {
        location.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Metric;

    #[test]
    fn a_library_in_the_place_of_another_shares_no_location_with_it() {
        let old =
            Mapping { start: 0x1000, end: 0x2000, path: "/a.so".into(), inode: 7, ..Mapping::default() };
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
                from.locations[0].address = 0x1010;
                from.set_mappings(vec![mapping]);
                Importer::new(&into, &from).add(from.samples.get(0), &[1], &mut into);
            }
            assert_eq!(into.to_stacks(0), [("export".to_owned(), 1), ("import".to_owned(), 1)]);
        }
    }
}
