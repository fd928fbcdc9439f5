//! Folded stacks: `root;child;leaf 1234`, one stack a line, as flamegraph.pl reads them.

use std::io::Write;

use crate::profile::View;
use crate::profile::names::NamedStacks;

/// Stacks start at the root, or at the leaf if `reverse`.
pub(crate) fn write(view: &View, reverse: bool) -> Vec<u8> {
    let stacks = NamedStacks::new(view, reverse);
    // The format has no escapes, and a type such as `[u8; 4]` must not split its frame.
    let names: Vec<String> =
        stacks.names.iter().map(|(name, _)| name.replace(';', ":").replace(char::is_control, " ")).collect();
    let mut text = Vec::new();
    for row in &stacks.rows {
        for (depth, &name) in stacks.stack(row).iter().enumerate() {
            if depth > 0 {
                text.push(b';');
            }
            text.extend_from_slice(names[name as usize].as_bytes());
        }
        let _ = writeln!(text, " {}", row.value);
    }
    text
}
