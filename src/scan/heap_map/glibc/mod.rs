//! Maps the heap of glibc's `malloc` from its chunks' headers, without calling it or taking its locks.
//!
//! This rests on these facts of 64-bit glibc, from 2.17 on:
//! - The arenas form a ring through `main_arena`, in libc's data. The main one has the `brk` heap, and each other
//!   one a chain of heaps that are aligned to 64 MiB.
//! - Chunks fill a heap up to the arena's top chunk, or up to two fenceposts. The word before a block has its chunk's
//!   size, and a bit that says whether the chunk before is in use.
//! - Chunks in fast bins and in threads' caches count as used there. From 2.32 on, and in some
//!   builds of older versions, their links are scrambled.
//! - A large block may be a mapping of its own, which begins with a header that says so.
//!
//! What the main arena maps when `brk` fails, or is turned off, cannot be found. Such a heap is refused.

mod arenas;
mod chunks;
mod free_lists;
mod headers;
mod mapped;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use self::walk::{Start, map};
