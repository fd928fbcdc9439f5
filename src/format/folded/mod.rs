//! Folded stacks: `root;child;leaf 1234`, one stack a line, as flamegraph.pl reads them.

#[cfg(feature = "cli")]
mod frames;
#[cfg(feature = "cli")]
pub(super) mod line;
#[cfg(feature = "cli")]
pub(super) mod read;

use std::io::{self, Write};

use crate::profile::View;
use crate::profile::names::NamedStacks;

/// Stacks start at the root, or at the leaf if `reverse`.
pub(crate) fn write(view: &View, reverse: bool) -> Vec<u8> {
    let mut text = Vec::new();
    // Writing to a `Vec` cannot fail.
    let _ = write_to(view, reverse, &mut text);
    text
}

/// The text can be a hundred times the size of the profile, and this does not hold it.
pub(crate) fn write_to(view: &View, reverse: bool, out: &mut dyn Write) -> io::Result<()> {
    let stacks = NamedStacks::new(view, reverse);
    // The format has no escapes, and a type such as `[u8; 4]` must not split its frame.
    let names: Vec<String> =
        stacks.names.iter().map(|(name, _)| name.replace(';', ":").replace(char::is_control, " ")).collect();
    let mut line = Vec::new();
    for row in &stacks.rows {
        line.clear();
        for (depth, name) in stacks.stack(row).enumerate() {
            if depth > 0 {
                line.push(b';');
            }
            line.extend_from_slice(names[name as usize].as_bytes());
        }
        writeln!(line, " {}", row.value)?;
        out.write_all(&line)?;
    }
    Ok(())
}
