//! A view reduced to function names, for the outputs that show neither addresses nor lines.

use std::cmp::Ordering;
use std::sync::Arc;

use hashbrown::HashMap;

use super::origin::Origins;
use super::{LocationId, Origin, View};

/// Distinct stacks of names, sorted by name so that those with a common root are neighbours.
pub(crate) struct NamedStacks<'a> {
    /// Sorted; a stack holds indexes into this.
    pub(crate) names: Vec<(Arc<str>, Origin)>,
    /// Each stack, with a value other than zero.
    pub(crate) rows: Vec<Row<'a>>,
    /// In the order that stacks are read. Spelled out, stacks would be several times the profile's size.
    location_names: Vec<Vec<u32>>,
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
        let profile = &view.profile;
        let location_frames: Vec<_> =
            profile.locations.iter().map(|location| profile.frames(location)).collect();
        let (rule, mut origins) = (Origins::new(profile), HashMap::new());
        for (location, frames) in profile.locations.iter().zip(&location_frames) {
            for frame in frames.iter() {
                origins.entry(frame.function.clone()).or_insert_with(|| rule.of(frame, location.mapping));
            }
        }
        let mut names: Vec<(Arc<str>, Origin)> = origins.into_iter().collect();
        names.sort_unstable();
        let ids: HashMap<&str, u32> = names.iter().zip(0..).map(|((name, _), id)| (&**name, id)).collect();
        let mut location_names: Vec<Vec<u32>> = location_frames
            .iter()
            .map(|frames| frames.iter().map(|frame| ids[&*frame.function]).collect())
            .collect();
        drop(ids);
        if !reverse {
            location_names.iter_mut().for_each(|names| names.reverse());
        }

        let mut stacks = Self { names, rows: Vec::new(), location_names, reverse };
        let rows = profile
            .samples
            .iter()
            .map(|sample| Row { locations: sample.stack, value: sample.values[view.metric] });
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
        depths.flat_map(|depth| &self.location_names[self.location(row, depth).index()]).copied()
    }

    fn compare(&self, a: &Row<'a>, b: &Row<'a>) -> Ordering {
        let depths = 0..a.locations.len().min(b.locations.len());
        let common = depths.take_while(|&depth| self.location(a, depth) == self.location(b, depth)).count();
        self.names_from(a, common).cmp(self.names_from(b, common))
    }
}
