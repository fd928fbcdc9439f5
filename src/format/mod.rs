//! The formats that a service writes or reads: bytes to and from a profile. Nothing here opens a file or a
//! socket. Those that only the command reads are in `cli/input/formats`.

pub(crate) mod folded;
pub(crate) mod gzip;
pub(crate) mod heap_v2;
pub(crate) mod hex;
pub(crate) mod limits;
pub(crate) mod lines;
pub(crate) mod maps;
pub(crate) mod pprof;
