//! How much more this process may map before `RLIMIT_AS` or `RLIMIT_DATA` makes an allocation fail.
//!
//! Nothing here allocates, since it is asked when an allocation might abort the process.

use std::fs::File;
use std::io::Read;

use super::text::field;

/// Each limit's name, its line in /proc/PID/limits, and the field of /proc/PID/status that counts against it.
const LIMITS: [(&str, &str, &str); 2] =
    [("RLIMIT_AS", "Max address space", "VmSize:"), ("RLIMIT_DATA", "Max data size", "VmData:")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressSpace {
    /// The name of the nearer limit.
    pub(crate) limit: &'static str,
    pub(crate) left: u64,
}

impl AddressSpace {
    /// What jemalloc takes beyond the usual where its pages are 64 KiB, as on AArch64. Each size of block has slabs
    /// of its own, and one slab of every size then comes to 13 MiB.
    pub(crate) const FOR_LARGE_PAGES: u64 = if cfg!(target_arch = "x86_64") { 0 } else { 20 << 20 };

    /// `None` if neither limit is set. It is always this process, in which heaplens does its work.
    pub(crate) fn read() -> Option<Self> {
        let mut buffer = [0; 4096];
        let limits = soft_limits(read_into("/proc/self/limits", &mut buffer)?);
        limits.iter().any(Option::is_some).then_some(())?;
        Self::nearest(limits, read_into("/proc/self/status", &mut buffer)?)
    }

    /// The cause of a refusal when next to nothing is left.
    pub(crate) fn shortage(self) -> &'static str {
        match self.limit {
            "RLIMIT_AS" => "hardly any address space is left under RLIMIT_AS",
            _ => "hardly any address space is left under RLIMIT_DATA",
        }
    }

    fn nearest(limits: [Option<u64>; 2], status: &str) -> Option<Self> {
        let spaces = LIMITS.into_iter().zip(limits).filter_map(|((limit, _, used), bytes)| {
            Some(Self { limit, left: bytes?.saturating_sub(field(status, used)? * 1024) })
        });
        spaces.min_by_key(|space| space.left)
    }
}

fn soft_limits(text: &str) -> [Option<u64>; 2] {
    LIMITS.map(|(_, title, _)| {
        text.lines().find_map(|line| line.strip_prefix(title)?.split_ascii_whitespace().next()?.parse().ok())
    })
}

/// Without the first line, which is a heading or a name of any bytes.
fn read_into<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    str::from_utf8(&buffer[memchr::memchr(b'\n', &buffer[..length])?..length]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearer_soft_limit_counts() {
        let left = |data: &str, all: &str| {
            let limits =
                format!("Max data size  {data}  unlimited  bytes\nMax address space  {all}  99999  bytes\n");
            let space = AddressSpace::nearest(soft_limits(&limits), "VmSize:\t 8 kB\nVmData:\t 2 kB\n");
            space.map(|space| (space.limit, space.left))
        };
        assert_eq!(left("unlimited", "unlimited"), None);
        assert_eq!(left("4096", "9216"), Some(("RLIMIT_AS", 1024)));
        assert_eq!(left("1024", "9216"), Some(("RLIMIT_DATA", 0)));
    }
}
