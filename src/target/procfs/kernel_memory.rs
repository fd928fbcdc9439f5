//! How much of a cgroup's kernel memory cannot be reclaimed: socket buffers, pipes, page tables and stacks.
//! The rest is caches of names and inodes, which the kernel drops before it kills.

use std::path::Path;

use super::text::{field, read_number, read_text};
use crate::units::MIB;

/// The kernel's own value of `net.core.wmem_max`, which older kernels hide from containers.
const USUAL_SEND_BUFFER: u64 = 212_992;

/// `stat` is the text of memory.stat, and `usage` is memory.current.
pub(super) fn pinned_in_v2(stat: &str, usage: u64) -> u64 {
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| field(stat, key)).sum::<u64>();
    match (field(stat, "kernel"), field(stat, "anon")) {
        // `sock` is TCP and UDP. The buffers of Unix sockets and of pipes are in `kernel`, and in none of its parts.
        (Some(kernel), _) => kernel.saturating_sub(sum(&["slab_reclaimable"])) + sum(&["sock"]),
        // Before Linux 5.18, they are what nothing else accounts for.
        (None, Some(_)) => usage.saturating_sub(sum(&["anon", "file", "swapcached", "slab_reclaimable"])),
        (None, None) => 0,
    }
}

/// v1 has one number for buffers and caches. It counts as far as something shows that it may be no cache: the size
/// of the page tables, the Unix sockets that are open, or all caches of the machine being smaller.
/// TCP buffers are not charged to v1's limit.
pub(super) fn pinned_in_v1(cgroup_dir: &Path, proc_dir: &Path, anonymous: u64) -> u64 {
    let total = read_number(&cgroup_dir.join("memory.kmem.usage_in_bytes")).unwrap_or(0);
    let tables_and_stacks = anonymous / 256 + 2 * MIB;
    if total <= tables_and_stacks {
        return total;
    }
    let machine = proc_dir.parent().unwrap_or(proc_dir);
    let caches = read_text(&machine.join("meminfo")).ok().and_then(|text| field(&text, "SReclaimable:"));
    let beyond_caches = caches.map_or(0, |kibibytes| total.saturating_sub(kibibytes * 1024));
    // The kernel doubles the size that a program asks for.
    let per_socket = 2 * read_number(&machine.join("sys/net/core/wmem_max")).unwrap_or(USUAL_SEND_BUFFER);
    let in_sockets = count_unix_sockets(proc_dir).saturating_mul(per_socket);
    total.min(beyond_caches.max(in_sockets.saturating_add(tables_and_stacks)))
}

/// In the process's network namespace. Reads lines such as `UNIX-STREAM 1088 43 ...`: a size, then the count.
fn count_unix_sockets(proc_dir: &Path) -> u64 {
    let protocols = read_text(&proc_dir.join("net/protocols")).unwrap_or_default();
    let lines = protocols.lines().filter(|line| line.starts_with("UNIX"));
    lines.filter_map(|line| line.split_ascii_whitespace().nth(2)?.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_counts_buffers_that_no_line_lists_whether_or_not_it_has_their_sum() {
        let stat =
            "anon 400\nfile 100\nkernel_stack 10\nsock 5\nslab_reclaimable 40\nslab_unreclaimable 15\n";
        assert_eq!(pinned_in_v2(&format!("{stat}kernel 365\n"), 870), 330);
        assert_eq!(pinned_in_v2(stat, 870), 330);
        assert_eq!(pinned_in_v2("", 870), 0);
    }

    #[test]
    fn v1_counts_what_sockets_can_hold_and_not_a_cache_of_names() {
        let pinned_mib = |sockets: u64, caches_mib: u64| {
            let root = tempfile::tempdir().unwrap();
            let write = |name: &str, text: String| std::fs::write(root.path().join(name), text).unwrap();
            std::fs::create_dir_all(root.path().join("7/net")).unwrap();
            write("memory.kmem.usage_in_bytes", format!("{}\n", 90 * MIB));
            write("meminfo", format!("SReclaimable: {} kB\n", caches_mib << 10));
            write(
                "7/net/protocols",
                format!("TCP 2368 900 0\nUNIX-STREAM 1088 {sockets} -1\nUNIX 1088 0 -1\n"),
            );
            pinned_in_v1(root.path(), &root.path().join("7"), 0) / MIB
        };
        assert_eq!([pinned_mib(800, 500), pinned_mib(0, 500), pinned_mib(0, 20)], [90, 2, 70]);
    }
}
