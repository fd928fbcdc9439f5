//! Accounts for RSS and for the cgroup's usage, in parts that add up.

use serde::{Deserialize, Serialize};

use crate::units::{MIB, format_bytes};

/// The summary mentions a gap of at least this size, if it is also a fifth of the live heap.
const MIN_GAP: u64 = 16 * MIB;

/// What jemalloc and the kernel say, in bytes. They are read at slightly different moments.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Readings {
    /// jemalloc's statistics. Each is an upper bound on what is resident.
    pub(crate) allocated: u64,
    pub(crate) profiler: u64,
    pub(crate) fragmentation: u64,
    pub(crate) unreturned: u64,
    pub(crate) metadata: u64,
    /// The kernel's counts for the process.
    pub(crate) anonymous: u64,
    pub(crate) mapped_files: u64,
    pub(crate) shared: u64,
    pub(crate) swapped: u64,
    /// The part of `anonymous` that is known to lie outside jemalloc's mappings.
    pub(crate) surely_foreign: u64,
    /// C's `malloc` goes to another allocator, as in a Rust service without the `unprefixed` feature.
    pub(crate) is_malloc_unseen: bool,
    /// The allocator is not jemalloc, and `allocated` is the sampled total.
    pub(crate) is_estimate: bool,
}

/// The memory that counts against a limit, beside that limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pressure {
    pub(crate) used: u64,
    pub(crate) limit: Option<u64>,
}

/// The body of `/memory`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Breakdown {
    /// One sentence: the largest gap between the live heap and the rest, and what to try.
    pub(crate) summary: String,
    /// The part that the summary is about, if any is large.
    pub(crate) largest_gap: Option<String>,
    #[serde(flatten)]
    pub(crate) pressure: Pressure,
    pub(crate) rss: u64,
    /// These add up to `rss`.
    pub(crate) parts: RssParts,
    /// What the application has allocated, resident or not.
    pub(crate) allocated: u64,
    /// Allocated but never touched, so not in `rss`.
    pub(crate) untouched: u64,
    pub(crate) swapped: u64,
    pub(crate) cgroup: Option<CgroupBreakdown>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RssParts {
    pub(crate) live_heap: u64,
    pub(crate) fragmentation: u64,
    pub(crate) freed_not_returned: u64,
    pub(crate) allocator_metadata: u64,
    pub(crate) profiler: u64,
    pub(crate) outside_jemalloc: u64,
    pub(crate) mapped_files: u64,
    pub(crate) shared_memory: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CgroupBreakdown {
    pub(crate) version: u8,
    pub(crate) limit: Option<u64>,
    pub(crate) usage: u64,
    /// These add up to `usage`.
    pub(crate) parts: CgroupParts,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CgroupParts {
    /// This process's anonymous memory. The files that it maps are in the page cache.
    pub(crate) this_process: u64,
    pub(crate) other_processes: u64,
    pub(crate) tmpfs: u64,
    pub(crate) page_cache: u64,
    pub(crate) kernel: u64,
}

/// One part, with its name in JSON and metrics, and its name for people.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) key: &'static str,
    pub(crate) label: &'static str,
    pub(crate) bytes: u64,
}

/// What is left of a total, so that the parts taken from it never add up to more.
struct Remaining(u64);

impl Remaining {
    fn take(&mut self, claim: u64) -> u64 {
        let taken = claim.min(self.0);
        self.0 -= taken;
        taken
    }
}

impl Pressure {
    pub(crate) fn headroom(self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.used))
    }
}

impl CgroupBreakdown {
    /// `kernel` is what the other `claims` leave over.
    pub(crate) fn new(version: u8, limit: Option<u64>, usage: u64, claims: CgroupParts) -> Self {
        let mut rest = Remaining(usage);
        let parts = CgroupParts {
            this_process: rest.take(claims.this_process),
            other_processes: rest.take(claims.other_processes),
            tmpfs: rest.take(claims.tmpfs),
            page_cache: rest.take(claims.page_cache),
            kernel: rest.0,
        };
        Self { version, limit, usage, parts }
    }
}

