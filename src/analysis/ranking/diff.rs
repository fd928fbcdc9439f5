//! What changed between two profiles.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};

use crate::error::{Error, Result};
use crate::profile::{EVICTED, Frame, Importer, Label, Location, ProcessAddress, Profile, REMAINDER, Sample};

/// The samples of two profiles, sorted into sets that match. No stack is copied.
pub(crate) struct Matching<'a> {
    /// With the metrics that both have, and no samples.
    pub(crate) empty_change: Profile,
    /// After, then before, so that source lines come from the later profile.
    sides: [Side<'a>; 2],
    detail: InlineDetail<'a>,
    /// The sample that stands for each set: the largest of the first side that has one.
    representatives: Vec<SampleId>,
}

/// One of the two profiles.
struct Side<'a> {
    profile: &'a Profile,
    /// Where each of the common metrics is.
    metrics: Vec<usize>,
    /// For each location, what its frames are matched by.
    keys: Vec<Vec<u32>>,
    /// For each sample, its set.
    sets: Vec<u32>,
}

/// Makes stacks comparable when only one profile has inlined calls.
struct InlineDetail<'a> {
    /// The modules that either profile symbolized from a symbol table alone.
    without_lines: HashSet<&'a str>,
    /// Within one process, the frames with lines at each address. A service may get lines only in a later
    /// profile.
    with_lines: HashMap<ProcessAddress, &'a Arc<[Frame]>>,
}

/// A sample's side and index.
type SampleId = (usize, usize);

impl Profile {
    /// `after` minus `before`, in every metric that both have; what did not change is left out.
    ///
    /// Both must be symbolized, since stacks are matched by their functions and labels. Within one
    /// process, lines are told apart too; views by name add them up again.
    pub(crate) fn diff(before: &Self, after: &Self) -> Result<Self> {
        let matching = Matching::new(before, after)?;
        Ok(matching.sum(matching.empty_change.clone(), [1, -1]))
    }

    /// The program comes first, and is one module whatever each build's file is called.
    fn module_of(&self, location: &Location) -> &str {
        match self.mapping_of(location).filter(|mapping| !mapping.path.is_empty()) {
            Some(mapping) if mapping.path == self.mappings[0].path => "the program",
            Some(mapping) => mapping.file_name(),
            None => "",
        }
    }
}

impl<'a> Matching<'a> {
    pub(crate) fn new(before: &'a Profile, after: &'a Profile) -> Result<Self> {
        let by_line = before.is_same_process(after) == Some(true);
        let change = empty_change(before, after)?;
        let detail = InlineDetail::new(before, after, by_line);
        let mut key_ids = HashMap::new();
        let sides = [after, before].map(|profile| {
            let keys_of = |location| {
                let by_line = by_line && !detail.without_lines.contains(profile.module_of(location));
                let location = detail.comparable(profile, location);
                let frames = profile.frames(&location);
                let keys = frames.iter().map(|frame| (frame.function.clone(), by_line.then_some(frame.line)));
                keys.map(|key| intern(&mut key_ids, key)).collect()
            };
            let position = |metric| profile.metrics.iter().position(|own| own == metric);
            Side {
                profile,
                metrics: change.metrics.iter().filter_map(position).collect(),
                keys: profile.locations.iter().map(keys_of).collect(),
                sets: Vec::with_capacity(profile.samples.len()),
            }
        });
        let mut matching = Self { empty_change: change, sides, detail, representatives: Vec::new() };
        matching.sort_into_sets();
        Ok(matching)
    }

    fn sort_into_sets(&mut self) {
        let mut sets: HashTable<(u64, usize)> = HashTable::new();
        let hashers = DefaultHashBuilder::default();
        let mut keys: Vec<u32> = Vec::new();
        for side in 0..self.sides.len() {
            for index in 0..self.sides[side].profile.samples.len() {
                let (own_keys, labels) = self.identity((side, index));
                keys.clear();
                keys.extend(own_keys);
                let hash = hashers.hash_one((&keys, labels));
                let matches = |&(_, set): &(u64, usize)| {
                    let (their_keys, their_labels) = self.identity(self.representatives[set]);
                    their_labels == labels && their_keys.eq(&keys)
                };
                let entry = sets.entry(hash, matches, |&(hash, _)| hash);
                let set = entry.or_insert((hash, self.representatives.len())).get().1;
                match self.representatives.get(set).copied() {
                    None => self.representatives.push((side, index)),
                    Some(representative)
                        if representative.0 == side
                            && self.size(representative) < self.size((side, index)) =>
                    {
                        self.representatives[set] = (side, index);
                    }
                    Some(_) => {}
                }
                self.sides[side].sets.push(set as u32);
            }
        }
    }

    fn sample(&self, (side, index): SampleId) -> Sample<'a> {
        self.sides[side].profile.samples.get(index)
    }

    fn identity(&self, id: SampleId) -> (impl Iterator<Item = &u32>, &'a [Label]) {
        let (sample, keys) = (self.sample(id), &self.sides[id.0].keys);
        (sample.stack.iter().flat_map(|location| &keys[location.index()]), sample.labels)
    }

    fn size(&self, id: SampleId) -> Option<u64> {
        self.sides[id.0].metrics.last().map(|&metric| self.sample(id).values[metric].unsigned_abs())
    }

    /// Fills `total` with each set's sum, in which each side counts with its sign: after, then before.
    pub(crate) fn sum(&self, mut total: Profile, signs: [i64; 2]) -> Profile {
        let width = total.metrics.len();
        let mut sums = vec![0_i64; self.representatives.len() * width];
        for (side, sign) in self.sides.iter().zip(signs) {
            for (sample, &set) in side.profile.samples.iter().zip(&side.sets) {
                for (sum, &metric) in sums[set as usize * width..].iter_mut().zip(&side.metrics) {
                    *sum = sum.saturating_add(sample.values[metric].saturating_mul(sign));
                }
            }
        }
        let sets = self.representatives.iter().zip(sums.chunks(width));
        let changed = sets.filter(|(_, values)| values.iter().any(|value| *value != 0));
        for (side, Side { profile, .. }) in self.sides.iter().enumerate() {
            let locations: Vec<Location> =
                profile.locations.iter().map(|location| self.detail.comparable(profile, location)).collect();
            let mut importer = Importer::with_key(&total, &locations, &profile.mappings, false);
            for (&representative, values) in
                changed.clone().filter(|(representative, _)| representative.0 == side)
            {
                let sample = self.sample(representative);
                importer.add(sample.stack, sample.labels, values, &mut total);
            }
        }
        total
    }
}

