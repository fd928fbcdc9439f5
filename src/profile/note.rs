//! Warnings that go with a profile's numbers.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Serialize, Serializer};

/// Whole sentences. Code goes by the kind, so that the wording is free to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub(crate) kind: NoteKind,
    pub(crate) text: String,
}

/// A note needs a kind of its own only if some code acts on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    Other,
    /// Why a view is empty, or lacks stacks, names or lines. Each view works these out anew.
    Gap,
    /// This file gave no symbols. The note is dropped once it does.
    NoNames {
        file_name: String,
    },
    /// The input was cut off, so its totals are too low.
    LostStacks,
}

impl Note {
    pub(crate) fn new(kind: NoteKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    /// For a change, when only its start had this note.
    pub(crate) fn of_earlier_profile(&self) -> Self {
        Self::new(self.kind.clone(), format!("In the earlier profile: {}", self.text))
    }

    /// `why` is whole sentences, or ends like one.
    pub(crate) fn no_names(file_name: &str, why: impl fmt::Display) -> Self {
        Self::new(
            NoteKind::NoNames { file_name: file_name.to_owned() },
            format!("No names from {file_name}: {why}"),
        )
    }
}

impl From<String> for Note {
    fn from(text: String) -> Self {
        Self::new(NoteKind::Other, text)
    }
}

impl From<&str> for Note {
    fn from(text: &str) -> Self {
        Self::new(NoteKind::Other, text)
    }
}

impl Deref for Note {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// Lets a list of notes be joined.
impl Borrow<str> for Note {
    fn borrow(&self) -> &str {
        &self.text
    }
}

/// In JSON a note is its text.
impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}
