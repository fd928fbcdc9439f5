//! The `heaplens` command, and all that only it needs.

#[cfg(profiling)]
mod allocator;
mod commands;
mod demo;
mod input;
#[cfg(profiling)]
mod launch;
mod linkage;
mod listen;
mod output;
mod ranking;
#[cfg(profiling)]
mod remote;
mod stop_signal;

#[cfg(profiling)]
pub use self::allocator::CommandAllocator;
pub use self::commands::main;
