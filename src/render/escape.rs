//! Keeps text from a dump or a request from becoming markup.

use std::fmt;

/// Writes text so that it stays text in SVG, in elements and in quoted attributes.
pub(super) struct Escaped<'a>(pub(super) &'a str);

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
                _ if is_unprintable(character) => "\u{fffd}",
                _ => continue,
            };
            f.write_str(&self.0[written..at])?;
            f.write_str(replacement)?;
            written = at + character.len_utf8();
        }
        f.write_str(&self.0[written..])
    }
}

/// For text that another library escapes, and that would let these characters through.
pub(super) fn replace_unprintable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// XML has no way to write most of these.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}')
}
