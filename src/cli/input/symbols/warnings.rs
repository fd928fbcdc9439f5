//! Collects warnings about a profile's files, and keeps them to a few lines however many files there are.

use std::cmp::Reverse;

use hashbrown::HashSet;

use super::profile_module::ProfileModule;
use crate::error::Error;
use crate::profile::{Note, NoteKind, Profile};
use crate::symbols::Elf;
use crate::units::format_count;

const ADVICE: &str = "Give the deployed file with --binary, or its file tree with --sysroot.";
/// The limit for each kind of warning. The rest are only counted.
const MAX_NOTES: usize = 5;

#[derive(Default)]
pub(super) struct Warnings {
    /// The names of the files that gave symbols.
    named: HashSet<String>,
    failures: Vec<Failure>,
    doubts: Vec<(String, Note)>,
    outside_calls: Vec<(String, Note)>,
}

struct Failure {
    file_name: String,
    cause: String,
    /// The program first, and then by the number of addresses.
    rank: (bool, usize),
}

impl Warnings {
    pub(super) fn named(&mut self, module: &ProfileModule) {
        self.named.insert(module.mapping().file_name().to_owned());
    }

    pub(super) fn failed(&mut self, module: &ProfileModule, error: &Error) {
        if !module.has_names {
            self.failures.push(Failure {
                file_name: module.mapping().file_name().to_owned(),
                cause: error.to_string(),
                rank: (module.is_program, module.unnamed().count()),
            });
        }
    }

    pub(super) fn doubt(&mut self, file: &Elf, doubts: &str) {
        let path = file.path.display().to_string();
        let note = format!("{path} may not match the dump, so its names may be wrong: {doubts}. {ADVICE}");
        self.doubts.push((path, note.into()));
    }

    pub(super) fn outside_calls(&mut self, file: &Elf, count: usize) {
        let path = file.path.display().to_string();
        let note = format!(
            "Return addresses that follow no call in {path} ({count}) get no name. A library that was unloaded \
             may have been in its place."
        );
        self.outside_calls.push((path, note.into()));
    }

    pub(super) fn add_to(mut self, profile: &mut Profile) {
        // A saved profile keeps the notes from when it was written.
        profile.notes.retain(|note| file_without_names(note).is_none_or(|name| !self.named.contains(name)));
        let reported: HashSet<&str> = profile.notes.iter().filter_map(file_without_names).collect();

        self.failures.retain(|failure| !reported.contains(failure.file_name.as_str()));
        drop(reported);
        self.failures.sort_by_key(|failure| Reverse(failure.rank));
        let failures = self.failures.into_iter().map(|Failure { file_name, cause, .. }| {
            let note = Note::no_names(&file_name, format_args!("{cause}. {ADVICE}"));
            (file_name, note)
        });
        summarize(failures.collect(), "give no names", profile);
        summarize(self.doubts, "may not match the dump", profile);
        summarize(self.outside_calls, "have return addresses that follow no call", profile);
    }
}

fn file_without_names(note: &Note) -> Option<&str> {
    match &note.kind {
        NoteKind::NoNames { file_name } => Some(file_name),
        _ => None,
    }
}

/// Each entry is a file and its note.
fn summarize(mut entries: Vec<(String, Note)>, problem: &str, profile: &mut Profile) {
    let mut seen = HashSet::new();
    entries.retain(|(file, _)| seen.insert(file.clone()));
    let rest = entries.split_off(if entries.len() > MAX_NOTES + 1 { MAX_NOTES } else { entries.len() });
    entries.into_iter().for_each(|(_, note)| profile.note(note));
    if let [(first, _), (second, _), ..] = &rest[..] {
        profile.note(format!(
            "{} more files {problem}, such as {first} and {second}.",
            format_count(rest.len() as u64)
        ));
    }
}
