//! The names of the files in a dump directory. Only a file with such a name is read or deleted.

use std::fmt;

use crate::calendar::Utc;

/// A profile: `heaplens-20260301T140509Z-80pct-1a2b3c4d.pb.gz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub(crate) time: Utc,
    pub(crate) percent: u8,
    /// The random part of a process's ID, cut short. In a container every PID is the same.
    pub(crate) process: u32,
}

/// A last verdict: `heaplens-20260301T140509Z-verdict-1a2b3c4d.json`. The time is that of its first version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordName {
    pub(crate) time: Utc,
    pub(crate) process: u32,
}

impl FileName {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (time, kind, process) = split(text, ".pb.gz")?;
        let name = Self { time, percent: kind.strip_suffix("pct")?.parse().ok()?, process };
        (name.to_string() == text).then_some(name)
    }
}

impl RecordName {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (time, _, process) = split(text, ".json")?;
        Some(Self { time, process }).filter(|name| name.to_string() == text)
    }
}

fn split<'a>(text: &'a str, extension: &str) -> Option<(Utc, &'a str, u32)> {
    let (time, rest) = text.strip_prefix("heaplens-")?.strip_suffix(extension)?.split_once('-')?;
    let (kind, process) = rest.split_once('-')?;
    Some((Utc::parse_compact(time)?, kind, u32::from_str_radix(process, 16).ok()?))
}

/// Each process once, by its latest file, newest first.
pub(crate) fn latest_processes(profiles: &[FileName], records: &[RecordName]) -> Vec<(Utc, u32)> {
    let of_profiles = profiles.iter().map(|name| (name.time, name.process));
    let mut files: Vec<_> = of_profiles.chain(records.iter().map(|name| (name.time, name.process))).collect();
    files.sort_by(|a, b| b.cmp(a));
    let mut seen = hashbrown::HashSet::new();
    files.retain(|(_, process)| seen.insert(*process));
    files
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "heaplens-{}-{}pct-{:08x}.pb.gz", self.time.compact(), self.percent, self.process)
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "heaplens-{}-verdict-{:08x}.json", self.time.compact(), self.process)
    }
}
