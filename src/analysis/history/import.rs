//! Copies stacks from one profile of a process to another, so that equal stacks become one.

use hashbrown::HashMap;

use crate::profile::{Location, LocationId, Profile, SPAN_LABEL, Sample};

pub(super) struct Importer<'a> {
    from: &'a Profile,
    known: HashMap<Location, LocationId>,
    /// For each location and each mapping of `from`: its copy, once made.
    locations: Vec<Option<LocationId>>,
    mappings: Vec<Option<usize>>,
    stack: Vec<LocationId>,
}

impl<'a> Importer<'a> {
    pub(super) fn new(into: &Profile, from: &'a Profile) -> Self {
        Self {
            from,
            known: into.locations.iter().cloned().zip((0..).map(LocationId)).collect(),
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
                into.mappings.iter().position(|known| known == mapping).unwrap_or_else(|| {
                    into.mappings.push(mapping.clone());
                    into.mappings.len() - 1
                })
            }))
        });
        let entry = self.known.entry(Location { mapping, ..location.clone() });
        let copy = *entry.or_insert_with_key(|location| into.add_location(location.clone()));
        self.locations[id.index()] = Some(copy);
        copy
    }
}
