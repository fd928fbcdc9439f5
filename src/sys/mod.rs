//! Everything that touches jemalloc, the stack, signals or the kernel. All `unsafe` lives here.
#![allow(unsafe_code)]

#[cfg(all(profiling, feature = "cli"))]
pub(crate) mod launch;
pub(crate) mod memory;
pub(crate) mod stats;
