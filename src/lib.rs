//! An always-on jemalloc heap profiler.

mod error;
mod format;
mod profile;
mod render;
mod symbols;
mod units;

pub use error::{Error, ErrorKind};
