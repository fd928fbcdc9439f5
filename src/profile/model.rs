//! The profile itself.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

use super::{
    Frame, Identity, Location, LocationId, Mapping, Metric, Note, Period, ProcessAddress, Program, Samples,
};
use crate::error::{Error, Result};

/// Stacks, each with one value for every metric. Values are already scaled up from the samples.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) metrics: Vec<Metric>,
    /// The metric shown when none is asked for.
    pub(crate) default_metric: Option<String>,
    /// The mean distance between samples. Without it, values are taken to be exact.
    pub(crate) period: Option<Period>,
    /// The process that it was taken from. Other tools' files have none.
    pub(crate) identity: Option<Identity>,
    pub(crate) time: Option<SystemTime>,
    pub(crate) duration: Option<Duration>,
    /// The values are what changed between two profiles.
    pub(crate) is_change: bool,
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) program: Arc<Program>,
    pub(crate) locations: Vec<Location>,
    pub(crate) samples: Samples,
    pub(crate) notes: Vec<Note>,
    /// What another tool left in a pprof file for its own use. It is passed on, and not shown.
    pub(crate) comments: Vec<String>,
}

impl Profile {
    pub(crate) fn new(metrics: Vec<Metric>) -> Self {
        Self { samples: Samples::new(metrics.len()), metrics, ..Self::default() }
    }

    /// The same metrics, mappings and notes, with no location or sample.
    pub(crate) fn emptied(&self) -> Self {
        Self {
            default_metric: self.default_metric.clone(),
            period: self.period.clone(),
            identity: self.identity,
            time: self.time,
            duration: self.duration,
            mappings: self.mappings.clone(),
            is_change: self.is_change,
            program: self.program.clone(),
            notes: self.notes.clone(),
            comments: self.comments.clone(),
            ..Self::new(self.metrics.clone())
        }
    }

    pub(crate) fn add_location(&mut self, location: Location) -> LocationId {
        self.locations.push(location);
        LocationId(self.locations.len() as u32 - 1)
    }

    pub(crate) fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    pub(crate) fn mapping_of(&self, location: &Location) -> Option<&Mapping> {
        self.mappings.get(location.mapping?)
    }

    /// Replaces the mappings, and finds each location's.
    pub(crate) fn set_mappings(&mut self, mappings: Vec<Mapping>) {
        let mut by_start: Vec<usize> = (0..mappings.len()).collect();
        by_start.sort_by_key(|&index| mappings[index].start);
        for location in &mut self.locations {
            let after = by_start.partition_point(|&index| mappings[index].start <= location.address);
            location.mapping =
                by_start[..after].last().copied().filter(|&index| location.address < mappings[index].end);
        }
        self.mappings = mappings;
    }

    /// A location's frames, innermost first. One without a name reads `module+0xoffset`.
    pub(crate) fn frames<'a>(&self, location: &'a Location) -> Cow<'a, [Frame]> {
        if !location.frames.is_empty() {
            return Cow::Borrowed(&location.frames);
        }
        let name = match self.mapping_of(location).filter(|mapping| !mapping.path.is_empty()) {
            Some(mapping) => {
                format!("{}+{:#x}", mapping.file_name(), mapping.file_offset(location.address))
            }
            None => format!("{:#x}", location.address),
        };
        Cow::Owned(vec![Frame::named(&name)])
    }

    pub(crate) fn total(&self, metric: usize) -> i64 {
        self.samples.iter().fold(0, |sum, sample| sum.saturating_add(sample.values[metric]))
    }

    pub(crate) fn metric_index(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// False for a CPU profile.
    pub(super) fn measures_memory(&self) -> bool {
        self.metrics.iter().all(|metric| metric.unit != "nanoseconds")
    }

    pub(crate) fn metric_names(&self) -> String {
        self.metrics.iter().map(|metric| metric.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// The metric asked for; otherwise live bytes, the profile's own default, or, as in pprof, the last.
    pub(crate) fn choose_metric(&self, name: Option<&str>) -> Result<usize> {
        let Some(name) = name else {
            return self
                .metric_index("inuse_space")
                .or_else(|| self.metric_index(self.default_metric.as_deref()?))
                .or(self.metrics.len().checked_sub(1))
                .ok_or_else(|| Error::invalid_data("the profile has no metrics").with_fix("take it again"));
        };
        self.metric_index(name).ok_or_else(|| {
            let is_cumulative =
                matches!(name, "alloc_space" | "alloc_objects") && self.metrics == Metric::live_heap();
            let why =
                if is_cumulative { " (jemalloc's dumps have it only with prof_accum:true)" } else { "" };
            Error::invalid_option(format!("this profile has no metric {name:?}{why}"))
                .with_fix(format!("choose from {}", self.metric_names()))
        })
    }

    /// Each note is kept once.
    pub(crate) fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Gives each distinct address of a profile one location.
#[derive(Default)]
pub(crate) struct AddressBook(HashMap<ProcessAddress, LocationId>);

impl AddressBook {
    /// A return address may already lie in the next line or function, so this steps back one byte.
    #[inline]
    pub(crate) fn caller(&mut self, profile: &mut Profile, return_address: u64) -> LocationId {
        let address = ProcessAddress(return_address.saturating_sub(1));
        self.0.get(&address).copied().unwrap_or_else(|| self.add(profile, address))
    }

    #[cold]
    fn add(&mut self, profile: &mut Profile, address: ProcessAddress) -> LocationId {
        let id = profile.add_location(Location { address, ..Location::default() });
        self.0.insert(address, id);
        id
    }
}

#[cfg(test)]
impl Profile {
    /// An `inuse_space` profile from stacks written root first, as `main;load;parse`.
    pub(crate) fn of_stacks(stacks: &[(&str, i64)]) -> Self {
        let mut profile = Self::new(vec![Metric::inuse_space()]);
        let mut ids = HashMap::new();
        for (stack, bytes) in stacks {
            let stack: Vec<LocationId> = stack
                .rsplit(';')
                .map(|name| *ids.entry(name).or_insert_with(|| profile.add_location(Location::named(name))))
                .collect();
            profile.samples.add(&stack, &[], &[*bytes]);
        }
        profile
    }

    /// The inverse of [`Profile::of_stacks`] for one metric, sorted.
    pub(crate) fn to_stacks(&self, metric: usize) -> Vec<(String, i64)> {
        let mut stacks: Vec<(String, i64)> = self
            .samples
            .iter()
            .map(|sample| {
                let frames = sample.stack.iter().flat_map(|&id| self.frames(self.location(id)).into_owned());
                let mut names: Vec<String> = frames.map(|frame| frame.function.to_string()).collect();
                names.reverse();
                (names.join(";"), sample.values[metric])
            })
            .collect();
        stacks.sort();
        stacks
    }
}
