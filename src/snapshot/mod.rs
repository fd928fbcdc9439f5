//! The heap without HTTP.

mod diff;
mod heap;
mod sites;

pub use self::diff::Diff;
pub use self::heap::{FlamegraphOptions, Snapshot, snapshot};
pub use self::sites::Site;
