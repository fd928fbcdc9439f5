//! Google's pprof format: a gzipped protocol buffer.

pub(crate) mod proto;
mod write;

pub(crate) use write::{write, write_for_scrapers};
