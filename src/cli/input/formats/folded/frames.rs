//! Splits a folded stack into frames, and strips what other tools add to their names. The format has no
//! escapes.

use std::borrow::Cow;

/// Kernel, JIT, inlined and waker frames from stackcollapse-perf.pl and inferno, and async-profiler's
/// interpreted and C1 frames. They choose a colour, and are no part of the name.
const ANNOTATIONS: [&str; 6] = ["_[k]", "_[j]", "_[i]", "_[w]", "_[0]", "_[1]"];

/// Root first. jeprof does not escape the `;` of a Rust array type, so that one is no separator.
pub(super) fn split(stack: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut start, mut counted, mut open_brackets) = (0, 0, 0_isize);
    let frames = memchr::memchr_iter(b';', stack).chain([stack.len()]).filter_map(move |end| {
        if is_array_length(stack.get(end + 1..).unwrap_or_default()) {
            let count = |bracket| memchr::memchr_iter(bracket, &stack[counted..end]).count() as isize;
            open_brackets += count(b'[') - count(b']');
            counted = end;
            if open_brackets > 0 {
                return None;
            }
        }
        let frame = stack[start..end].trim_ascii();
        (start, counted, open_brackets) = (end + 1, end + 1, 0);
        Some(frame)
    });
    frames.filter(|frame| !frame.is_empty())
}

/// Such as ` 32]`, ` N]` or `32]`.
fn is_array_length(text: &[u8]) -> bool {
    matches!(text.first(), Some(b' ' | b'0'..=b'9'))
        && memchr::memchr3(b']', b'[', b';', text).is_some_and(|index| text[index] == b']')
}

pub(super) fn name(frame: &str) -> Cow<'_, str> {
    let unmarked =
        ANNOTATIONS.iter().find_map(|mark| frame.strip_suffix(mark)).filter(|name| !name.is_empty());
    let name = without_offset(unmarked.unwrap_or(frame));
    // These two are how jeprof writes a frame that it could not name.
    if name.len() == 16 && name.starts_with("00") && name.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        format!("0x{:0>1}", name.trim_start_matches('0')).into()
    } else if matches!(name.trim_end_matches("[inline]"), "??" | "??:0" | "??:?") {
        "[unknown]".into()
    } else {
        with_array_types(name)
    }
}

/// bpftrace writes `function+123`. An offset in hex stays, because `module+0x7b` has no other name.
fn without_offset(frame: &str) -> &str {
    match frame.rsplit_once('+') {
        Some((name, offset)) if !name.is_empty() && !name.ends_with('+') && is_number(offset) => name,
        _ => frame,
    }
}

/// Restores `[u8; 32]` from `[u8: 32]`, which is how some writers, ours among them, avoid the `;`.
fn with_array_types(frame: &str) -> Cow<'_, str> {
    let mut name = Cow::Borrowed(frame);
    let Some(bracket) = frame.find('[') else { return name };
    for (index, _) in frame.match_indices(": ").filter(|(index, _)| *index > bracket) {
        let rest = frame[index + 2..].trim_start_matches(|digit: char| digit.is_ascii_digit());
        if rest.starts_with(']') && rest.len() < frame.len() - index - 2 {
            name.to_mut().replace_range(index..=index, ";");
        }
    }
    name
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_frames_give_their_functions() {
        for (stack, expected) in [
            ("main;<[u8; 32] as Digest>::expand;f", "main|<[u8; 32] as Digest>::expand|f"),
            ("Vec<[[u8; 4]; N]>::push;g<[u8;2], [T; 3]>", "Vec<[[u8; 4]; N]>::push|g<[u8;2], [T; 3]>"),
            ("main;<[u8: 32] as Digest>::expand;[pool: a]", "main|<[u8; 32] as Digest>::expand|[pool: a]"),
            ("a; operator[]; [unknown];[cut;b", "a|operator[]|[unknown]|[cut|b"),
            ("00007f3a5c029d8f;??:0;main", "0x7f3a5c029d8f|[unknown]|main"),
            (
                "java;Map.put_[j];Map.hash_[i];Map.get_[0];byte[]_[i];read_[k]",
                "java|Map.put|Map.hash|Map.get|byte[]|read",
            ),
            ("main+52;operator+;operator++12;app+0x7b", "main|operator+|operator++12|app+0x7b"),
            ("<module> (app.py:12);load (db/rows.py:7)", "<module> (app.py:12)|load (db/rows.py:7)"),
        ] {
            let names: Vec<_> =
                split(stack.as_bytes()).map(|frame| name(str::from_utf8(frame).unwrap())).collect();
            assert_eq!(names.join("|"), expected);
        }
    }
}
