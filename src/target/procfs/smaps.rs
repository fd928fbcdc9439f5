//! What kinds of mapping a process's anonymous memory is in.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::text::field;

/// Anonymous memory, split by the one mark that jemalloc leaves on its mappings: `MAP_NORESERVE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AnonymousMappings {
    /// The address space that bears the mark.
    marked_size: u64,
    /// The resident bytes that do not.
    unmarked_resident: u64,
}

impl AnonymousMappings {
    /// The kernel walks the page tables for this, so it takes longer the larger the process is.
    pub(crate) fn read(proc_dir: &Path) -> io::Result<Self> {
        Self::parse(BufReader::new(File::open(proc_dir.join("smaps"))?))
    }

    fn parse(smaps: impl BufRead) -> io::Result<Self> {
        let mut sums = Self::default();
        let (mut size, mut resident) = (0, 0);
        for line in smaps.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            size = field(&line, "Size:").unwrap_or(size);
            resident = field(&line, "Anonymous:").unwrap_or(resident);
            match line.strip_prefix("VmFlags:") {
                Some(flags) if flags.split(' ').any(|flag| flag == "nr") => sums.marked_size += size * 1024,
                Some(_) => sums.unmarked_resident += resident * 1024,
                None => {}
            }
        }
        Ok(sums)
    }

    /// Resident bytes that cannot be jemalloc's. With overcommit off, jemalloc marks nothing; then the
    /// marked mappings are too small to hold what it has `mapped`, and nothing is certain.
    pub(crate) fn surely_foreign(&self, mapped: u64) -> u64 {
        if self.marked_size >= mapped - mapped / 8 { self.unmarked_resident } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_without_the_mark_are_foreign_only_if_jemalloc_uses_it() {
        let smaps = "7f00-7f10 rw-p 00000000 00:00 0\nSize: 800 kB\nAnonymous: 100 kB\nVmFlags: rd wr mr mw me nr \n\
                     7f10-7f20 rw-p 00000000 00:00 0\nSize: 400 kB\nAnonymous: 300 kB\nVmFlags: rd wr mr mw me ac \n";
        let mappings = AnonymousMappings::parse(smaps.as_bytes()).unwrap();
        assert_eq!(mappings.surely_foreign(800 << 10), 300 << 10);
        assert_eq!(mappings.surely_foreign(1_200 << 10), 0);
    }
}
