//! The memory cgroup of a process, v1 or v2.

mod of_stranger;

use std::path::{Path, PathBuf};

use super::text::{field, read_text};

/// v1 writes "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    /// The text of /proc/PID/cgroup that led here.
    memberships: String,
    is_v2: bool,
    /// The process's own directory, then its ancestors as far as they are mounted.
    dirs: Vec<PathBuf>,
}

/// Bytes, for the cgroup whose limit is the tightest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CgroupMemory {
    pub(crate) version: u8,
    pub(crate) limit: Option<u64>,
    pub(crate) usage: u64,
    pub(crate) anonymous: u64,
    /// File pages, which the kernel drops before it kills.
    pub(crate) page_cache: u64,
    /// tmpfs and shared memory, which it cannot drop.
    pub(crate) shared: u64,
    /// Page tables, kernel stacks, socket buffers and pinned slabs. v1 does not tell these from caches.
    pub(crate) pinned_kernel: u64,
    /// The part of `anonymous` that is in transparent huge pages.
    pub(crate) huge_pages: u64,
}

impl Cgroup {
    pub(crate) fn find(proc_dir: &Path) -> Option<Self> {
        let memberships = read_text(&proc_dir.join("cgroup")).ok()?;
        let mounts = read_text(&proc_dir.join("mountinfo")).ok()?;
        // Where both are mounted, the memory controller is v1's if v1 lists it.
        [false, true].into_iter().find_map(|is_v2| {
            let path = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                (if is_v2 { controllers.is_empty() } else { lists_memory(controllers) }).then_some(path)
            })?;
            let dirs = mounts.lines().find_map(|line| dirs_under_mount(line, is_v2, Path::new(path)))?;
            Some(Self { memberships: memberships.clone(), is_v2, dirs })
        })
    }

    /// Whether the process has been moved to another cgroup since this one was found.
    pub(crate) fn is_left(&self, proc_dir: &Path) -> bool {
        read_text(&proc_dir.join("cgroup")).is_ok_and(|memberships| memberships != self.memberships)
    }

    /// Limits are read every time, because a pod can be resized while it runs.
    pub(crate) fn read(&self) -> Option<CgroupMemory> {
        let (limit_file, usage_file) = if self.is_v2 {
            ("memory.max", "memory.current")
        } else {
            ("memory.limit_in_bytes", "memory.usage_in_bytes")
        };
        let limits = self.dirs.iter().filter_map(|dir| {
            Some((
                dir,
                read_text(&dir.join(limit_file)).ok()?.trim().parse().unwrap_or(NO_LIMIT).min(NO_LIMIT),
            ))
        });
        let (dir, limit) = limits.min_by_key(|(_, limit)| *limit)?;
        let usage = read_text(&dir.join(usage_file)).ok()?.trim().parse().ok()?;
        let stat = read_text(&dir.join("memory.stat")).unwrap_or_default();
        let sum = |keys: &[&str]| keys.iter().filter_map(|key| field(&stat, key)).sum::<u64>();
        let (version, anonymous, files, shared) = if self.is_v2 {
            (2, sum(&["anon"]), sum(&["file"]), sum(&["shmem"]))
        } else {
            (1, sum(&["total_rss"]), sum(&["total_cache"]), sum(&["total_shmem"]))
        };
        // v1 also tells of a limit above the part of the tree that is mounted.
        let limit = limit.min(field(&stat, "hierarchical_memory_limit").unwrap_or(NO_LIMIT));
        Some(CgroupMemory {
            version,
            limit: (1..NO_LIMIT).contains(&limit).then_some(limit),
            usage,
            anonymous,
            page_cache: files.saturating_sub(shared),
            shared,
            pinned_kernel: sum(&["kernel_stack", "pagetables", "sock", "slab_unreclaimable"]),
            huge_pages: sum(&["anon_thp", "total_rss_huge"]),
        })
    }
}

impl CgroupMemory {
    /// What the kernel cannot reclaim. It kills when this reaches the limit.
    pub(crate) fn unreclaimable(&self) -> u64 {
        self.anonymous + self.shared + self.pinned_kernel
    }
}

fn lists_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// Reads `36 27 0:32 ROOT MOUNT_POINT rw - cgroup cgroup rw,memory`. ROOT is the cgroup that is mounted.
fn dirs_under_mount(line: &str, is_v2: bool, path: &Path) -> Option<Vec<PathBuf>> {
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
    let (root, mount_point) = (paths.next()?, PathBuf::from(paths.next()?));
    Some(path.strip_prefix(root).ok()?.ancestors().map(|below| mount_point.join(below)).collect())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// `@` in a file's text stands for the directory that holds them all.
    fn read(files: &[(&str, &str)]) -> Option<CgroupMemory> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text.replace('@', root.path().to_str().unwrap())).unwrap();
        }
        Cgroup::find(root.path())?.read()
    }

    const V2_MOUNT: (&str, &str) =
        ("mountinfo", "30 25 0:26 / @/fs rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");

    #[test]
    fn v2_in_a_container_counts_tmpfs_but_not_page_cache() {
        let stat = "anon 400\nfile 500\nkernel_stack 10\npagetables 20\nsock 5\nshmem 100\nfile_mapped 7\n\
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
    fn v1_in_docker_mounts_only_its_own_cgroup() {
        let mounts = "41 36 0:42 / @/unified rw - cgroup2 cgroup2 rw\n\
                      40 36 0:36 /docker/ab @/my\\040fs ro master:9 - cgroup cgroup rw,memory\n";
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
