//! Reads folded stacks.

use std::io::BufRead;

use hashbrown::HashMap;

use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::lines::Lines;
use crate::profile::{Location, LocationId, Metric, Profile};

/// The format does not say what its numbers count. They are live bytes, unless `metric` names another.
/// If the text `is_cut`, a last line without an ending is left out.
pub(crate) fn read(lines: &mut Lines<impl BufRead>, metric: Option<&str>, is_cut: bool) -> Result<Profile> {
    let name = metric.unwrap_or("inuse_space");
    let mut profile =
        Profile::new(vec![Metric::new(name, if name.ends_with("_space") { "bytes" } else { "count" })]);
    let mut ids: HashMap<Vec<u8>, LocationId> = HashMap::new();
    let mut stack = Vec::new();
    let (mut has_two_columns, mut has_fractions) = (true, false);
    while let Some(line) = lines.next()? {
        if is_remark(line.text) {
            continue;
        }
        let Some((names, value)) = split_line(line.text).filter(|_| line.is_ended || !is_cut) else {
            let number = line.number;
            if lines.next()?.is_some() || profile.samples.len() == 0 {
                return Err(Error::invalid_data(format!(
                    "line {number} is not a folded stack; each line must read like `main;load;parse 1234`"
                )));
            }
            profile.note(format!(
                "The file seems cut off: its last line, {number}, has no whole count and is left out."
            ));
            break;
        };
        has_two_columns &= split_line(names).is_some();
        has_fractions |= line.text[names.len()..].contains(&b'.');

        stack.clear();
        let mut start = 0;
        for end in memchr::memchr_iter(b';', names).chain([names.len()]) {
            let name = names[start..end].trim_ascii();
            start = end + 1;
            if !name.is_empty() {
                let add = || profile.add_location(Location::named(&String::from_utf8_lossy(name)));
                stack.push(*ids.entry_ref(name).or_insert_with(add));
            }
        }
        stack.reverse();
        limits::check_depth(stack.len())?;
        profile.samples.add(&stack, &[], &[value]);
        limits::check_entries(profile.locations.len().max(profile.samples.len()))?;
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

/// A comment, or a ticket's code fence. A name may start with `#` too.
pub(crate) fn is_remark(line: &[u8]) -> bool {
    let is_stack = |(names, _): (&[u8], i64)| names.contains(&b';') || !names.contains(&b' ');
    line.starts_with(b"```")
        || line.starts_with(b"# ")
        || line.starts_with(b"#") && !split_line(line).is_some_and(is_stack)
}

pub(crate) fn split_line(line: &[u8]) -> Option<(&[u8], i64)> {
    let (names, count) = line.split_at(memchr::memrchr2(b' ', b'\t', line)?);
    let count = std::str::from_utf8(&count[1..]).ok()?;
    // Too great a number saturates, and is then refused with the total.
    let rounded =
        || count.parse::<f64>().ok().filter(|count| count.is_finite()).map(|count| count.round() as i64);
    Some((names.trim_ascii_end(), count.parse().ok().or_else(rounded)?))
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
    fn a_bad_line_is_refused_unless_it_is_the_last() {
        assert!(folded("a 1\nb 1,024\nc 1\n").unwrap_err().to_string().starts_with("line 2 "));
        assert!(folded("a 1\nb;c").unwrap().notes[0].contains("cut off"));
        assert!(folded("a 99999999999999999999\n").unwrap_err().to_string().contains("limit"));
    }
}
