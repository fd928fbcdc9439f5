//! Google's pprof format: a gzipped protocol buffer.

mod notes;
mod proto;
mod read;
mod sample_writer;
mod write;

pub(crate) use self::read::read;
pub(crate) use self::write::{
    SCRAPER_MAX_BYTES, SCRAPER_MAX_SAMPLES, write, write_and_measure, write_for_scrapers, write_within,
};
