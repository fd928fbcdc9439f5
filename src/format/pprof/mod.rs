//! Google's pprof format: a gzipped protocol buffer.

mod notes;
pub(crate) mod proto;
mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{write, write_for_scrapers, write_within};
