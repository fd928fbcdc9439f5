//! Limits the size of a demangler's output.

use std::fmt;

/// A symbol refers back to its own parts, so a short one can stand for a name of gigabytes.
const MAX_NAME_BYTES: usize = 64 << 10;

/// Fails rather than grow beyond [`MAX_NAME_BYTES`].
#[derive(Default)]
pub(super) struct BoundedString(pub(super) String);

impl fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
