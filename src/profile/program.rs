//! What is known of a program as a whole.

use std::collections::BTreeSet;

use super::Frame;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    /// Its name gives the program's own crate, and its file the place of the program's sources.
    pub(crate) main: Option<Frame>,
    /// Crates that were built from a registry, a checkout or a vendor directory.
    pub(crate) dependencies: BTreeSet<String>,
    pub(crate) rust: Rust,
    /// jemalloc is built in. This is not stored, and is looked for only where names would not show it.
    pub(crate) has_jemalloc: bool,
}

/// How much of a program is known to be Rust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rust {
    #[default]
    None,
    Part,
    /// Its `main` is, so C in it is a library's.
    Main,
}
