//! Maps jemalloc's heap from its own records, without calling it or taking its locks.
//!
//! This rests on these facts of jemalloc 5.3 and 5.4, and [`Walker::new`] tries them on blocks whose state is known:
//! - All that it has mapped for blocks is divided into extents. A radix tree leads from an extent's first and last
//!   page to its record, which stays in place while any block in the extent is live.
//! - An extent in use is one block, or a slab of equal slots with a bit for each free one.
//! - Blocks in a thread's cache count as used there. Each arena has a ring of its threads' caches.
//! - All else that it maps is in the chain of blocks of some arena's "base".

mod bases;
mod caches;
mod extent;
mod tree;
#[allow(
    dead_code,
    reason = "only the command reads another process, but jemalloc's layout stays in this folder"
)]
pub(crate) mod usage;
mod walk;

pub(crate) use self::extent::SizeClasses;
pub(crate) use self::walk::{Probe, ProbeState, Start, Walker};
