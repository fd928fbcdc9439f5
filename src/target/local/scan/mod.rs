//! Lets a scan see this process.
#![allow(dead_code)]

#[cfg(target_env = "gnu")]
mod glibc_heap;
mod heap;
#[cfg(all(test, jemalloc))]
mod heap_tests;
#[cfg(jemalloc)]
mod jemalloc_heap;
mod memory;
#[cfg(target_env = "gnu")]
mod progress;
