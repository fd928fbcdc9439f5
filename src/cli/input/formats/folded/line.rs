//! Tells a folded stack from the other lines that end up in such a file, as with `2>&1`.

/// How the messages of jeprof, py-spy, bpftrace, inferno and perf start. Some end in a number.
const MESSAGES: [&str; 12] = [
    "Using local file ",
    "Fetching /",
    "Wrote profile to ",
    "Adjusting heap profiles ",
    "Heap version ",
    "py-spy> ",
    "Attaching ",
    "Filtering for events of type",
    "[INFO ",
    "[WARN ",
    "[ perf record: ",
    "Processed ",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LineKind<'a> {
    /// Its frames, and its count. jeprof and py-spy write a stack without frames as a count alone.
    Stack(&'a [u8], i64),
    /// A comment, or a ticket's code fence.
    Comment,
    /// What a tool is known to print.
    Message,
    /// Any other text with no sign of a stack.
    Text,
    /// It has the frames or the count of a stack, but is not a whole one.
    Damaged,
}

pub(crate) fn kind(line: &[u8]) -> LineKind<'_> {
    let stack = split_count(line);
    // A name may start with `#` too.
    let is_frame_name = || stack.is_some_and(|(names, _)| names.contains(&b';') || !names.contains(&b' '));
    if line.starts_with(b"```") || line.starts_with(b"# ") || line.starts_with(b"#") && !is_frame_name() {
        return LineKind::Comment;
    }
    match stack {
        Some((names, count)) if has_frames(names) || !is_message(line) => LineKind::Stack(names, count),
        _ if is_message(line) && !has_frames(line) => LineKind::Message,
        _ if has_frames(line) || has_malformed_count(line) || is_interrupted(line) => LineKind::Damaged,
        _ => LineKind::Text,
    }
}

/// Whether `text` has a `;` that separates frames. In a sentence, a space would follow it.
pub(crate) fn has_frames(text: &[u8]) -> bool {
    memchr::memchr_iter(b';', text).any(|index| text.get(index + 1).is_some_and(|&next| next != b' '))
}

pub(crate) fn split_count(line: &[u8]) -> Option<(&[u8], i64)> {
    let (names, count) = line.split_at(memchr::memrchr2(b' ', b'\t', line).map_or(0, |space| space + 1));
    let count = std::str::from_utf8(count).ok()?;
    // Too great a number saturates, and is then refused with the total. `line 12.` ends a sentence.
    let rounded = || {
        let number = count.parse::<f64>().ok().filter(|number| number.is_finite() && !count.ends_with('.'));
        number.map(|number| number.round() as i64)
    };
    Some((names.trim_ascii_end(), count.parse().ok().or_else(rounded)?))
}

/// Besides [`MESSAGES`], most messages start like `addr2line: `, `Warning: ` or `[2026-01-02T03:04:05Z WARN
/// `.
fn is_message(line: &[u8]) -> bool {
    let mut words = line.split(|&byte| byte == b' ');
    let first = words.next().unwrap_or_default();
    let is_label =
        first.ends_with(b":") && !first.contains(&b'[') || first.starts_with(b"[2") && first.ends_with(b"Z");
    is_label && words.nth(1).is_some() || MESSAGES.iter().any(|start| line.starts_with(start.as_bytes()))
}

/// Such as `main 1,024` or `main 12k`.
fn has_malformed_count(line: &[u8]) -> bool {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.nth(1).is_some_and(|word| word[0].is_ascii_digit()) && words.next().is_none()
}

/// Standard error is not buffered, so a message may land in the middle of a stack.
fn is_interrupted(line: &[u8]) -> bool {
    memchr::memmem::find(line, MESSAGES[0].as_bytes()).is_some()
}
