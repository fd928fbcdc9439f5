//! An always-on heap profiler. It answers one question: what is eating this process's memory,
//! right now?
//!
//! ```no_run
//! heaplens::allocator!();
//!
//! fn main() -> Result<(), heaplens::Error> {
//!     heaplens::serve("127.0.0.1:9334")?;
//!     // The application goes here.
//!     Ok(())
//! }
//! ```
//!
//! <http://127.0.0.1:9334> then shows a leak verdict, where the memory is, and a flamegraph.
//! [`Config`] has the settings and a tower service for the application's own router. [`snapshot()`] gives
//! the heap without HTTP, and [`measure()`] the exact bytes of a closure, for tests. [`allocator!`] can also wrap
//! an allocator other than jemalloc.
//!
//! # Features
//!
//! Applications want `default-features = false`, which has every route.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tracing` | `SpanLayer`, `SpanFieldsLayer`, and tracking reports as `tracing` events |
//! | `inferno` | `renderer=inferno`: the classic flamegraph |
//! | `unprefixed` | jemalloc also replaces C's `malloc`, so what C libraries allocate is seen |
//! | `jemalloc_pprof` (default) | Sampling is switched through that crate's `PROF_CTL`; pins tikv-jemallocator to 0.7 |
//! | `cli` (default) | The `heaplens` command |

// Without jemalloc some of the crate is never reached, and without profiling most of it.
#![cfg_attr(not(jemalloc), allow(dead_code, unused_imports))]

mod analysis;
mod calendar;
#[cfg(feature = "cli")]
mod cli;
mod clock;
mod config;
mod error;
mod finding;
mod format;
mod http;
mod macros;
mod measure;
mod monitor;
mod profile;
mod render;
mod scan;
mod snapshot;
#[cfg(feature = "tracing")]
mod span_layer;
mod symbols;
mod sync;
mod target;
mod units;

pub use config::Config;
pub use error::{Error, ErrorKind};
pub use http::{Server, Service};
pub use measure::{Amount, Usage, measure};
pub use snapshot::{Diff, FlamegraphOptions, Site, Snapshot, snapshot};
#[cfg(feature = "tracing")]
pub use span_layer::{SpanFieldsLayer, SpanLayer};

/// Serves every route on heaplens' own threads, and returns at once. It works inside or outside a tokio
/// runtime.
///
/// `HEAPLENS_LISTEN` overrides `address`; `off` there serves nothing and stops sampling. If the process
/// cannot be profiled, the server still starts: the cause is logged, and `/status` gives the fix.
///
/// ```
/// # fn main() -> Result<(), heaplens::Error> {
/// let server = heaplens::serve("127.0.0.1:0")?;
/// println!("heap profiles at http://{}", server.local_addr());
/// server.shutdown();
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// The address cannot be listened on, or a `HEAPLENS_` variable cannot be used.
pub fn serve(address: impl std::net::ToSocketAddrs) -> Result<Server, Error> {
    Config::new().serve(address)
}

/// Makes the manual's Rust examples tests.
#[cfg(all(doctest, feature = "tracing"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/in-tests.md")]
#[doc = include_str!("../docs/tracking.md")]
struct Manual;

/// What the macro and the binary expand to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(all(jemalloc, feature = "cli"))]
    pub use crate::cli::CommandAllocator;
    #[cfg(feature = "cli")]
    pub use crate::cli::main;
    #[cfg(profiling)]
    pub use crate::target::local::setup::before_main_on;
    #[cfg(jemalloc)]
    pub use crate::target::local::{
        jemalloc::allocator::{ALLOCATOR, Allocator, PREFIXED_OPTIONS, UNPREFIXED_OPTIONS},
        setup::before_main,
    };
    #[cfg(profiling)]
    pub use heaplens_recorder::Recorded;
}
