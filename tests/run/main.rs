//! `heaplens run`, on real programs.
#![cfg(all(feature = "cli", jemalloc))]

mod advice;
mod channel;
#[path = "../common/mod.rs"]
mod common;
mod container;
mod libraries;
mod memory;
mod profiles;
mod refusals;
mod support;
mod transparency;
