//! The `heaplens` command, and all that only it needs.

#[cfg(jemalloc)]
mod allocator;
mod commands;
mod demo;
mod fleet;
#[cfg(all(jemalloc, target_arch = "x86_64"))]
mod inject;
mod input;
#[cfg(jemalloc)]
mod launch;
mod linkage;
mod listen;
mod output;
#[cfg(jemalloc)]
mod remote;
mod stop_signal;

#[cfg(jemalloc)]
pub use self::allocator::CommandAllocator;
pub use self::commands::main;
