//! One file a format: bytes to and from a profile, with no I/O.

pub(crate) mod folded;
pub(crate) mod heap_v2;
pub(crate) mod maps;
pub(crate) mod pprof;
