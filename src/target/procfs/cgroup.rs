//! The memory cgroup of a process, v1 or v2.

use std::path::{Path, PathBuf};

use super::kernel_memory::{pinned_in_v1, pinned_in_v2};
use super::text::{field, read_number, read_text};

/// v1 writes "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    /// The text of /proc/PID/cgroup that led here.
    memberships: String,
    proc_dir: PathBuf,
    is_v2: bool,
    /// The process's own directory, then its ancestors as far as they are mounted.
    dirs: Vec<PathBuf>,
}

/// Bytes, for the cgroup that has least left under its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CgroupMemory {
    pub(crate) version: u8,
    /// The nearer of the limit that kills, and of `memory.high`, at which the kernel all but stops the process.
    pub(crate) limit: Option<u64>,
    /// `limit` is `memory.high`.
    pub(crate) is_high: bool,
    /// If so, what is left under the limit that kills, which may be another cgroup's.
    pub(crate) left_under_max: Option<u64>,
    pub(crate) usage: u64,
    pub(crate) anonymous: u64,
    /// File pages, which the kernel drops before it kills.
    pub(crate) page_cache: u64,
    /// The part of `page_cache` that is locked in memory, and so stays.
    pub(crate) locked_files: u64,
    /// tmpfs and shared memory, which it cannot drop.
    pub(crate) shared: u64,
    /// Page tables, kernel stacks, the buffers of sockets and pipes, and pinned slabs.
    pub(crate) pinned_kernel: u64,
    /// The part of `anonymous` that is in transparent huge pages.
    pub(crate) huge_pages: u64,
}

impl Cgroup {
    pub(crate) fn find(proc_dir: &Path) -> Option<Self> {
        let memberships = read_text(&proc_dir.join("cgroup")).ok()?;
        let mounts = read_text(&proc_dir.join("mountinfo")).ok()?;
        // A process in another container has its mount points below its own root. The same path here is another cgroup.
        let is_here = read_text(Path::new("/proc/self/mountinfo")).is_ok_and(|own| own == mounts);
        let root = if is_here { "/".into() } else { proc_dir.join("root") };
        // Where both are mounted, the memory controller is v1's if v1 lists it.
        [false, true].into_iter().find_map(|is_v2| {
            let path = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                (if is_v2 { controllers.is_empty() } else { lists_memory(controllers) }).then_some(path)
            })?;
            let dirs =
                mounts.lines().find_map(|line| dirs_under_mount(line, is_v2, Path::new(path), &root))?;
            Some(Self { memberships: memberships.clone(), proc_dir: proc_dir.to_owned(), is_v2, dirs })
        })
    }

    /// Whether the process has been moved to another cgroup since this one was found.
    pub(crate) fn is_left(&self, proc_dir: &Path) -> bool {
        read_text(&proc_dir.join("cgroup")).is_ok_and(|memberships| memberships != self.memberships)
    }

    /// Limits are read every time, because a pod can be resized while it runs.
    pub(crate) fn read(&self) -> Option<CgroupMemory> {
        let at_max = self.tightest(if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" })?;
        let at_high = self.is_v2.then(|| self.tightest("memory.high")).flatten();
        let Some(at_high) = at_high.filter(|at_high| at_high.excess() > at_max.excess()) else {
            return Some(at_max);
        };
        let left_under_max = at_max.limit.map(|max| max.saturating_sub(at_max.unreclaimable()));
        Some(CgroupMemory { is_high: true, left_under_max, ..at_high })
    }

    /// The kernel acts on whichever ancestor is full, so this is the one with least left under the limit in `file`.
    /// Without a limit, it is the process's own.
    fn tightest(&self, file: &str) -> Option<CgroupMemory> {
        let limits = self.dirs.iter().filter_map(|dir| {
            Some((dir, read_text(&dir.join(file)).ok()?.trim().parse().unwrap_or(NO_LIMIT).min(NO_LIMIT)))
        });
        let mut limits = Vec::from_iter(limits);
        if limits.iter().any(|(_, limit)| *limit < NO_LIMIT) {
            limits.retain(|(_, limit)| *limit < NO_LIMIT);
        } else {
            limits.truncate(1);
        }
        limits
            .into_iter()
            .rev()
            .filter_map(|(dir, limit)| self.read_dir(dir, limit))
            .max_by_key(CgroupMemory::excess)
    }

    fn read_dir(&self, dir: &Path, limit: u64) -> Option<CgroupMemory> {
        let usage =
            read_number(&dir.join(if self.is_v2 { "memory.current" } else { "memory.usage_in_bytes" }))?;
        let stat = read_text(&dir.join("memory.stat")).unwrap_or_default();
        // v1's own names leave out the cgroups below.
        let bytes = |v2: &str, v1: &str| field(&stat, if self.is_v2 { v2 } else { v1 }).unwrap_or(0);
        let (anonymous, shared) = (bytes("anon", "total_rss"), bytes("shmem", "total_shmem"));
        let page_cache = bytes("file", "total_cache").saturating_sub(shared);
        let droppable =
            bytes("active_file", "total_active_file") + bytes("inactive_file", "total_inactive_file");
        // v1 also tells of a limit above the part of the tree that is mounted.
        let limit = limit.min(field(&stat, "hierarchical_memory_limit").unwrap_or(NO_LIMIT));
        Some(CgroupMemory {
            version: if self.is_v2 { 2 } else { 1 },
            limit: (1..NO_LIMIT).contains(&limit).then_some(limit),
            is_high: false,
            left_under_max: None,
            usage,
            anonymous,
            page_cache,
            // `unevictable` has locked anonymous and shared memory too, which count anyway.
            locked_files: bytes("unevictable", "total_unevictable").min(page_cache.saturating_sub(droppable)),
            shared,
            pinned_kernel: if self.is_v2 {
                pinned_in_v2(&stat, usage)
            } else {
                pinned_in_v1(dir, &self.proc_dir, anonymous)
            },
            huge_pages: bytes("anon_thp", "total_rss_huge"),
        })
    }
}

