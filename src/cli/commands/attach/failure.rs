//! Why `heaplens attach` gave no profile.

use crate::error::Error;

#[cfg_attr(not(all(jemalloc, target_arch = "x86_64")), allow(dead_code))]
pub(super) enum Failure {
    /// The process cannot be attached to.
    Refused(Error),
    Other(Error),
}