impl Breakdown {
    pub(crate) fn new(readings: Readings, cgroup: Option<CgroupBreakdown>, pressure: Pressure) -> Self {
        let mut rest = Remaining(readings.anonymous);
        let foreign = rest.take(readings.surely_foreign);
        let allocated = readings.allocated.saturating_sub(readings.profiler);
        // The live heap comes last: when jemalloc claims more than is resident, large blocks that were
        // never written are nearly always why.
        let parts = RssParts {
            allocator_metadata: rest.take(readings.metadata),
            profiler: rest.take(readings.profiler),
            fragmentation: rest.take(readings.fragmentation),
            freed_not_returned: rest
                .take(readings.unreturned.min(Self::resident_share_of_freed(rest.0, allocated, readings))),
            live_heap: rest.take(allocated),
            outside_jemalloc: foreign + rest.0,
            mapped_files: readings.mapped_files,
            shared_memory: readings.shared,
        };
        let mut breakdown = Self {
            summary: String::new(),
            largest_gap: None,
            pressure,
            rss: readings.anonymous + readings.mapped_files + readings.shared,
            parts,
            allocated,
            untouched: (allocated - parts.live_heap).saturating_sub(readings.swapped),
            swapped: readings.swapped,
            cgroup,
        };
        breakdown.explain(readings);
        breakdown
    }

    /// Freed blocks may never have been written either, so what is resident is split in proportion between
    /// them and the live heap.
    fn resident_share_of_freed(resident: u64, allocated: u64, readings: Readings) -> u64 {
        let claims = u128::from(allocated) + u128::from(readings.unreturned);
        (u128::from(resident) * u128::from(readings.unreturned)).checked_div(claims).unwrap_or(0) as u64
    }

    fn explain(&mut self, readings: Readings) {
        let live = self.parts.live_heap;
        let untouched = Part { key: "untouched", label: "", bytes: self.untouched };
        // Without a limit, the cgroup may be a whole machine's, and says nothing about this process.
        let beyond_rss = self.cgroup.iter().filter(|cgroup| cgroup.limit.is_some());
        let gaps = self.parts.list().into_iter().chain([untouched]);
        let largest = gaps
            .chain(beyond_rss.flat_map(|cgroup| cgroup.parts.list()))
            .filter_map(|part| Some((part, advice(part.key, readings)?)))
            .max_by_key(|(part, _)| part.bytes)
            .filter(|(part, _)| part.bytes >= MIN_GAP.max(live / 5));
        let about = if readings.is_estimate { "about " } else { "" };
        let (rss, live) = (format_bytes(self.rss), format!("{about}{}", format_bytes(live)));
        self.largest_gap = largest.map(|(part, _)| part.key.to_owned());
        self.summary = match largest {
            Some((part, advice)) => format!(
                "RSS is {rss} with {live} of live heap, and the largest gap is {} {advice}.",
                format_bytes(part.bytes)
            ),
            None => format!(
                "RSS is {rss} with {live} of live heap and no large gap, so the flamegraph shows what there is to save."
            ),
        };
    }
}

/// The words after a gap's size in the summary: what the gap is, and what to try.
fn advice(key: &str, readings: Readings) -> Option<&'static str> {
    Some(match key {
        "fragmentation" => {
            "of fragmentation, where a few surviving objects pin pages that are mostly free: rebuild long-lived \
             collections after a mass removal, or keep short-lived objects apart from them"
        }
        "freed_not_returned" => {
            "that was freed but not yet returned to the kernel: give jemalloc \
             `background_thread:true,dirty_decay_ms:1000`"
        }
        "allocator_metadata" => "of allocator metadata: give jemalloc fewer arenas, such as `narenas:4`",
        "profiler" => "that heaplens holds: sample less often, with POST /sampling/start?interval=2MiB",
        "outside_jemalloc" if readings.is_estimate => {
            "of anonymous memory that the samples do not account for: what the allocator keeps free, mmap, thread \
             stacks, a C library's malloc, or blocks from before sampling began. On jemalloc, with \
             `heaplens::allocator!();`, these are told apart"
        }
        "outside_jemalloc" if !readings.is_malloc_unseen => {
            "of anonymous memory outside jemalloc (mmap, thread stacks or a runtime's own heap), which no heap \
             profile shows: look at /proc/PID/smaps"
        }
        "outside_jemalloc" => {
            "of anonymous memory outside jemalloc (mmap, thread stacks or a C library's malloc), which no heap \
             profile shows: look at /proc/PID/smaps, or see C's malloc with the `unprefixed` feature"
        }
        "mapped_files" => "of mapped files, which the kernel can drop: /proc/PID/smaps names them",
        "shared_memory" | "tmpfs" => {
            "of shared memory or tmpfs files, which the kernel cannot drop: look in /dev/shm and in \
             memory-backed volumes"
        }
        "untouched" => {
            "that is allocated but never touched, which costs nothing until it is written: check large \
             capacities and zeroed buffers in the flamegraph"
        }
        "other_processes" => "held by other processes in the cgroup: list them with `ps`",
        "page_cache" => {
            "of page cache in the cgroup, which the kernel drops before it kills: alert on `used` instead"
        }
        "kernel" => "of kernel memory in the cgroup: look at sockets, open files and threads",
        _ => return None,
    })
}

