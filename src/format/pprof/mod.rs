//! Google's pprof format: a gzipped protocol buffer.

mod notes;
pub(crate) mod proto;
mod read;
mod write;

pub(crate) use self::read::read;
pub(crate) use self::write::{write, write_for_scrapers, write_within};
