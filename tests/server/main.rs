//! The library, from the outside: real jemalloc, real sockets.
#![cfg(jemalloc)]

mod budget;
#[path = "../common/mod.rs"]
mod common;
mod cpu;
#[cfg(feature = "cli")]
mod demo;
mod guards;
mod heap;
mod holder_route;
mod holders;
mod jemalloc;
mod libraries;
mod limits;
mod measure;
mod mounted;
mod peers;
mod pprof;
mod sampler;
mod sandbox;
mod scrapers;
mod settings;
mod snapshots;
#[cfg(feature = "tracing")]
mod span_fields;
#[cfg(feature = "tracing")]
mod spans;
mod stacks;
mod stress;
mod support;
mod tracking;

use self::support::{assert_within_sampling_error, blocks, folded, server};

heaplens::allocator!();

/// What the allocator sets aside when it is asked for 100 bytes.
const USABLE_OF_100: usize = 112;
