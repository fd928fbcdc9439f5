//! The JSON of `/holders`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HolderReport {
    /// Largest first. No byte is in two of them, nor also in `undecided`.
    pub(crate) holders: Vec<Holder>,
    /// Where the scan cannot tell. Largest first.
    #[serde(default)]
    pub(crate) undecided: Vec<Undecided>,
    /// All the bytes, with those that are spread too thin for an entry.
    #[serde(default)]
    pub(crate) total: u64,
    /// When the scan began, in Unix time.
    #[serde(default)]
    pub(crate) time: u64,
    #[serde(default)]
    pub(crate) scan_seconds: f64,
    #[serde(default)]
    pub(crate) notes: Vec<String>,
}

/// A point where memory accumulates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) bytes: u64,
    /// Blocks.
    pub(crate) objects: u64,
    /// How many things the last hop holds. For unreachable memory, how many cycles or topmost blocks there are.
    #[serde(default)]
    pub(crate) entries: u64,
    pub(crate) reachable: bool,
    /// The path of unreachable memory is a cycle, and not the topmost lost block.
    #[serde(default)]
    pub(crate) cycle: bool,
    /// From the root inwards.
    pub(crate) path: Vec<Hop>,
    /// What allocated most of it.
    pub(crate) function: String,
    /// `file:line`.
    pub(crate) location: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Hop {
    /// Words for people, as in `static shop::CACHE`, `task shop::main` or `a table grown at session::login`.
    pub(crate) name: String,
    /// `file:line`.
    pub(crate) location: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Undecided {
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
    pub(crate) reason: Reason,
    pub(crate) function: String,
    pub(crate) location: Option<String>,
}

/// Why the scan cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reason {
    Moved,
    Spare,
    Stale,
    Registers,
    /// One that only a newer service knows.
    #[default]
    #[serde(other)]
    Unknown,
}
