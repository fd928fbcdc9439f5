//! Where the heap's blocks begin and end, and which are live.

mod builder;
mod cached_memory;
pub(crate) mod glibc;
pub(crate) mod jemalloc;
mod map;
mod page_table;
mod pieces;
mod ranges;

pub(crate) use self::map::{Block, HeapMap};

#[cfg(test)]
mod tests;
