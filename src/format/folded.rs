//! Folded stacks: `root;child;leaf 1234`, one stack a line, as flamegraph.pl reads them.

use std::io::{self, Write};

use crate::profile::named_stacks::NamedStacks;
use crate::profile::{Profile, View};

/// Stacks start at the root, or at the leaf if `reverse`.
pub(crate) fn write(view: &View, reverse: bool) -> Vec<u8> {
    let mut text = Vec::new();
    // Writing to a `Vec` cannot fail.
    let _ = write_to(view, reverse, &mut text);
    text
}

/// The text is measured first, and the smallest stacks merge until it takes at most `max_bytes`.
pub(crate) fn write_within(view: &View, reverse: bool, max_bytes: u64) -> Vec<u8> {
    let mut length = Length(0);
    let shrunk = view.profile.shrunk_to_fit(usize::MAX, max_bytes, |profile| {
        length.0 = 0;
        let _ = write_metric(profile, view.metric, reverse, &mut length);
        length.0
    });
    let mut text = Vec::with_capacity(length.0 as usize);
    let _ = write_metric(&shrunk, view.metric, reverse, &mut text);
    text
}

/// Streams the text, which can be a hundred times the size of the profile.
pub(crate) fn write_to(view: &View, reverse: bool, out: &mut dyn Write) -> io::Result<()> {
    write_metric(&view.profile, view.metric, reverse, out)
}

fn write_metric(profile: &Profile, metric: usize, reverse: bool, out: &mut dyn Write) -> io::Result<()> {
    let stacks = NamedStacks::of_metric(profile, metric, reverse);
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

/// Counts what is written to it.
struct Length(u64);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::ViewOptions;

    #[test]
    fn folded_text_fits_its_budget_and_keeps_its_total() {
        let names: Vec<String> = (0..500).map(|index| format!("main;{index:040}")).collect();
        let stacks: Vec<(&str, i64)> = names.iter().map(String::as_str).zip(1..).collect();
        let view = View::new(&Profile::of_stacks(&stacks), &ViewOptions::default()).unwrap();
        let text = String::from_utf8(write_within(&view, false, 5_000)).unwrap();
        let total: i64 =
            text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
        assert!((2_500..=5_000).contains(&text.len()) && text.contains(&names[499]));
        assert_eq!(total, 500 * 501 / 2);
    }
}
