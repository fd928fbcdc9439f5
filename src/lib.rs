//! An always-on jemalloc heap profiler.

mod analysis;
mod capture;
#[cfg(feature = "cli")]
mod cli;
mod error;
mod format;
mod profile;
mod render;
mod symbols;
mod sys;
mod units;

pub use error::{Error, ErrorKind};

/// What the macro and the binary expand to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "cli")]
    pub use crate::cli::main;
}
