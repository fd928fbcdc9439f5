//! Views, drawn for people.

pub(crate) mod flamegraph;
pub(crate) mod report;

use std::fmt;

/// Writes text so that it stays text in SVG and HTML, in elements and in quoted attributes.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = 0;
        for (at, character) in self.0.char_indices() {
            let replacement = match character {
                '&' => "&amp;",
                '<' => "&lt;",
                '>' => "&gt;",
                '"' => "&quot;",
                '\'' => "&#39;",
                // XML has no way to write these.
                '\u{fffe}' | '\u{ffff}' => "\u{fffd}",
                _ if character.is_control() => "\u{fffd}",
                _ => continue,
            };
            f.write_str(&self.0[written..at])?;
            f.write_str(replacement)?;
            written = at + character.len_utf8();
        }
        f.write_str(&self.0[written..])
    }
}