impl CgroupMemory {
    /// What the kernel cannot reclaim. It kills when this reaches the limit.
    pub(crate) fn unreclaimable(&self) -> u64 {
        self.anonymous + self.shared + self.locked_files + self.pinned_kernel
    }

    /// By how much that is over the limit: negative below it, and `None`, which is less still, without one.
    fn excess(&self) -> Option<i128> {
        Some(i128::from(self.unreclaimable()) - i128::from(self.limit?))
    }
}

fn lists_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// Reads `36 27 0:32 ROOT MOUNT_POINT rw - cgroup cgroup rw,memory`. ROOT is the cgroup that is mounted.
fn dirs_under_mount(line: &str, is_v2: bool, path: &Path, process_root: &Path) -> Option<Vec<PathBuf>> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let is_wanted = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => is_v2,
        ["cgroup", _, options] => !is_v2 && lists_memory(options),
        _ => false,
    };
    if !is_wanted {
        return None;
    }
    let mut paths = mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
    let (root, mount_point) = (paths.next()?, process_root.join(paths.next()?.strip_prefix('/')?));
    Some(path.strip_prefix(root).ok()?.ancestors().map(|below| mount_point.join(below)).collect())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// The files of /proc/PID. Those of its root are beside them.
    fn read(files: &[(&str, &str)]) -> Option<CgroupMemory> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        std::os::unix::fs::symlink(".", root.path().join("root")).unwrap();
        Cgroup::find(root.path())?.read()
    }

    const V2_MOUNT: (&str, &str) =
        ("mountinfo", "30 25 0:26 / /fs rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");

    #[test]
    fn v2_in_a_container_counts_tmpfs_but_not_page_cache() {
        let stat = "anon 400\nfile 500\nkernel 85\nkernel_stack 10\npagetables 20\nsock 5\nshmem 100\nfile_mapped 7\n\
                    anon_thp 0\nslab_reclaimable 40\nslab_unreclaimable 15\n";
        let memory = read(&[
            ("cgroup", "0::/\n"),
            V2_MOUNT,
            ("fs/memory.max", "1000\n"),
            ("fs/memory.current", "990\n"),
            ("fs/memory.stat", stat),
        ])
        .unwrap();
        assert_eq!((memory.version, memory.limit, memory.usage), (2, Some(1000), 990));
        assert_eq!((memory.page_cache, memory.unreclaimable()), (400, 550));
    }

    #[test]
    fn v2_on_a_host_takes_the_tightest_ancestor_with_its_usage() {
        let tree = |pod_limit| {
            let memory = read(&[
                ("cgroup", "0::/pod/app\n"),
                V2_MOUNT,
                ("fs/pod/memory.max", pod_limit),
                ("fs/pod/memory.current", "700\n"),
                ("fs/pod/app/memory.max", "max\n"),
                ("fs/pod/app/memory.current", "300\n"),
            ]);
            memory.map(|memory| (memory.limit, memory.usage))
        };
        assert_eq!(tree("800\n"), Some((Some(800), 700)));
        assert_eq!(tree("max\n"), Some((None, 300)));
    }

    #[test]
    fn a_full_ancestor_counts_though_its_limit_is_higher() {
        let tree = |of_all: &str| {
            let memory = read(&[
                ("cgroup", "0::/pod/app\n"),
                V2_MOUNT,
                ("fs/pod/memory.max", "1000\n"),
                ("fs/pod/memory.current", of_all),
                ("fs/pod/memory.stat", &format!("anon {of_all}\n")),
                ("fs/pod/app/memory.max", "500\n"),
                ("fs/pod/app/memory.current", "200\n"),
                ("fs/pod/app/memory.stat", "anon 200\n"),
            ]);
            memory.map(|memory| (memory.limit, memory.unreclaimable()))
        };
        assert_eq!([tree("990"), tree("600")], [Some((Some(1000), 990)), Some((Some(500), 200))]);
    }

    #[test]
    fn v2_takes_memory_high_if_it_is_nearer_and_still_knows_where_the_kill_is() {
        let tree = |high| {
            let memory = read(&[
                ("cgroup", "0::/pod/app\n"),
                V2_MOUNT,
                ("fs/pod/memory.max", "800\n"),
                ("fs/pod/memory.current", "700\n"),
                ("fs/pod/memory.stat", "anon 700\n"),
                ("fs/pod/app/memory.max", "max\n"),
                ("fs/pod/app/memory.high", high),
                ("fs/pod/app/memory.current", "300\n"),
                ("fs/pod/app/memory.stat", "anon 300\n"),
            ]);
            memory.map(|memory| (memory.limit, memory.usage, memory.is_high, memory.left_under_max))
        };
        assert_eq!(tree("350\n"), Some((Some(350), 300, true, Some(100))));
        assert_eq!([tree("500\n"), tree("max\n")], [Some((Some(800), 700, false, None)); 2]);
    }

    #[test]
    fn locked_files_count_but_locked_anonymous_memory_does_not_count_twice() {
        let unreclaimable = |on_file_lists: u64| {
            let stat = format!(
                "anon 400\nfile 500\nkernel 0\nshmem 0\ninactive_file {on_file_lists}\nunevictable {}\n",
                900 - on_file_lists
            );
            let files = [("fs/memory.max", "1000"), ("fs/memory.current", "900"), ("fs/memory.stat", &stat)];
            read(&[&[("cgroup", "0::/\n"), V2_MOUNT], &files[..]].concat()).unwrap().unreclaimable()
        };
        assert_eq!([500, 200].map(unreclaimable), [400, 700]);
    }

    #[test]
    fn v1_in_docker_mounts_only_its_own_cgroup() {
        let mounts = "41 36 0:42 / /unified rw - cgroup2 cgroup2 rw\n\
                      40 36 0:36 /docker/ab /my\\040fs ro master:9 - cgroup cgroup rw,memory\n";
        let stat = "cache 1\nrss 1\nhierarchical_memory_limit 4096\ntotal_cache 900\ntotal_rss 2000\ntotal_shmem 100\n";
        let memory = read(&[
            ("cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/ab\n0::/\n"),
            ("mountinfo", mounts),
            ("my fs/memory.limit_in_bytes", "9223372036854771712\n"),
            ("my fs/memory.usage_in_bytes", "3000\n"),
            ("my fs/memory.stat", stat),
        ])
        .unwrap();
        assert_eq!((memory.version, memory.limit, memory.usage), (1, Some(4096), 3000));
        assert_eq!((memory.page_cache, memory.unreclaimable()), (800, 2100));
    }

    #[test]
    fn the_root_of_v2_and_a_missing_mount_give_nothing() {
        assert_eq!(read(&[("cgroup", "0::/\n"), V2_MOUNT, ("fs/memory.stat", "anon 1\n")]), None);
        assert_eq!(read(&[("cgroup", "0::/\n"), ("mountinfo", "")]), None);
    }
}
