//! The line in /proc/PID/stat, of a process or of a thread.

use std::io;
use std::path::Path;

use super::text::read_text;

/// The fields behind the name, which may itself hold any bytes.
pub(crate) struct StatLine(String);

impl StatLine {
    pub(crate) fn read(dir: &Path) -> io::Result<Self> {
        Ok(Self::parse(&read_text(&dir.join("stat"))?))
    }

    pub(crate) fn parse(text: &str) -> Self {
        Self(text.rsplit(')').next().unwrap_or_default().to_owned())
    }

    pub(crate) fn state(&self) -> Option<char> {
        self.0.trim_start().chars().next()
    }

    /// A field by its number in proc(5), from 4 on. Zero if it is missing.
    pub(crate) fn number(&self, field: usize) -> u64 {
        self.0.split_ascii_whitespace().nth(field - 3).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}
