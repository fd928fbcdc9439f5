//! Lets a scan see this process.
#![allow(dead_code)]

mod heap;
#[cfg(all(test, jemalloc))]
mod heap_tests;
#[cfg(jemalloc)]
mod jemalloc_heap;
mod memory;
#[cfg(jemalloc)]
mod progress;
