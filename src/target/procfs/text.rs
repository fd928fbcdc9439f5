//! Reads the kernel's text files.

/// The number after `key` in a file of `key value` lines.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

/// Names of threads and files in /proc are any bytes.
pub(super) fn read_text(path: &std::path::Path) -> std::io::Result<String> {
    std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number that is all of a file.
pub(super) fn read_number(path: &std::path::Path) -> Option<u64> {
    read_text(path).ok()?.trim().parse().ok()
}
