//! The kinds of code that a frame can belong to.

use serde::{Deserialize, Serialize};

/// Ordered from the least to the most interesting place to look for a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    /// An address without a name, or a frame that stands for no code.
    Unnamed,
    /// The language's standard library, and libc.
    Standard,
    Dependency,
    Application,
}
