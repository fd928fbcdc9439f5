//! What changed between two profiles.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};

use super::{Label, Location, LocationId, Profile};
use crate::error::{Error, Result};

/// One of the two profiles.
struct Side<'a> {
    profile: &'a Profile,
    sign: i64,
    /// Where each of the change's metrics is.
    metrics: Vec<usize>,
    /// For each location, what its frames are matched by.
    keys: Vec<Vec<u32>>,
    /// For each location, its copy in the change, once one is needed.
    copies: Vec<Option<LocationId>>,
}

/// A sample's side and index.
type SampleId = (usize, usize);

impl Profile {
    /// `after` minus `before`, in every metric that both have; what did not change is left out.
    ///
    /// Both must be symbolized, since stacks are matched by their functions and labels. Within one
    /// process, lines are told apart too; views by name add them up again.
    pub(crate) fn diff(before: &Self, after: &Self) -> Result<Self> {
        let mut change = empty_change(before, after)?;
        let without_lines = &modules_without_lines(before) | &modules_without_lines(after);
        let mut key_ids = HashMap::new();
        let by_line = before.is_same_process(after);
        let mut sides = [(after, 1), (before, -1)].map(|(profile, sign)| {
            let keys_of = |location| {
                let by_line = by_line && !without_lines.contains(profile.module_of(location));
                let location = profile.comparable(location, &without_lines);
                let frames = profile.frames(&location);
                let keys = frames.iter().map(|frame| (frame.function.clone(), by_line.then_some(frame.line)));
                keys.map(|key| intern(&mut key_ids, key)).collect()
            };
            let position = |metric| profile.metrics.iter().position(|own| own == metric);
            Side {
                profile,
                sign,
                metrics: change.metrics.iter().filter_map(position).collect(),
                keys: profile.locations.iter().map(keys_of).collect(),
                copies: vec![None; profile.locations.len()],
            }
        });

        let (firsts, sums) = subtract(&sides);
        let mut stack = Vec::new();
        for ((side, index), values) in firsts.into_iter().zip(sums.chunks(change.metrics.len())) {
            if values.iter().all(|value| *value == 0) {
                continue;
            }
            let side = &mut sides[side];
            let sample = side.profile.samples.get(index);
            stack.clear();
            stack.extend(sample.stack.iter().map(|&id| side.copy(id, &without_lines, &mut change)));
            change.samples.add(&stack, sample.labels, values);
        }
        Ok(change)
    }

    /// Whether the program is the same file at the same address, which a restart usually changes.
    pub(crate) fn is_same_process(&self, other: &Self) -> bool {
        self.mappings.first().is_some_and(|own| !own.path.is_empty() && other.mappings.first() == Some(own))
    }

    fn module_of(&self, location: &Location) -> &str {
        self.mapping_of(location).map_or("", |mapping| mapping.file_name())
    }

    /// Without inlined frames where the other profile could not have them.
    fn comparable(&self, location: &Location, without_lines: &HashSet<&str>) -> Location {
        match &location.frames[..] {
            [_, .., outermost] if without_lines.contains(self.module_of(location)) => {
                Location { frames: Arc::new([outermost.clone()]), ..location.clone() }
            }
            _ => location.clone(),
        }
    }
}

impl Side<'_> {
    fn identity(&self, index: usize) -> (impl Iterator<Item = &u32>, &[Label]) {
        let sample = self.profile.samples.get(index);
        (sample.stack.iter().flat_map(|id| &self.keys[id.index()]), sample.labels)
    }

    fn copy(&mut self, id: LocationId, without_lines: &HashSet<&str>, change: &mut Profile) -> LocationId {
        *self.copies[id.index()].get_or_insert_with(|| {
            let location = self.profile.comparable(self.profile.location(id), without_lines);
            let mapping = self.profile.mapping_of(&location).map(|mapping| {
                change.mappings.iter().position(|known| known == mapping).unwrap_or_else(|| {
                    change.mappings.push(mapping.clone());
                    change.mappings.len() - 1
                })
            });
            change.add_location(Location { mapping, ..location })
        })
    }
}