impl<'a> InlineDetail<'a> {
    fn new(before: &'a Profile, after: &'a Profile, is_same_process: bool) -> Self {
        let locations = before.locations.iter().chain(&after.locations);
        let lined =
            locations.filter(|at| is_same_process && at.address != ProcessAddress::ZERO && has_lines(at));
        Self {
            without_lines: &modules_without_lines(before) | &modules_without_lines(after),
            with_lines: lined.map(|at| (at.address, &at.frames)).collect(),
        }
    }

    fn comparable(&self, profile: &Profile, location: &Location) -> Location {
        let frames = match (&location.frames[..], self.with_lines.get(&location.address)) {
            ([.., outermost], _) if self.without_lines.contains(profile.module_of(location)) => {
                Arc::new([outermost.clone()])
            }
            ([only], Some(&lined))
                if !has_lines(location)
                    && lined.last().is_some_and(|last| last.function == only.function) =>
            {
                lined.clone()
            }
            _ => location.frames.clone(),
        };
        Location { frames, ..*location }
    }
}

fn has_lines(location: &Location) -> bool {
    location.frames.len() > 1 || location.frames.iter().any(|frame| !frame.file.is_empty())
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
            "the profiles measure different things ({} before, {} after)",
            before.metric_names(),
            after.metric_names()
        ))
        .with_fix("compare two of one kind"));
    }
    let Profile { samples, metrics, .. } = Profile::new(metrics);
    let mut change =
        Profile { samples, metrics, is_change: true, program: after.known_program(), ..after.emptied() };
    change.period.take_if(|period| before.period.as_ref() != Some(period));
    change.identity.take_if(|identity| before.identity != Some(*identity));
    change.duration = after.time.zip(before.time).and_then(|(end, start)| end.duration_since(start).ok());
    for note in before.notes.iter().filter(|note| !after.notes.contains(note)) {
        change.note(note.of_earlier_profile());
    }
    let merged = |profile: &Profile, name| {
        let rows = profile.samples.iter().filter(|sample| profile.only_function(sample.stack) == Some(name));
        rows.map(|sample| sample.values.to_vec()).collect::<Vec<_>>()
    };
    for (name, metrics) in [(REMAINDER, ""), (EVICTED, " in alloc_space and alloc_objects")] {
        if merged(before, name) != merged(after, name) {
            change.note(format!(
                "A stack that moved into or out of {name} shows as a change{metrics}, which that row makes up \
                 for. The total is right."
            ));
        }
    }
    Ok(change)
}

/// The modules that were symbolized from a symbol table alone.
fn modules_without_lines(profile: &Profile) -> HashSet<&str> {
    let mut modules = HashMap::new();
    for location in profile.locations.iter().filter(|location| !location.frames.is_empty()) {
        *modules.entry(profile.module_of(location)).or_insert(false) |= has_lines(location);
    }
    modules.into_iter().filter(|(name, lines)| !name.is_empty() && !lines).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{LocationId, Mapping, Metric};

    /// One stack of one location, in a program loaded at `start`.
    fn at(start: u64, frames: &[(&str, u32)], bytes: i64) -> Profile {
        let frame = |&(name, line): &(&str, u32)| Frame {
            file: if line > 0 { "app.c" } else { "" }.into(),
            line,
            ..Frame::named(name)
        };
        let mut profile = Profile::new(vec![Metric::inuse_space()]);
        let location = Location {
            address: ProcessAddress(start),
            mapping: None,
            frames: frames.iter().map(frame).collect(),
        };
        let id = profile.add_location(location);
        profile.samples.add(&[id], &[], &[bytes]);
        profile.set_mappings(vec![Mapping {
            start: ProcessAddress(start),
            end: ProcessAddress(start + 1),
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
    fn lines_that_arrive_late_are_no_change() {
        let after = at(0x1000, &[("grow", 3), ("load", 10)], 10);
        let mut before = after.clone();
        let early =
            before.add_location(Location { frames: [Frame::named("load")].into(), ..after.locations[0] });
        before.samples.add(&[early], &[], &[5]);
        assert_eq!(changes(&before, &after), ["load;grow -5"]);
    }

    #[test]
    fn a_move_into_a_merged_row_is_told() {
        let before = Profile::of_stacks(&[("a", 10), ("b", 2)]);
        for name in [REMAINDER, EVICTED] {
            let after = Profile::of_stacks(&[("a", 10), (name, 2)]);
            assert!(Profile::diff(&before, &after).unwrap().notes[0].contains(name));
            assert_eq!(Profile::diff(&after, &after).unwrap().notes, []);
        }
    }

    #[test]
    fn profiles_of_different_things_are_refused() {
        let cpu = Profile::new(vec![Metric::new("cpu", "nanoseconds")]);
        let error = Profile::diff(&cpu, &Profile::of_stacks(&[])).unwrap_err();
        assert!(error.to_string().contains("cpu before, inuse_space after"));
    }
}
