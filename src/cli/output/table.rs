//! Columns of text for a terminal.

use std::fmt::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Align {
    Left,
    Right,
}

/// How a row looks where there is colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Quiet,
    Bad,
    Good,
    Caution,
}

/// A column with nothing under its heading is left out.
pub(crate) struct Table {
    aligns: Vec<Align>,
    rows: Vec<(Tone, Vec<String>)>,
    has_headings: bool,
}

/// Writes text so that a terminal shows it and does not obey it.
pub(crate) struct Printable<'a>(pub(crate) &'a str);

impl Tone {
    pub(crate) fn paint(self, text: &str, colour: bool) -> String {
        let code = match self {
            Self::Strong if colour => "1",
            Self::Quiet if colour => "2",
            Self::Bad if colour => "31",
            Self::Good if colour => "32",
            Self::Caution if colour => "33",
            _ => return text.to_owned(),
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

impl Table {
    pub(crate) fn new(columns: &[(&str, Align)]) -> Self {
        let aligns: Vec<Align> = columns.iter().map(|(_, align)| *align).collect();
        let mut table = Self { has_headings: true, ..Self::without_headings(&aligns) };
        table.row(Tone::Strong, columns.iter().map(|(heading, _)| heading));
        table
    }

    pub(crate) fn without_headings(aligns: &[Align]) -> Self {
        Self { aligns: aligns.to_vec(), rows: Vec::new(), has_headings: false }
    }

    /// Cells may hold any text.
    pub(crate) fn row(&mut self, tone: Tone, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut cells: Vec<String> =
            cells.into_iter().map(|cell| Printable(cell.as_ref()).to_string()).collect();
        cells.resize(self.aligns.len(), String::new());
        self.rows.push((tone, cells));
    }

    pub(crate) fn render(&self, colour: bool) -> String {
        // One long name overflows its own row, and does not push the next column off every row.
        const WIDEST: usize = 64;
        let width = |column: usize| {
            let lengths = self.rows.iter().map(|(_, cells)| cells[column].chars().count());
            let is_used = lengths.clone().skip(self.has_headings.into()).any(|length| length > 0);
            is_used.then(|| lengths.filter(|length| *length <= WIDEST).max().unwrap_or(0))
        };
        let widths: Vec<Option<usize>> = (0..self.aligns.len()).map(width).collect();
        let mut text = String::new();
        for (tone, cells) in &self.rows {
            let mut line = String::new();
            for ((cell, align), width) in cells.iter().zip(&self.aligns).zip(&widths) {
                let _ = match (align, *width) {
                    (_, None) => Ok(()),
                    (Align::Left, Some(width)) => write!(line, "{cell:<width$}  "),
                    (Align::Right, Some(width)) => write!(line, "{cell:>width$}  "),
                };
            }
            let _ = writeln!(text, "{}", tone.paint(line.trim_end(), colour));
        }
        text
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            f.write_char(if character.is_control() || reorders {
                char::REPLACEMENT_CHARACTER
            } else {
                character
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_of_only_long_cells_is_shown() {
        let (mut table, long) = (Table::without_headings(&[Align::Left; 2]), "x".repeat(100));
        table.row(Tone::Plain, ["a", &long]);
        assert_eq!(table.render(false), format!("a  {long}\n"));
    }

    #[test]
    fn columns_line_up_and_escapes_are_disarmed() {
        let mut table = Table::new(&[("SIZE", Align::Right), ("UNUSED", Align::Left), ("NAME", Align::Left)]);
        table.row(Tone::Bad, ["±1", "", "a\x1b[2J"]);
        assert_eq!(table.render(false), "SIZE  NAME\n  ±1  a\u{fffd}[2J\n");
        assert!(table.render(true).contains("\x1b[31m  ±1"));
    }
}
