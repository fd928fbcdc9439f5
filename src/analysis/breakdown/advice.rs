//! The words after a gap's size in the summary: what the gap is, and what to try.
//!
//! Advice follows the largest cause within the part, and never names a setting that is in force already.

use super::readings::{Allocator, Readings, Tuning};
use super::split::Split;
use crate::units::{KIB, MIB, format_bytes};

/// About what jemalloc's bookkeeping takes for an arena that is in use, and for a thread.
const METADATA_PER_ARENA: u64 = 256 * KIB;
const METADATA_PER_THREAD: u64 = 48 * KIB;
const FEW_ARENAS: u64 = 4;
const SHORT_DECAY_MS: i64 = 1000;
const SMALL_CACHED_SIZE: u64 = 1024;

pub(crate) const STACKS: &str = "run fewer threads, or look for deep recursion and large locals";
const REBUILD: &str =
    "rebuild long-lived collections after a mass removal, or keep short-lived objects apart from them";

/// `None` for a part that is no gap.
pub(super) fn for_part(key: &str, readings: &Readings, split: &Split) -> Option<String> {
    Some(match key {
        "fragmentation" => fragmentation(readings),
        "freed_not_returned" if split.within.thread_caches > split.parts.freed_not_returned / 2 => {
            thread_caches(readings)
        }
        "freed_not_returned" => free_pages(readings),
        "allocator_metadata" => metadata(readings, split.parts.allocator_metadata),
        "profiler" => {
            "that heaplens holds, in its history, names and answers: a program with fewer distinct stacks, \
                       or HEAPLENS_SNAPSHOT_INTERVAL=off, needs less"
                .to_owned()
        }
        "outside_jemalloc" => outside(readings, split),
        "untouched" => {
            "that is allocated but never touched, which costs nothing until it is written: check large \
                        capacities and zeroed buffers in the flamegraph"
                .to_owned()
        }
        _ => return for_kernels_part(key).map(str::to_owned),
    })
}

/// For the parts that are the same on every allocator.
pub(crate) fn for_kernels_part(key: &str) -> Option<&'static str> {
    Some(match key {
        "mapped_files" => "of mapped files, which the kernel can drop: /proc/PID/smaps names them",
        "shared_memory" | "tmpfs" => {
            "of shared memory or tmpfs files, which the kernel cannot drop: look in /dev/shm and in \
             memory-backed volumes"
        }
        "other_processes" => "held by other processes in the cgroup: list them with `ps`",
        "page_cache" => {
            "of page cache in the cgroup, which the kernel drops before it kills: alert on `used` instead"
        }
        "kernel" => "of kernel memory in the cgroup: look at sockets, open files and threads",
        _ => return None,
    })
}

fn set(tuning: Tuning, options: &str) -> String {
    format!("add `{options}` to {}", tuning.variable)
}

fn fragmentation(readings: &Readings) -> String {
    let tuning = readings.tuning;
    match readings.allocator {
        Allocator::Glibc => format!(
            "of free space that glibc's malloc keeps between live blocks: call `malloc_trim(0)` after a mass \
             removal, which returns the pages that are wholly free; for the rest, {REBUILD}"
        ),
        Allocator::Mimalloc => {
            let is_huge = readings.mappings.marked_huge > readings.mappings.marked / 2;
            let settings =
                [(tuning.decay_ms != 0, "MIMALLOC_PURGE_DELAY=0"), (is_huge, "MIMALLOC_ALLOW_THP=0")];
            let settings =
                Vec::from_iter(settings.into_iter().filter_map(|(helps, text)| helps.then_some(text)));
            let first = if settings.is_empty() {
                String::new()
            } else {
                format!("try {}; or ", settings.join(" and "))
            };
            format!(
                "of free space that mimalloc holds, between live blocks or not yet returned: {first}{REBUILD}"
            )
        }
        _ if readings.padding > readings.fragmentation / 2 => {
            // A sample takes two pages.
            let of_samples = if tuning.has_paged_samples {
                readings.allocated / tuning.sample_interval.max(1) * 8 * KIB
            } else {
                0
            };
            if of_samples > readings.padding / 2 || !tuning.pads_large_blocks {
                format!(
                    "of pages that jemalloc's sampler gives to small blocks: sample less often, with POST \
                     /sampling/start?interval={}",
                    format_bytes((tuning.sample_interval * 4).max(512 * KIB))
                        .replace(".0 ", "")
                        .replace(".00 ", "")
                )
            } else {
                format!("of padding, a page for each large block: {}", set(tuning, "cache_oblivious:false"))
            }
        }
        _ => format!(
            "of fragmentation, where a few surviving objects pin pages that are mostly free: {REBUILD}"
        ),
    }
}

