//! jemalloc's own account of its memory.

/// Bytes, under the names that they have below `stats.` in jemalloc's manual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AllocatorStats {
    pub(crate) allocated: u64,
    pub(crate) active: u64,
    pub(crate) metadata: u64,
    pub(crate) resident: u64,
    pub(crate) mapped: u64,
    pub(crate) retained: u64,
    /// `pdirty` of all arenas: freed, and not yet returned.
    pub(crate) dirty: u64,
    /// `pmuzzy` of all arenas: returned lazily, so still in RSS until the kernel wants it.
    pub(crate) muzzy: u64,
    /// The part of `allocated` that heaplens itself holds.
    pub(crate) own: u64,
}
