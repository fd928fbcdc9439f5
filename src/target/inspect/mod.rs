//! Reads a process's memory and its layout through the kernel, for this process and for others alike.

pub(crate) mod areas;
#[cfg(target_env = "gnu")]
pub(crate) mod glibc_start;
pub(crate) mod memory;
#[cfg(target_env = "gnu")]
pub(crate) mod progress;
pub(crate) mod segments;
pub(crate) mod thread_state;
pub(crate) mod writable;
