//! Views, drawn for people.

mod escape;
pub(crate) mod flamegraph;
pub(crate) mod holders;
pub(crate) mod report;
