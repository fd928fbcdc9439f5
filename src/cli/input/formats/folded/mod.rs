//! Reads folded stacks.

mod frames;
pub(super) mod line;

use std::io::BufRead;

use hashbrown::HashMap;

use self::line::LineKind;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::lines::{Line, Lines};
use crate::profile::{Location, LocationId, Metric, Note, NoteKind, Profile};

/// The format does not say what its numbers count. They are live bytes, unless `metric` names another.
/// If the text `is_cut`, a last line without an ending is left out.
pub(crate) fn read(lines: &mut Lines<impl BufRead>, metric: Option<&str>, is_cut: bool) -> Result<Profile> {
    let name = metric.unwrap_or("inuse_space");
    let mut profile =
        Profile::new(vec![Metric::new(name, if name.ends_with("_space") { "bytes" } else { "count" })]);
    let mut ids: HashMap<Vec<u8>, LocationId> = HashMap::new();
    let (mut stack, mut skipped) = (Vec::new(), SkippedLines::default());
    let (mut has_two_columns, mut has_fractions, mut follows_text) = (true, false, false);
    while let Some(line) = lines.next()? {
        let kind = line::kind(line.text);
        let may_be_wrapped = std::mem::replace(&mut follows_text, kind == LineKind::Text);
        let (names, value) = match kind {
            LineKind::Comment => continue,
            LineKind::Stack(names, value)
                if (line.is_ended || !is_cut) && !(names.is_empty() && may_be_wrapped) =>
            {
                (names, value)
            }
            LineKind::Message | LineKind::Text if line.is_ended || kind == LineKind::Message => {
                skipped.add(line);
                continue;
            }
            _ => {
                let number = line.number;
                if lines.next()?.is_some() || profile.samples.len() == 0 {
                    return Err(not_a_stack(number));
                }
                let text = format!(
                    "The file seems cut off: its last line, {number}, has no whole count and is left out."
                );
                profile.note(Note::new(NoteKind::LostStacks, text));
                break;
            }
        };
        has_two_columns &= line::split_count(names).is_some_and(|(names, _)| !names.is_empty());
        has_fractions |= line.text[names.len()..].contains(&b'.');

        stack.clear();
        for frame in frames::split(names) {
            stack.push(ids.get(frame).copied().unwrap_or_else(|| add_frame(frame, &mut ids, &mut profile)));
        }
        stack.reverse();
        limits::check_depth(stack.len())?;
        profile.samples.add(&stack, &[], &[value]);
        limits::check_entries(ids.len().max(profile.samples.len()))?;
    }
    if let Some((number, text)) = skipped.first {
        if profile.samples.len() == 0 {
            return Err(not_a_stack(number));
        }
        profile.note(match skipped.count {
            1 => format!("1 line is not a folded stack, and is skipped: line {number}, {text:?}."),
            count => format!(
                "{count} lines are not folded stacks, and are skipped. The first is line {number}, {text:?}."
            ),
        });
    }
    if has_two_columns && profile.samples.len() > 0 {
        profile.note(
            "Every line ends in two numbers, and only the last is read as its count. If this is the output of \
             difffolded.pl, give its two inputs to `heaplens diff`.",
        );
    }
    if has_fractions {
        profile.note("Counts with a decimal point were rounded to whole numbers.");
    }
    limits::check_totals(&profile)?;
    Ok(profile)
}

/// Two spellings may give one name, as `read` and `read_[k]` do.
fn add_frame(frame: &[u8], ids: &mut HashMap<Vec<u8>, LocationId>, profile: &mut Profile) -> LocationId {
    let text = String::from_utf8_lossy(frame);
    let name = frames::name(&text);
    let id = *ids.entry_ref(name.as_bytes()).or_insert_with(|| profile.add_location(Location::named(&name)));
    *ids.entry_ref(frame).or_insert(id)
}

fn not_a_stack(number: usize) -> Error {
    Error::invalid_data(format!("line {number} is not a folded stack"))
        .with_fix("each line must read like `main;load;parse 1234`")
}

/// The lines that were skipped.
#[derive(Default)]
struct SkippedLines {
    count: usize,
    first: Option<(usize, String)>,
}

impl SkippedLines {
    fn add(&mut self, line: Line<'_>) {
        const MAX_EXCERPT: usize = 80;
        self.count += 1;
        let excerpt = || String::from_utf8_lossy(line.text).chars().take(MAX_EXCERPT).collect();
        self.first.get_or_insert_with(|| (line.number, excerpt()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(text: &str) -> Result<Profile> {
        read(&mut Lines::new(text.as_bytes()), None, false)
    }

    #[test]
    fn names_may_hold_spaces_and_counts_may_be_negative() {
        let profile = folded("# taken at 12\nmain;<T as U>::f 3\nmain;<T as U>::f\t4\nmain -2\n").unwrap();
        assert_eq!(profile.to_stacks(0), [("main".to_owned(), -2), ("main;<T as U>::f".to_owned(), 7)]);
        assert!(profile.notes.is_empty());
    }

    #[test]
    fn messages_are_counted_and_never_taken_for_stacks() {
        let profile = folded(
            "Using local file /bin/app.\nmain;read_[k] 3\n\
             Argument \"MSWin32\" isn't numeric in numeric eq (==) at /usr/bin/jeprof line 5124.\n\
             addr2line: DWARF error: invalid or unhandled FORM value: 35\nmain;read 4\n 5\noperator new 6\n\
             py-spy> Wrote raw flamegraph data to 'out'. Samples: 100 Errors: 2\n",
        );
        let profile = profile.unwrap();
        let expected =
            [("", 5), ("main;read", 7), ("operator new", 6)].map(|(stack, count)| (stack.to_owned(), count));
        assert_eq!(profile.to_stacks(0), expected);
        assert!(
            matches!(&profile.notes[..], [note] if note.starts_with("4 lines") && note.contains("line 1, \"Using"))
        );
    }

    #[test]
    fn a_damaged_stack_is_never_skipped() {
        for damaged in [
            "main;load",
            "main;load 12 kB",
            "main;load 12Using local file a.",
            "maUsing local file a.",
            "f\n12",
        ] {
            let error = folded(&format!("a;b 1\n{damaged}\na;c 1\n")).unwrap_err();
            assert!(error.to_string().contains("is not a folded stack"), "{damaged}");
        }
    }

    #[test]
    fn a_bad_line_is_refused_unless_it_is_the_last() {
        assert!(folded("a 1\nb 1,024\nc 1\n").unwrap_err().to_string().starts_with("line 2 "));
        assert!(folded("a 1\nb;c").unwrap().notes[0].contains("cut off"));
        assert!(folded("a 99999999999999999999\n").unwrap_err().to_string().contains("limit"));
    }
}
