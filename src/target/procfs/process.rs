//! A process's resident memory.

use std::io;
use std::path::Path;

use super::text::{field, memory_file, read_text};

/// Bytes. The first three add up to RSS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProcessMemory {
    pub(crate) anonymous: u64,
    pub(crate) files: u64,
    pub(crate) shared: u64,
    pub(crate) swapped: u64,
}

impl ProcessMemory {
    /// Cheap: the kernel keeps these as counters.
    pub(crate) fn read(proc_dir: &Path) -> io::Result<Self> {
        let status = read_text(&memory_file(proc_dir, "status"))?;
        let bytes = |key| field(&status, key).map(|kibibytes| kibibytes * 1024);
        let rss = bytes("VmRSS:").ok_or_else(|| io::Error::other("the process has ended"))?;
        Ok(Self {
            // Sandboxes such as gVisor give only the sum.
            anonymous: bytes("RssAnon:").unwrap_or(rss),
            files: bytes("RssFile:").unwrap_or(0),
            shared: bytes("RssShmem:").unwrap_or(0),
            swapped: bytes("VmSwap:").unwrap_or(0),
        })
    }

    pub(crate) fn rss(&self) -> u64 {
        self.anonymous + self.files + self.shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_is_read_whatever_the_process_is_called() {
        let dir = tempfile::tempdir().unwrap();
        let status =
            b"Name:\t\xff\xfe\nVmRSS:\t 70 kB\nRssAnon:\t 40 kB\nRssFile:\t 20 kB\nRssShmem:\t 10 kB\n";
        std::fs::write(dir.path().join("status"), status).unwrap();
        let memory = ProcessMemory::read(dir.path()).unwrap();
        assert_eq!((memory.anonymous, memory.rss()), (40 << 10, 70 << 10));

        std::fs::write(dir.path().join("status"), "Name:\tshop\nState:\tZ (zombie)\n").unwrap();
        assert!(ProcessMemory::read(dir.path()).unwrap_err().to_string().contains("ended"));
    }
}
