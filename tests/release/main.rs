//! What was written against release 0.1.0 keeps working, and what it stored opens whole.
//!
//! Every expectation comes from that release, on which this test also passes. A failure is a break to mend in
//! `src/`. Additions and new wording must pass, so no message is compared. Nothing is shared with the other
//! tests, so that this one need not change when they do. `tests/deploy` evaluates the flake's outputs.
#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod commands;
mod environment;
mod fields;
mod library;
mod routes;
mod run;
mod stored;
mod support;

heaplens::allocator!();
