//! jemalloc's controls, with types.
//!
//! They go through tikv-jemalloc-ctl's `raw` functions, which are the same in 0.7 and 0.8. Its typed names are not.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_uint};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::OnceLock;

use tikv_jemalloc_ctl::{epoch, raw};

use crate::target::AllocatorStats;

/// The arena number that means all of them.
const ALL_ARENAS: u32 = 4096;

/// Reads a `bool` or a number. A missing control reads as zero.
fn read<T: Copy + Default + Into<u64>>(name: &CStr) -> T {
    // SAFETY: nothing is written, and jemalloc refuses a buffer of the wrong size.
    unsafe { raw::read(name.to_bytes_with_nul()) }.unwrap_or_default()
}

/// Sets a `bool` or a number, and gives the value that it had before.
fn update<T: Copy + Into<u64>>(name: &CStr, value: T) -> io::Result<T> {
    // SAFETY: this file names only controls of the value's type, and jemalloc checks the size and the range.
    unsafe { raw::update(name.to_bytes_with_nul(), value) }.map_err(refused)
}

/// Sets off a control that takes no value. tikv-jemalloc-ctl always passes one, which jemalloc refuses.
fn trigger(name: &CStr) {
    // SAFETY: no buffer is passed, so nothing is read or written.
    unsafe {
        tikv_jemalloc_sys::mallctl(name.as_ptr(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), 0)
    };
}

fn refused(cause: tikv_jemalloc_ctl::Error) -> io::Error {
    io::Error::other(format!("jemalloc says {:?}", cause.to_string()))
}

fn c_string(text: String) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Whether jemalloc started with `prof:true`, which cannot be set later.
pub(super) fn can_sample() -> bool {
    read(c"opt.prof")
}

/// As [`read`], for a name of two parts, which is looked up only once.
fn read_quickly<T: Copy + Default>(name: &CStr, mib: &OnceLock<Option<[usize; 2]>>) -> T {
    let mib = mib.get_or_init(|| {
        let mut mib = [0; 2];
        raw::name_to_mib(name.to_bytes_with_nul(), &mut mib).ok().map(|()| mib)
    });
    // SAFETY: nothing is written, and jemalloc refuses a buffer of the wrong size.
    mib.and_then(|mib| unsafe { raw::read_mib(&mib) }.ok()).unwrap_or_default()
}

pub(super) fn is_sampling() -> bool {
    static MIB: OnceLock<Option<[usize; 2]>> = OnceLock::new();
    read_quickly(c"prof.active", &MIB)
}

pub(super) fn started_sampling() -> bool {
    read(c"opt.prof_active")
}

pub(super) fn keeps_every_stack() -> bool {
    read(c"opt.prof_accum")
}

/// Whether an option makes jemalloc write dumps by itself, which need its own samples.
pub(super) fn writes_dumps() -> bool {
    // SAFETY: the option is an `ssize_t`, and nothing is written.
    let has_interval = unsafe { raw::read::<isize>(b"opt.lg_prof_interval\0") }.is_ok_and(|lg| lg >= 0);
    has_interval || [c"opt.prof_final", c"opt.prof_gdump", c"opt.prof_leak"].into_iter().any(read::<bool>)
}

/// Whether jemalloc's own sampler runs on new threads.
pub(super) fn samples_new_threads() -> bool {
    read(c"prof.thread_active_init")
}

pub(super) fn sample_new_threads() {
    let _ = update(c"prof.thread_active_init", true);
}

#[cfg(not(feature = "jemalloc_pprof"))]
pub(super) fn set_sampling(active: bool) -> io::Result<()> {
    update(c"prof.active", active).map(drop)
}

/// The mean number of bytes between samples. Quick, and safe inside a sample hook once it has been
/// called outside one.
pub(super) fn interval() -> u64 {
    static MIB: OnceLock<Option<[usize; 2]>> = OnceLock::new();
    1 << read_quickly::<usize>(c"prof.lg_sample", &MIB).min(62)
}

/// Forgets every sample. `interval` is a power of two.
pub(super) fn reset_samples(interval: u64) -> io::Result<()> {
    // SAFETY: `prof.reset` takes a `size_t`.
    unsafe { raw::write(b"prof.reset\0", interval.trailing_zeros() as usize) }.map_err(refused)
}

/// Whether the hook exists, and nobody has set it.
pub(super) fn is_hook_free(hook: &CStr) -> bool {
    // SAFETY: a hook is pointer-sized, and nothing is written.
    matches!(unsafe { raw::read(hook.to_bytes_with_nul()) }, Ok(0_usize))
}