fn part(key: &'static str, label: &'static str, bytes: u64) -> Part {
    Part { key, label, bytes }
}

impl RssParts {
    pub(crate) fn list(&self) -> [Part; 8] {
        [
            part("live_heap", "Live heap", self.live_heap),
            part("fragmentation", "Fragmentation", self.fragmentation),
            part("freed_not_returned", "Freed, not yet returned", self.freed_not_returned),
            part("allocator_metadata", "Allocator metadata", self.allocator_metadata),
            part("profiler", "heaplens itself", self.profiler),
            part("outside_jemalloc", "Anonymous, outside jemalloc", self.outside_jemalloc),
            part("mapped_files", "Mapped files", self.mapped_files),
            part("shared_memory", "Shared memory", self.shared_memory),
        ]
    }
}

impl CgroupParts {
    pub(crate) fn list(&self) -> [Part; 5] {
        [
            part("this_process", "This process, anonymous", self.this_process),
            part("other_processes", "Other processes", self.other_processes),
            part("tmpfs", "tmpfs and shared memory", self.tmpfs),
            part("page_cache", "Page cache", self.page_cache),
            part("kernel", "Kernel", self.kernel),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_LIMIT: Pressure = Pressure { used: 0, limit: None };

    #[test]
    fn the_parts_add_up_whatever_is_read() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut size = || random.u64(..1 << 40) >> random.u32(..41);
        let sum = |parts: &[Part]| parts.iter().map(|part| part.bytes).sum::<u64>();
        for _ in 0..2_000 {
            let [allocated, profiler, fragmentation, unreturned, metadata] = [(); 5].map(|()| size());
            let [anonymous, mapped_files, shared, swapped, surely_foreign] = [(); 5].map(|()| size());
            #[rustfmt::skip]
            let readings = Readings {
                allocated, profiler, fragmentation, unreturned, metadata,
                anonymous, mapped_files, shared, swapped, surely_foreign, is_malloc_unseen: true,
                is_estimate: false,
            };
            let breakdown = Breakdown::new(readings, None, NO_LIMIT);
            assert_eq!(sum(&breakdown.parts.list()), breakdown.rss, "{readings:?}");

            let [this_process, other_processes, tmpfs, page_cache, usage] = [(); 5].map(|()| size());
            let claims = CgroupParts { this_process, other_processes, tmpfs, page_cache, kernel: 0 };
            assert_eq!(sum(&CgroupBreakdown::new(2, None, usage, claims).parts.list()), usage);
        }
    }

    #[test]
    fn untouched_heap_and_foreign_mappings_do_not_cancel() {
        let readings = Readings {
            allocated: 210 * MIB,
            anonymous: 310 * MIB,
            surely_foreign: 300 * MIB,
            ..Readings::default()
        };
        let breakdown = Breakdown::new(readings, None, NO_LIMIT);
        assert_eq!((breakdown.parts.live_heap, breakdown.untouched), (10 * MIB, 200 * MIB));
        assert!(breakdown.summary.contains("300.0 MiB of anonymous memory outside jemalloc"));
    }

    #[test]
    fn swapped_heap_is_not_called_untouched() {
        let readings =
            Readings { allocated: 90 * MIB, anonymous: 10 * MIB, swapped: 80 * MIB, ..Readings::default() };
        assert_eq!(Breakdown::new(readings, None, NO_LIMIT).untouched, 0);
    }

    #[test]
    fn page_cache_is_the_gap_only_under_a_limit() {
        let readings = Readings { allocated: 50 * MIB, anonymous: 52 * MIB, ..Readings::default() };
        let claims = CgroupParts { this_process: 52 * MIB, page_cache: 400 * MIB, ..CgroupParts::default() };
        let gap = |limit| {
            Breakdown::new(readings, Some(CgroupBreakdown::new(2, limit, 455 * MIB, claims)), NO_LIMIT)
                .largest_gap
        };
        assert_eq!((gap(Some(512 * MIB)).as_deref(), gap(None)), (Some("page_cache"), None));
    }
}
