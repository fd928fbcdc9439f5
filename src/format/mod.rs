//! One file a format: bytes to and from a profile. Nothing here opens a file or a socket.

pub(crate) mod folded;
mod gzip;
pub(crate) mod heap_v2;
#[cfg(feature = "cli")]
pub(crate) mod jeprof_raw;
pub(crate) mod limits;
mod lines;
pub(crate) mod maps;
pub(crate) mod pprof;
#[cfg(all(test, feature = "cli"))]
mod properties;
#[cfg(feature = "cli")]
pub(crate) mod saved;

use crate::error::Error;

/// Decoders pass their errors up through `Read`.
fn read_error(cause: std::io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io("read it", &cause))
}

/// A build ID becomes part of paths and URLs, so only hex is taken.
fn build_id(text: &str) -> Option<String> {
    let is_hex = (4..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then(|| text.to_ascii_lowercase())
}