fn thread_caches(readings: &Readings) -> String {
    let option =
        if readings.tuning.max_cached_size > SMALL_CACHED_SIZE { "tcache_max:1024" } else { "tcache:false" };
    format!(
        "that was freed, mostly into the caches of {} threads, which an idle thread never empties: run fewer \
         threads, or {}",
        readings.threads,
        set(readings.tuning, option)
    )
}

fn free_pages(readings: &Readings) -> String {
    let tuning = readings.tuning;
    if readings.lazily_returned > readings.unreturned / 2 {
        return format!(
            "that was freed, and that the kernel takes back when it needs to: to have it leave RSS at once, {}",
            set(tuning, "muzzy_decay_ms:0")
        );
    }
    let is_slow = !(0..=SHORT_DECAY_MS).contains(&tuning.decay_ms);
    let fix = match (tuning.has_background_thread, is_slow) {
        (false, true) => set(tuning, "background_thread:true,dirty_decay_ms:1000"),
        (false, false) => {
            format!("an idle arena returns nothing, so {}", set(tuning, "background_thread:true"))
        }
        (true, true) => set(tuning, "dirty_decay_ms:1000"),
        (true, false) => {
            "it goes back within seconds, so if it stays, the program keeps freeing that much: reuse \
                          large buffers"
                .to_owned()
        }
    };
    format!("that was freed but not yet returned to the kernel: {fix}")
}

fn metadata(readings: &Readings, bytes: u64) -> String {
    let Readings { tuning, threads, .. } = *readings;
    let arenas = tuning.arenas.min(threads);
    if arenas > 2 * FEW_ARENAS && arenas * METADATA_PER_ARENA > bytes / 2 {
        format!("of allocator metadata, for {arenas} arenas: {}", set(tuning, "narenas:4"))
    } else if threads * METADATA_PER_THREAD > bytes / 2 {
        format!("of allocator metadata, for {threads} threads: run fewer threads")
    } else if has_had_a_spike(readings) {
        format!(
            "of allocator metadata, left from a spike to {} of RSS: jemalloc reuses it and never returns it, so \
             only a smaller spike helps, which /flamegraph?at=peak shows",
            format_bytes(readings.peak_rss)
        )
    } else {
        "of allocator metadata, which grows with the number of pages of small blocks: hold fewer, larger blocks".to_owned()
    }
}

pub(super) fn has_had_a_spike(readings: &Readings) -> bool {
    let rss = readings.anonymous + readings.mapped_files + readings.shared;
    readings.peak_rss > rss + (rss / 2).max(64 * MIB)
}

fn outside(readings: &Readings, split: &Split) -> String {
    let (half, tuning) = (split.parts.outside_jemalloc / 2, readings.tuning);
    let is_jemalloc = readings.allocator == Allocator::Jemalloc;
    let see_c = if is_jemalloc {
        "the `unprefixed` feature"
    } else {
        "`heaplens::allocator!();` and the `unprefixed` feature"
    };
    let name = readings.allocator.name().unwrap_or("the allocator");
    if split.within.stacks > half {
        format!("outside the heap, mostly the stacks of {} threads: {STACKS}", readings.threads)
    } else if split.within.c_malloc > half {
        format!("outside the profiled heap, mostly from C's malloc: see who holds it with {see_c}")
    } else if split.unclaimed > half && !is_jemalloc && readings.is_incomplete {
        "of anonymous memory that the samples do not account for, most likely blocks from before sampling began: \
         to see them all, profile the process from its start"
            .to_owned()
    } else if readings.allocator == Allocator::Unknown
        || split.unclaimed > half && readings.allocator == Allocator::Mimalloc
    {
        "of anonymous memory that the samples do not account for: what the allocator keeps free, mmap, or a C \
         library's malloc. On jemalloc, with `heaplens::allocator!();`, these are told apart"
            .to_owned()
    } else if is_jemalloc && split.unclaimed.min(readings.mappings.marked_huge) > half {
        format!(
            "of anonymous memory that jemalloc does not claim, likely the unused parts of transparent huge pages: {}",
            set(tuning, "thp:never")
        )
    } else if tuning.is_malloc_unseen {
        format!(
            "of anonymous memory outside {name} (mmap, or large blocks of a C library's malloc), which no heap \
             profile shows: look at /proc/PID/smaps, or see C's malloc with {see_c}"
        )
    } else if readings.allocator == Allocator::Glibc && readings.is_incomplete {
        "of anonymous memory outside glibc's arenas (mmap, a runtime's own heap, or large blocks from before sampling \
         began): look at /proc/PID/smaps, or profile the process from its start"
            .to_owned()
    } else {
        format!(
            "of anonymous memory outside {name} (mmap, or a runtime's own heap), which no heap profile shows: look \
             at /proc/PID/smaps"
        )
    }
}
