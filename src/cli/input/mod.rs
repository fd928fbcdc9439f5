//! From a file, a pipe or a URL to a profile with names.

pub(super) mod client;
mod debuginfod;
pub(super) mod fetch;
mod formats;
pub(super) mod loader;
pub(super) mod scan;
pub(super) mod symbols;
pub(super) mod url;