/// Says whether jemalloc has such a hook.
///
/// # Safety
/// `function` must have the signature of `hook`.
pub(super) unsafe fn set_hook(hook: &CStr, function: *const ()) -> bool {
    // SAFETY: a hook is a function pointer, which the caller vouches for.
    unsafe { raw::update(hook.to_bytes_with_nul(), function) }.is_ok()
}

/// The heap_v2 text, by way of a file that exists only in memory.
pub(super) fn dump() -> io::Result<Vec<u8>> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"heaplens".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    // This thread may have a table of descriptors of its own. Some sandboxes can show only the process's.
    let owner = if std::path::Path::new("/proc/thread-self").exists() { "thread-self" } else { "self" };
    let path = c_string(format!("/proc/{owner}/fd/{}", file.as_raw_fd()));
    // SAFETY: `prof.dump` takes a C string, which outlives the call.
    unsafe { raw::write::<*const c_char>(b"prof.dump\0", path.as_ptr()) }.map_err(refused)?;
    // The spare capacity is for the trailer, which would otherwise double the buffer.
    let mut text = Vec::with_capacity(file.metadata()?.len() as usize + (16 << 10));
    file.read_to_end(&mut text)?;
    Ok(text)
}

/// All that this thread has ever had from jemalloc.
pub(super) fn bytes_allocated_by_this_thread() -> u64 {
    read(c"thread.allocated")
}

/// Whether jemalloc is also C's `malloc`, which any crate in the program can ask for.
pub(super) fn is_unprefixed() -> bool {
    std::hint::black_box(tikv_jemalloc_sys::malloc as *const ()) == libc::malloc as *const ()
}

/// The environment variable that this build of jemalloc reads its options from.
pub(super) fn options_variable() -> &'static str {
    if is_unprefixed() { "MALLOC_CONF" } else { "_RJEM_MALLOC_CONF" }
}

/// Freed blocks in threads' caches, which `stats.allocated` counts. As of the last call of [`stats`].
pub(super) fn cached_bytes() -> u64 {
    read(&c_string(format!("stats.arenas.{ALL_ARENAS}.tcache_bytes")))
}

pub(super) fn stats(own_arena: Option<c_uint>) -> io::Result<AllocatorStats> {
    epoch::advance().map_err(refused)?;
    let of_arena = |arena: u32, field: &str| read::<u64>(&c_string(format!("stats.arenas.{arena}.{field}")));
    let page: u64 = read(c"arenas.page");
    Ok(AllocatorStats {
        allocated: read(c"stats.allocated"),
        active: read(c"stats.active"),
        metadata: read(c"stats.metadata"),
        resident: read(c"stats.resident"),
        mapped: read(c"stats.mapped"),
        retained: read(c"stats.retained"),
        dirty: of_arena(ALL_ARENAS, "pdirty") * page,
        muzzy: of_arena(ALL_ARENAS, "pmuzzy") * page,
        own: own_arena
            .map_or(0, |arena| of_arena(arena, "small.allocated") + of_arena(arena, "large.allocated")),
        is_malloc_unseen: !is_unprefixed(),
        is_estimate: false,
    })
}

/// A thread that leaves such an arena cannot go back.
pub(super) fn has_arena_per_cpu() -> bool {
    // SAFETY: the option is a C string that jemalloc keeps for good.
    unsafe {
        raw::read::<*const c_char>(b"opt.percpu_arena\0")
            .is_ok_and(|mode| CStr::from_ptr(mode) != c"disabled")
    }
}

pub(super) fn create_arena() -> Option<c_uint> {
    // SAFETY: `arenas.create` gives an `unsigned`.
    unsafe { raw::read(b"arenas.create\0") }.ok()
}

/// Gives the arena that this thread used before.
pub(super) fn use_arena(arena: c_uint) -> Option<c_uint> {
    update(c"thread.arena", arena).ok()
}

/// Gives whether this thread was sampled before.
pub(super) fn sample_this_thread(active: bool) -> Option<bool> {
    update(c"thread.prof.active", active).ok()
}

/// Hands `arena`'s free pages, and those cached by this thread, back to the kernel.
pub(super) fn purge(arena: c_uint) {
    let purge = c_string(format!("arena.{arena}.purge"));
    trigger(c"thread.tcache.flush");
    trigger(&purge);
}
