//! Reads the kernel's text files.

/// The number after `key` in a file of `key value` lines.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

/// A file about the memory of a process. Once its main thread has exited, only the other threads have it.
pub(super) fn memory_file(proc_dir: &std::path::Path, name: &str) -> std::path::PathBuf {
    let has_memory =
        |dir: &std::path::Path| read_text(&dir.join("statm")).is_ok_and(|pages| !pages.starts_with("0 "));
    if has_memory(proc_dir) {
        return proc_dir.join(name);
    }
    let threads = std::fs::read_dir(proc_dir.join("task")).into_iter().flatten().flatten();
    threads.map(|thread| thread.path()).find(|dir| has_memory(dir)).as_deref().unwrap_or(proc_dir).join(name)
}

/// Names of threads and files in /proc are any bytes.
pub(super) fn read_text(path: &std::path::Path) -> std::io::Result<String> {
    std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number that is all of a file.
pub(super) fn read_number(path: &std::path::Path) -> Option<u64> {
    read_text(path).ok()?.trim().parse().ok()
}
