//! `heaplens run` and `heaplens attach`, on real programs.
#![cfg(all(feature = "cli", jemalloc))]

mod advice;
mod allocators;
#[cfg(target_arch = "x86_64")]
mod attach;
mod capabilities;
mod channel;
#[path = "../common/mod.rs"]
mod common;
mod container;
mod libraries;
mod memory;
mod profiles;
mod refusals;
mod servers;
mod support;
mod transparency;
mod workers;
