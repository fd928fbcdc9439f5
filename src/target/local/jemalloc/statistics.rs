//! jemalloc's account of its memory.

use std::ffi::c_uint;
use std::io;

use super::controls::{self, read_named};
use crate::analysis::breakdown::{SizeClass, Tuning};
use crate::target::AllocatorStats;

/// The arena number that means all of them.
const ALL_ARENAS: c_uint = 4096;
const HUGE_BYTES: u64 = 8 << 20;

fn number(name: &str) -> u64 {
    read_named(name)
}

fn count(name: &str) -> u64 {
    read_named::<c_uint>(name).into()
}

fn of_arena(arena: c_uint, field: &str) -> u64 {
    number(&format!("stats.arenas.{arena}.{field}"))
}

/// Any thread may refresh the figures, and two of different ages would show growth as a gap.
pub(super) fn read(own_arena: Option<c_uint>) -> io::Result<AllocatorStats> {
    let mut tries_left = 3;
    loop {
        let (epoch, stats) = (controls::refresh_statistics()?, read_as_refreshed(own_arena));
        tries_left -= 1;
        if tries_left == 0 || number("epoch") == epoch {
            return Ok(stats);
        }
    }
}

fn read_as_refreshed(own_arena: Option<c_uint>) -> AllocatorStats {
    let (page, of_all) = (number("arenas.page"), |field: &str| of_arena(ALL_ARENAS, field));
    let own = |arena| {
        let held = of_arena(arena, "small.allocated") + of_arena(arena, "large.allocated");
        held.saturating_sub(of_arena(arena, "tcache_bytes"))
    };
    let large_sizes = (0..).map(|class| (class, number(&format!("arenas.lextent.{class}.size"))));
    let large_blocks: u64 = large_sizes
        .take_while(|(_, size)| (1..HUGE_BYTES).contains(size))
        .map(|(class, size)| size * of_all(&format!("lextents.{class}.curlextents")))
        .sum();
    AllocatorStats {
        allocated: number("stats.allocated"),
        active: number("stats.active"),
        resident: number("stats.resident"),
        mapped: number("stats.mapped"),
        dirty: of_all("pdirty") * page,
        muzzy: of_all("pmuzzy") * page,
        cached: of_all("tcache_bytes"),
        free_slots: size_classes().iter().map(|class| class.free).sum(),
        large_blocks,
        huge_blocks: of_all("large.allocated").saturating_sub(large_blocks),
        own: own_arena.map_or(0, own),
        tuning: Tuning {
            variable: controls::options_variable(),
            arenas: count("opt.narenas"),
            has_background_thread: read_named("background_thread"),
            decay_ms: number("arenas.dirty_decay_ms") as i64,
            max_cached_size: number("arenas.tcache_max"),
            pads_large_blocks: read_named("opt.cache_oblivious"),
            sample_interval: controls::interval(),
            has_paged_samples: controls::is_sampling() && controls::samples_new_threads(),
            is_malloc_unseen: !controls::is_unprefixed(),
        },
        ..AllocatorStats::default()
    }
}

/// The small ones, whose blocks share pages. As of the last [`read`].
pub(super) fn size_classes() -> Vec<SizeClass> {
    let class = |bin| {
        let (size, slots) =
            (number(&format!("arenas.bin.{bin}.size")), count(&format!("arenas.bin.{bin}.nregs")));
        let [used, slabs] =
            ["curregs", "curslabs"].map(|field| of_arena(ALL_ARENAS, &format!("bins.{bin}.{field}")));
        SizeClass {
            size,
            used: used * size,
            free: (slabs * slots).saturating_sub(used) * size,
            sites: Vec::new(),
        }
    };
    (0..count("arenas.nbins")).map(class).collect()
}
