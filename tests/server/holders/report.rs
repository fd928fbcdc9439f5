//! Opens the JSON of `/holders`.

use serde::Deserialize;

use crate::common::get;
use crate::server;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub holders: Vec<Holder>,
    pub undecided: Vec<Undecided>,
    pub total: usize,
}

#[derive(Debug, Deserialize)]
pub struct Holder {
    pub bytes: usize,
    pub objects: usize,
    pub entries: usize,
    pub reachable: bool,
    pub cycle: bool,
    pub path: Vec<Hop>,
    pub function: String,
}

#[derive(Debug, Deserialize)]
pub struct Hop {
    pub name: String,
    pub location: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Undecided {
    pub bytes: usize,
    pub objects: usize,
    pub reason: String,
    pub function: String,
}

impl Report {
    /// Prints it too, for a test that fails.
    pub fn fetch() -> Self {
        let report: Self = serde_json::from_str(&get(server(), "/holders?format=json").text()).unwrap();
        for it @ Holder { bytes, objects, entries, reachable, cycle, function, .. } in &report.holders {
            println!("{bytes} B, {objects} blocks, {entries} entries from {function}");
            println!("    reachable: {reachable}, cycle: {cycle}, {}", it.path_in_words());
        }
        for Undecided { bytes, objects, reason, function } in &report.undecided {
            println!("{bytes} B, {objects} blocks from {function}\n    undecided: {reason}");
        }
        println!("{} B in all", report.total);
        report
    }

    /// The entries that `function` allocated most of, largest first.
    pub fn holders_of(&self, function: &str) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(move |holder| holder.function.contains(function))
    }

    pub fn undecided_of(&self, function: &str) -> impl Iterator<Item = &Undecided> {
        self.undecided.iter().filter(move |part| part.function.contains(function))
    }
}

impl Holder {
    /// As in `static CACHE -> a table grown at login (session.rs:13)`.
    pub fn path_in_words(&self) -> String {
        let words = |hop: &Hop| match &hop.location {
            Some(location) => format!("{} ({location})", hop.name),
            None => hop.name.clone(),
        };
        self.path.iter().map(words).collect::<Vec<_>>().join(" -> ")
    }
}
