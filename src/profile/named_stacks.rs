//! A view reduced to function names, for the outputs that show neither addresses nor lines.

use std::cmp::Ordering;
use std::sync::Arc;

use super::origin::Origins;
use super::{LocationId, Origin, Profile, View};

/// Distinct stacks of names, sorted by name so that those with a common root are neighbours.
pub(crate) struct NamedStacks<'a> {
    /// Sorted; a stack holds indexes into this.
    pub(crate) names: Vec<(Arc<str>, Origin)>,
    /// Each stack, with a value other than zero.
    pub(crate) rows: Vec<Row<'a>>,
    /// In the order that stacks are read. Spelled out, stacks would be several times the profile's size.
    location_names: Vec<u32>,
    /// Where each location's names start, and where the last one's end.
    starts: Vec<u32>,
    reverse: bool,
}

#[derive(Clone)]
pub(crate) struct Row<'a> {
    locations: &'a [LocationId],
    pub(crate) value: i64,
}

impl<'a> NamedStacks<'a> {
    /// Stacks start at the root, or at the leaf if `reverse`.
    pub(crate) fn new(view: &'a View, reverse: bool) -> Self {
        Self::of_metric(&view.profile, view.metric, reverse)
    }

    pub(crate) fn of_metric(profile: &'a Profile, metric: usize, reverse: bool) -> Self {
        let origins = Origins::new(profile);
        // Each frame with its place in `location_names`, sorted to number the names without a table of them.
        let (mut frames, mut starts) = (Vec::with_capacity(profile.locations.len()), vec![0]);
        for (index, location) in profile.locations.iter().enumerate() {
            let own = profile.frames(location);
            for depth in 0..own.len() {
                let at = if reverse { depth } else { own.len() - 1 - depth };
                frames.push((own[at].function.clone(), frames.len() as u32, (index as u32, at as u32)));
            }
            starts.push(frames.len() as u32);
        }
        frames.sort_unstable();
        let (mut names, mut location_names) = (Vec::<(Arc<str>, Origin)>::new(), vec![0; frames.len()]);
        for (name, place, (location, at)) in frames {
            if names.last().is_none_or(|(last, _)| *last != name) {
                let location = &profile.locations[location as usize];
                names.push((name, origins.of(&profile.frames(location)[at as usize], location.mapping)));
            }
            location_names[place as usize] = names.len() as u32 - 1;
        }

        let mut stacks = Self { names, rows: Vec::new(), location_names, starts, reverse };
        let rows = profile
            .samples
            .iter()
            .map(|sample| Row { locations: sample.stack, value: sample.values[metric] });
        let mut rows: Vec<Row<'_>> = rows.filter(|row| row.value != 0).collect();
        rows.sort_unstable_by(|a, b| stacks.compare(a, b));
        rows.dedup_by(|next, kept| {
            let same = stacks.compare(next, kept).is_eq();
            if same {
                kept.value = kept.value.saturating_add(next.value);
            }
            same
        });
        rows.retain(|row| row.value != 0);
        stacks.rows = rows;
        stacks
    }

    pub(crate) fn stack(&self, row: &Row<'a>) -> impl Iterator<Item = u32> {
        self.names_from(row, 0)
    }

    fn location(&self, row: &Row<'_>, depth: usize) -> LocationId {
        row.locations[if self.reverse { depth } else { row.locations.len() - 1 - depth }]
    }

    fn names_from(&self, row: &Row<'a>, first_location: usize) -> impl Iterator<Item = u32> {
        let depths = first_location..row.locations.len();
        let names_of =
            |index: usize| &self.location_names[self.starts[index] as usize..self.starts[index + 1] as usize];
        depths.flat_map(move |depth| names_of(self.location(row, depth).index())).copied()
    }

    fn compare(&self, a: &Row<'a>, b: &Row<'a>) -> Ordering {
        let depths = 0..a.locations.len().min(b.locations.len());
        let common = depths.take_while(|&depth| self.location(a, depth) == self.location(b, depth)).count();
        self.names_from(a, common).cmp(self.names_from(b, common))
    }
}
