//! Google's pprof format: a gzipped protocol buffer.

mod notes;
mod proto;
mod read;
mod sample_writer;
mod write;

pub(crate) use self::read::read;
pub(crate) use self::write::{write, write_for_scrapers, write_within};
