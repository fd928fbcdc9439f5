//! Copies stacks from one profile of a process to another, so that equal stacks become one.

use hashbrown::HashMap;

use crate::profile::{Location, LocationId, Mapping, Profile, SPAN_LABEL, Sample};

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
                let known = into.mappings.iter().position(|known| is_same(known, mapping));
                let index = known.unwrap_or(into.mappings.len());
                into.mappings.resize(into.mappings.len().max(index + 1), Mapping::default());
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
    match location.mapping.is_some() && location.address != 0 {
        true => Location { address: location.address, mapping: location.mapping, ..Location::default() },
        false => location.clone(),
    }
}

/// A file that is renamed or deleted while it is loaded, as in an upgrade, is still the same code.
fn is_same(a: &Mapping, b: &Mapping) -> bool {
    (a.start, a.offset) == (b.start, b.offset) && (a.path == b.path || a.inode != 0 && a.inode == b.inode)
}
