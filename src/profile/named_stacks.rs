//! A view reduced to function names, for the outputs that show neither addresses nor lines.

use std::cell::Cell;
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
    /// Where a name was last found: after this many locations, which have this many names.
    bookmark: Cell<(u32, u32)>,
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
        let rows = profile.samples.iter().map(|sample| Row {
            locations: sample.stack,
            value: sample.values[metric],
            bookmark: Cell::default(),
        });
        stacks.rows = stacks.sort_and_merge(rows.filter(|row| row.value != 0));
        stacks
    }

    pub(crate) fn stack(&self, row: &Row<'a>) -> impl Iterator<Item = u32> {
        (0..row.locations.len()).flat_map(move |depth| self.names_of(row, depth)).copied()
    }

    /// The same as `stack(row).nth(depth)`, but fast when it was last asked about a depth nearby.
    #[inline]
    pub(crate) fn name_at(&self, row: &Row<'a>, depth: usize) -> Option<u32> {
        let (location, before) = row.bookmark.get();
        let (mut location, mut before) = (location as usize, before as usize);
        while before > depth {
            location -= 1;
            before -= self.names_of(row, location).len();
        }
        for location in location..row.locations.len() {
            let names = self.names_of(row, location);
            if let Some(&name) = names.get(depth - before) {
                row.bookmark.set((location as u32, before as u32));
                return Some(name);
            }
            before += names.len();
        }
        None
    }

    #[inline]
    fn names_of(&self, row: &Row<'_>, depth: usize) -> &[u32] {
        let index = row.locations[if self.reverse { depth } else { row.locations.len() - 1 - depth }].index();
        &self.location_names[self.starts[index] as usize..self.starts[index + 1] as usize]
    }

    /// Sorts by one name at a time, since comparing whole stacks would read their long common start again and
    /// again.
    fn sort_and_merge(&self, rows: impl Iterator<Item = Row<'a>>) -> Vec<Row<'a>> {
        let mut named: Vec<(Option<u32>, Row<'a>)> = rows.map(|row| (None, row)).collect();
        let mut undecided = vec![(&mut named[..], 0)];
        while let Some((group, depth)) = undecided.pop() {
            group.iter_mut().for_each(|(name, row)| *name = self.name_at(row, depth));
            group.sort_unstable_by_key(|(name, _)| *name);
            for same in group.chunk_by_mut(|(a, _), (b, _)| a == b) {
                match same {
                    [_] => {}
                    [(None, kept), others @ ..] => {
                        for (_, other) in others {
                            kept.value = kept.value.saturating_add(std::mem::take(&mut other.value));
                        }
                    }
                    _ => undecided.push((same, depth + 1)),
                }
            }
        }
        named.into_iter().map(|(_, row)| row).filter(|row| row.value != 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::profile::{Frame, Location};

    #[test]
    fn stacks_are_sorted_and_merged_by_name_whichever_calls_were_inlined() {
        let (mut random, mut profile) = (fastrand::Rng::with_seed(1), Profile::of_stacks(&[]));
        for names in ["a", "b", "c", "ab", "ba", "aab", ""] {
            let frames = names.chars().map(|name| Frame::named(&name.to_string())).collect();
            profile.add_location(Location { frames, ..Location::default() });
        }
        for _ in 0..2_000 {
            let stack: Vec<_> = (0..random.usize(..5)).map(|_| LocationId(random.u32(..7))).collect();
            profile.samples.add(&stack, &[], &[random.i64(-2..3)]);
        }
        for reverse in [false, true] {
            let mut expected = BTreeMap::<Vec<String>, i64>::new();
            for (stack, value) in profile.to_stacks(0) {
                let mut names: Vec<String> = stack.split_terminator(';').map(str::to_owned).collect();
                if reverse {
                    names.reverse();
                }
                *expected.entry(names).or_default() += value;
            }
            expected.retain(|_, value| *value != 0);

            let stacks = NamedStacks::of_metric(&profile, 0, reverse);
            let spell = |name: u32| stacks.names[name as usize].0.to_string();
            assert!(
                stacks
                    .rows
                    .iter()
                    .map(|row| (stacks.stack(row).map(spell).collect(), row.value))
                    .eq(expected)
            );
            for row in &stacks.rows {
                assert!((0..).map_while(|depth| stacks.name_at(row, depth)).eq(stacks.stack(row)));
            }
        }
    }
}
