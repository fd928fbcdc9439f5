//! The writable mappings that may hold pointers, and that can be read without effect.

use std::io::{self, BufRead, BufReader, Read};

use crate::scan::HiddenRange;

/// The lists are in order, and their ranges apart.
#[derive(Default)]
pub(crate) struct Writable {
    pub(crate) all: Vec<HiddenRange>,
    pub(crate) main_stack: Option<HiddenRange>,
    /// Those that are also private.
    anonymous: Vec<HiddenRange>,
}

impl Writable {
    pub(crate) fn read(maps: impl Read) -> io::Result<Self> {
        let mut writable = Self::default();
        for line in BufReader::new(maps).split(b'\n') {
            writable.add(&String::from_utf8_lossy(&line?));
        }
        Ok(writable)
    }

    pub(crate) fn is_anonymous(&self, address: u64) -> bool {
        let index = self.anonymous.partition_point(|range| range.get().end <= address);
        self.anonymous.get(index).is_some_and(|range| range.get().contains(&address))
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.splitn(6, ' ');
        let ((start, end), permissions) = (fields.next()?.split_once('-')?, fields.next()?);
        let (name, is_private) = (fields.nth(3).unwrap_or("").trim_start(), permissions.ends_with('p'));
        if !permissions.contains('w') || !is_plain_memory(name, is_private) {
            return None;
        }
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        // A mapping that grows between two reads is listed again.
        let start = start.max(self.all.last().map_or(0, |last| last.get().end));
        let range = (start < end).then(|| HiddenRange::new(start..end))?;
        self.all.push(range);
        if name == "[stack]" {
            self.main_stack = Some(range);
        } else if is_private && (name.is_empty() || name.starts_with("[anon:")) {
            self.anonymous.push(range);
        }
        Some(())
    }
}

fn is_plain_memory(name: &str, is_private: bool) -> bool {
    const ANONYMOUS: [&str; 8] =
        ["[heap]", "[stack", "[anon:", "[anon_shmem:", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV"];
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_device =
        starts_with(&["/dev/", "/sys/", "/proc/"]) && !starts_with(&["/dev/shm/", "/dev/hugepages/"]);
    name.is_empty() || starts_with(&ANONYMOUS) || (is_private && name.starts_with('/') && !is_device)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_and_shared_files_are_left_out() {
        let is_listed = |permissions: &str, name: &str| {
            Writable::default().add(&format!("1000-2000 {permissions} 00000000 00:00 0     {name}")).is_some()
        };
        for name in ["", "[heap]", "[anon:pool]", "/srv/a file", "/dev/shm/table"] {
            assert!(is_listed("rw-p", name) && !is_listed("r--p", name), "{name}");
        }
        for name in ["/dev/zero (deleted)", "/memfd:pool (deleted)", "[anon_shmem:pool]"] {
            assert!(is_listed("rw-s", name), "{name}");
        }
        for name in ["/dev/nvidia0", "anon_inode:[io_uring]", "/sys/bus/pci/devices/0/resource0"] {
            assert!(!is_listed("rw-s", name) && !is_listed("rw-p", name), "{name}");
        }
        assert!(!is_listed("rw-s", "/srv/data.mdb"));
    }

    #[test]
    fn a_mapping_that_is_listed_twice_counts_once() {
        let mut writable = Writable::default();
        for range in ["1000-3000", "1000-5000", "2000-4000"] {
            writable.add(&format!("{range} rw-p 00000000 00:00 0"));
        }
        assert_eq!(writable.all, [0x1000..0x3000, 0x3000..0x5000].map(HiddenRange::new));
    }
}