/// The first sample of each set that matches, and the sets' signed sums. No stack is copied.
fn subtract(sides: &[Side<'_>; 2]) -> (Vec<SampleId>, Vec<i64>) {
    let width = sides[0].metrics.len();
    let (mut firsts, mut sums): (Vec<SampleId>, Vec<i64>) = Default::default();
    let mut sets: HashTable<(u64, usize)> = HashTable::new();
    let hashers = DefaultHashBuilder::default();
    let mut keys: Vec<u32> = Vec::new();
    for (side_index, side) in sides.iter().enumerate() {
        for (index, sample) in side.profile.samples.iter().enumerate() {
            keys.clear();
            keys.extend(side.identity(index).0);
            let mut hasher = hashers.build_hasher();
            (&keys, sample.labels).hash(&mut hasher);
            let hash = hasher.finish();
            let matches = |&(_, set): &(u64, usize)| {
                let (first_keys, labels) = sides[firsts[set].0].identity(firsts[set].1);
                labels == sample.labels && first_keys.eq(&keys)
            };
            let set = sets.entry(hash, matches, |&(hash, _)| hash).or_insert((hash, firsts.len())).get().1;
            if set == firsts.len() {
                firsts.push((side_index, index));
                sums.resize(sums.len() + width, 0);
            }
            for (sum, &metric) in sums[set * width..].iter_mut().zip(&side.metrics) {
                *sum = sum.saturating_add(sample.values[metric].saturating_mul(side.sign));
            }
        }
    }
    (firsts, sums)
}

fn intern<K: Eq + Hash>(ids: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = ids.len() as u32;
    *ids.entry(key).or_insert(next)
}

fn empty_change(before: &Profile, after: &Profile) -> Result<Profile> {
    let metrics: Vec<_> =
        after.metrics.iter().filter(|metric| before.metrics.contains(metric)).cloned().collect();
    if metrics.is_empty() {
        return Err(Error::invalid_data(format!(
            "the profiles measure different things ({} before, {} after); compare two of one kind",
            before.metric_names(),
            after.metric_names()
        )));
    }
    let Profile { samples, metrics, .. } = Profile::new(metrics);
    let mut change = Profile { samples, metrics, ..after.emptied() };
    change.period.take_if(|period| before.period.as_ref() != Some(period));
    change.duration = after.time.zip(before.time).and_then(|(end, start)| end.duration_since(start).ok());
    for note in before.notes.iter().filter(|note| !after.notes.contains(note)) {
        change.note(format!("In the earlier profile: {note}"));
    }
    Ok(change)
}

/// The modules that were named from a symbol table alone.
fn modules_without_lines(profile: &Profile) -> HashSet<&str> {
    let mut has_lines = HashMap::new();
    for location in profile.locations.iter().filter(|location| !location.frames.is_empty()) {
        *has_lines.entry(profile.module_of(location)).or_insert(false) |=
            location.frames.len() > 1 || !location.frames[0].file.is_empty();
    }
    has_lines.into_iter().filter(|(name, lines)| !name.is_empty() && !lines).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Frame, Mapping, Metric};

    /// One stack of one location, in a program loaded at `start`.
    fn at(start: u64, frames: &[(&str, u32)], bytes: i64) -> Profile {
        let frame = |&(name, line): &(&str, u32)| Frame {
            file: if line > 0 { "app.c" } else { "" }.into(),
            line,
            ..Frame::named(name)
        };
        let mut profile = Profile::new(vec![Metric::inuse_space()]);
        let location = Location { address: start, mapping: None, frames: frames.iter().map(frame).collect() };
        let id = profile.add_location(location);
        profile.samples.add(&[id], &[], &[bytes]);
        profile.set_mappings(vec![Mapping {
            start,
            end: start + 1,
            path: "/app".into(),
            ..Mapping::default()
        }]);
        profile
    }

    fn changes(before: &Profile, after: &Profile) -> Vec<String> {
        let stacks = Profile::diff(before, after).unwrap().to_stacks(0);
        stacks.iter().map(|(stack, value)| format!("{stack} {value}")).collect()
    }

    #[test]
    fn a_vanished_stack_shows_and_an_unchanged_one_does_not() {
        let before = Profile::of_stacks(&[("p;a", 10), ("p;gone", 7), ("p;same", 5)]);
        let after = Profile::of_stacks(&[("p;same", 5), ("p;new", 1), ("p;a", 30)]);
        assert_eq!(changes(&before, &after), ["p;a 20", "p;gone -7", "p;new 1"]);
    }

    #[test]
    fn two_builds_match_whatever_their_addresses_lines_and_debug_info() {
        let before = at(0x1000, &[("grow", 3), ("load", 10)], 10);
        assert_eq!(changes(&before, &at(0x9000, &[("grow", 4), ("load", 12)], 30)), ["load;grow 20"]);
        assert_eq!(changes(&before, &at(0x9000, &[("load", 0)], 30)), ["load 20"]);
    }

    #[test]
    fn one_process_keeps_its_lines_and_labels_apart() {
        let before = at(0x1000, &[("load", 10)], 10);
        assert_eq!(changes(&before, &at(0x1000, &[("load", 12)], 30)), ["load -10", "load 30"]);
        let mut after = before.clone();
        after.samples.add(&[LocationId(0)], &[Label::new("span", "login")], &[4]);
        assert_eq!(Profile::diff(&before, &after).unwrap().samples.get(0).label("span"), Some("login"));
    }

    #[test]
    fn profiles_of_different_things_are_refused() {
        let cpu = Profile::new(vec![Metric::new("cpu", "nanoseconds")]);
        let error = Profile::diff(&cpu, &Profile::of_stacks(&[])).unwrap_err();
        assert!(error.to_string().contains("cpu before, inuse_space after"));
    }
}
