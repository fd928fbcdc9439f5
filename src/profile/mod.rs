//! The model that every reader fills and every renderer draws.

mod blame;
mod diff;
mod gaps;
mod metric;
mod name_parts;
pub(crate) mod names;
#[cfg(feature = "cli")]
mod noise;
mod origin;
mod pattern;
mod role;
mod samples;
pub(crate) mod sampling;
mod short_name;
mod shrink;
#[cfg(feature = "cli")]
pub(crate) mod sites;
mod tidy;
pub(crate) mod trace;
mod view;
mod wrappers;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

pub(crate) use blame::{Blame, NO_STACK};
pub(crate) use gaps::ADD_LINE_TABLES;
pub(crate) use metric::{Metric, Period};
#[cfg(feature = "cli")]
pub(crate) use name_parts::without_own_parameters;
pub(crate) use origin::{Origin, Program, Rust, dependency_crate, is_installed, short_path};
pub(crate) use pattern::Pattern;
pub(crate) use role::UNNAMED_ALLOCATOR;
pub(crate) use samples::{Sample, Samples};
pub(crate) use short_name::short_name;
pub(crate) use shrink::REMAINDER;
pub(crate) use view::{View, ViewOptions};

/// The label that holds a sample's tracing span path.
pub(crate) const SPAN_LABEL: &str = "span";
/// The label that holds a sample's thread name.
pub(crate) const THREAD_LABEL: &str = "thread";

/// Stacks, each with one value for every metric. Values are already scaled up from the samples.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) metrics: Vec<Metric>,
    /// The metric shown when none is asked for.
    pub(crate) default_metric: Option<String>,
    /// The mean distance between samples. Without it, values are taken to be exact.
    pub(crate) period: Option<Period>,
    pub(crate) time: Option<SystemTime>,
    pub(crate) duration: Option<Duration>,
    /// The values are what changed between two profiles.
    pub(crate) is_change: bool,
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) program: Arc<Program>,
    pub(crate) locations: Vec<Location>,
    pub(crate) samples: Samples,
    /// What a reader of the numbers must be told, as whole sentences.
    pub(crate) notes: Vec<String>,
    /// What another tool left in a pprof file for its own use. It is passed on, and not shown.
    pub(crate) comments: Vec<String>,
}

/// An executable range of a process's address space, and the file behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Where in the file `start` lies.
    pub(crate) offset: u64,
    pub(crate) path: String,
    /// Zero when unknown.
    pub(crate) inode: u64,
    /// The file was removed or replaced after it was loaded.
    pub(crate) deleted: bool,
    /// Lower-case hex.
    pub(crate) build_id: Option<String>,
    /// Tells builds apart in a live process, even those without a build ID. Zero when unknown.
    pub(crate) digest: u64,
}

/// One instruction, and the functions that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// Inside the instruction: for a caller, the return address minus one. Zero when unknown.
    pub(crate) address: u64,
    /// An index into [`Profile::mappings`].
    pub(crate) mapping: Option<usize>,
    /// Innermost first; all but the last were inlined. Empty when the address has no name.
    pub(crate) frames: Arc<[Frame]>,
}

/// A line of a function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) function: Arc<str>,
    /// Empty when unknown.
    pub(crate) file: Arc<str>,
    /// Zero when unknown.
    pub(crate) line: u32,
}

/// An index into [`Profile::locations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LocationId(pub(crate) u32);

/// A key and value that tell samples of one stack apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Label {
    pub(crate) key: Arc<str>,
    pub(crate) value: Arc<str>,
    /// For a number, as Go's `bytes` label is: its unit, which may be empty.
    pub(crate) unit: Option<Arc<str>>,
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

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Mapping {
    pub(crate) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// One build at one place. A file that is renamed or deleted while it is loaded, as in an upgrade, is
    /// still the same code, but a later file may get its path or its inode.
    pub(crate) fn is_same_code(&self, other: &Self) -> bool {
        let is_same_build = || match (self, other) {
            (Self { digest: a @ 1.., .. }, Self { digest: b @ 1.., .. }) => a == b,
            (Self { build_id: Some(a), .. }, Self { build_id: Some(b), .. }) => a == b,
            (Self { inode: a @ 1.., .. }, Self { inode: b @ 1.., .. }) => {
                a == b && (self.path == other.path || self.end == other.end)
            }
            _ => self.path == other.path,
        };
        self.file_offset(0) == other.file_offset(0)
            && self.start < other.end
            && other.start < self.end
            && is_same_build()
    }

    pub(crate) fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

impl Location {
    /// A frame that stands for no code, such as a remainder or a group's heading.
    pub(crate) fn named(name: &str) -> Self {
        Self { frames: Arc::new([Frame::named(name)]), ..Self::default() }
    }
}

impl Frame {
    pub(crate) fn named(function: &str) -> Self {
        Self { function: function.into(), ..Self::default() }
    }

    /// `0x1a2b`, `module+0x1a2b` or `[a remainder]`.
    pub(crate) fn is_unnamed(&self) -> bool {
        let name = &*self.function;
        name.is_empty() || name.starts_with("0x") || name.contains("+0x") || name.starts_with('[')
    }

    /// `cart::{async_fn#0}` may be any async function in cart.rs, and `cart::insert` a method of any type there:
    /// line tables keep no more of an inlined function's name, and the rest was made from its file's.
    pub(crate) fn may_share_its_name(&self) -> bool {
        let module =
            self.file.strip_suffix(".rs").and_then(|path| path.rsplit_once("src/")).map(|(_, module)| module);
        let is_from_file = |module: &str| match self.function.rsplit_once("::") {
            Some((scope, _)) => scope.split("::").eq(module.split('/').filter(|part| *part != "mod")),
            None => matches!(module, "lib" | "main"),
        };
        let number = self.function.rsplit_once('#').map(|(_, number)| number);
        number.is_some_and(|number| number.ends_with('}') && !number.contains(':'))
            || module.is_some_and(is_from_file)
    }

    /// The file, where that is needed to tell the function from others of its name: a name without a scope may
    /// be a static function's, or one that line tables have cut short.
    pub(crate) fn own_file(&self) -> &str {
        if self.function.contains("::") { "" } else { &self.file }
    }

    /// `file:line`, as far as they are known.
    pub(crate) fn source(&self) -> Option<String> {
        match (&*self.file, self.line) {
            ("", _) => None,
            (file, 0) => Some(file.to_owned()),
            (file, line) => Some(format!("{file}:{line}")),
        }
    }
}

impl LocationId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Label {
    pub(crate) fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), unit: None }
    }
}

/// Gives each distinct address of a profile one location.
#[derive(Default)]
pub(crate) struct AddressBook(HashMap<u64, LocationId>);

impl AddressBook {
    /// A return address may already lie in the next line or function, so this steps back one byte.
    pub(crate) fn caller(&mut self, profile: &mut Profile, return_address: u64) -> LocationId {
        let address = return_address.saturating_sub(1);
        *self
            .0
            .entry(address)
            .or_insert_with(|| profile.add_location(Location { address, ..Location::default() }))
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
