//! Tells the walk of jemalloc's heap where to begin, and gives it blocks to check itself on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use tikv_jemalloc_ctl::raw;
use tikv_jemalloc_sys::{MALLOCX_ARENA, MALLOCX_TCACHE, dallocx, mallocx, sallocx};

use crate::error::{Error, Result};
use crate::scan::heap_map::jemalloc::{Probe, ProbeState, SizeClasses, Start, Walker};
use crate::scan::{HeapMap, Hidden, Limits, Memory};
use crate::target::inspect::progress::let_threads_run;

/// Another thread may take a freed probe before it is looked at.
const PROBE_TRIES: usize = 8;
/// `MALLOCX_TCACHE_NONE`.
const NO_CACHE: c_int = 1 << 8;
const OTHER_BUILD: &str =
    "Build with tikv-jemallocator 0.7, or with `heaplens::allocator!(std::alloc::System);`.";

// Weak references to two of jemalloc's variables, under the prefix of tikv-jemalloc-sys and under jemalloc's own.
// The linker fills them in, so they work in a stripped program. They are null if jemalloc is a shared library.
std::arch::global_asm!(
    ".weak _rjem_je_arena_emap_global, _rjem_je_arenas, je_arena_emap_global, je_arenas",
    ".pushsection .data.rel.ro.heaplens_jemalloc_variables, \"aw\"",
    ".balign 8",
    ".globl heaplens_jemalloc_variables",
    ".hidden heaplens_jemalloc_variables",
    "heaplens_jemalloc_variables:",
    ".8byte _rjem_je_arena_emap_global, _rjem_je_arenas, je_arena_emap_global, je_arenas",
    ".popsection",
);

unsafe extern "C" {
    safe static heaplens_jemalloc_variables: [[u64; 2]; 2];
}

/// Reads a `bool` or a number. A missing control reads as zero.
fn read<T: Copy + Default + Into<u64>>(name: &str) -> T {
    // SAFETY: nothing is written, and jemalloc refuses a buffer of the wrong size.
    unsafe { raw::read(format!("{name}\0").as_bytes()) }.unwrap_or_default()
}

pub(super) fn check_support() -> Result<()> {
    start(None).map(drop)
}

pub(super) fn start(own_arena: Option<c_uint>) -> Result<Start> {
    let Some([tree, arenas]) = heaplens_jemalloc_variables.into_iter().find(|pair| !pair.contains(&0)) else {
        let cause = "Holders need jemalloc's own records, which this build of jemalloc does not show.";
        return Err(Error::unavailable(cause).with_fix(OTHER_BUILD));
    };
    if read("opt.hpa") {
        return Err(Error::unavailable("Holders are not supported with jemalloc's option hpa:true.")
            .with_fix("Take that option out, and restart."));
    }
    let class = |bin| (read(&format!("arenas.bin.{bin}.size")), read(&format!("arenas.bin.{bin}.nregs")));
    let classes = SizeClasses {
        page: read("arenas.page"),
        small: (0..read::<c_uint>("arenas.nbins")).map(class).collect(),
        pads_large_blocks: read("opt.cache_oblivious"),
    };
    Ok(Start { tree, arenas, arena_count: read("arenas.narenas"), own_arena, classes })
}

pub(super) fn map(own_arena: Option<c_uint>, memory: &dyn Memory, limits: &dyn Limits) -> Result<HeapMap> {
    walker(&start(own_arena)?, memory, limits)?.map(
        memory,
        &|| let_threads_run("/proc/self".as_ref()),
        limits,
    )
}

pub(super) fn walker(start: &Start, memory: &dyn Memory, limits: &dyn Limits) -> Result<Walker> {
    for attempt in 0..PROBE_TRIES {
        let probes = Probes::new(start, attempt);
        if let Some(walker) = Walker::new(start.clone(), &probes.list, memory, limits)? {
            return Ok(walker);
        }
    }
    // SAFETY: the control is a C string that jemalloc keeps for good.
    let version = unsafe { raw::read::<*const c_char>(b"version\0").map(|text| CStr::from_ptr(text)) };
    let version = version.unwrap_or_default().to_string_lossy();
    let cause =
        format!("Holders need jemalloc's own records, and those of version {version} are not as expected.");
    Err(Error::unavailable(cause).with_fix(OTHER_BUILD))
}

/// Frees the live ones at its end.
struct Probes {
    list: Vec<Probe>,
    /// A cache like a thread's, which nothing else uses. This thread's own would not keep a probe: the check's
    /// buffers come from it, and jemalloc trims it as they do.
    cache: Option<c_uint>,
}

impl Probes {
    fn new(start: &Start, attempt: usize) -> Self {
        let arena = start.own_arena.unwrap_or(0);
        let (live, page) = (ProbeState::Live { arena }, start.classes.page as usize);
        let direct = MALLOCX_ARENA(arena as usize) | NO_CACHE;
        // Sizes that the walk itself is unlikely to ask for.
        let rare = [1792, 2560, 3584, 1280][attempt % 4];
        let mut wanted = vec![(8, direct, live), (rare, direct, live), (9 * page, direct, live)];
        wanted.extend([(rare, direct, ProbeState::Free), (11 * page, direct, ProbeState::Free)]);
        let mut cache = None;
        if read("thread.tcache.enabled") {
            // SAFETY: the control has this type.
            cache = unsafe { raw::read::<c_uint>(b"tcache.create\0") }.ok();
            let size = if read::<u64>("arenas.tcache_max") >= 1024 { 896 - attempt % 4 * 128 } else { 8 };
            wanted.push((size, direct, ProbeState::Cached));
        }
        let allocate = |(size, flags, state): (usize, c_int, ProbeState)| {
            // SAFETY: the size is not zero, and the arena exists.
            let block = Some(unsafe { mallocx(size, flags) }).filter(|block| !block.is_null())?;
            // SAFETY: the block is live.
            Some(Probe { start: Hidden::new(block as u64), size: unsafe { sallocx(block, 0) } as u64, state })
        };
        let list: Vec<Probe> = wanted.iter().copied().filter_map(allocate).collect();
        for probe in list.iter().filter(|probe| probe.state != live) {
            let cache = cache.filter(|_| probe.state == ProbeState::Cached);
            let flags = cache.map_or(NO_CACHE, |cache| MALLOCX_TCACHE(cache as usize));
            // SAFETY: the block is ours, and only its address is used from here on.
            unsafe { dallocx(probe.start.get() as *mut c_void, flags) };
        }
        Self { list, cache }
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        for probe in self.list.iter().filter(|probe| matches!(probe.state, ProbeState::Live { .. })) {
            // SAFETY: the block is ours, and has not been freed.
            unsafe { dallocx(probe.start.get() as *mut c_void, NO_CACHE) };
        }
        if let Some(cache) = self.cache {
            // SAFETY: the control has this type, and the cache is ours.
            _ = unsafe { raw::write(b"tcache.destroy\0", cache) };
        }
    }
}
