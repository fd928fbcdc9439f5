//! Takes profiles of a live process.

mod binary_check;
mod finding;
#[cfg(all(profiling, feature = "cli"))]
pub(crate) mod remote;
mod source;

pub(crate) use binary_check::check_binary;
pub(crate) use finding::{Finding, Severity};
pub(crate) use source::{Sampling, Source};
