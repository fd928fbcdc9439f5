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

/// Reads a `bool` or a number. A missing control reads as zero.
fn read<T: Copy + Default + Into<u64>>(name: &CStr) -> T {
    // SAFETY: nothing is written, and jemalloc refuses a buffer of the wrong size.
    unsafe { raw::read(name.to_bytes_with_nul()) }.unwrap_or_default()
}

pub(super) fn read_named<T: Copy + Default + Into<u64>>(name: &str) -> T {
    read(&c_string(name.to_owned()))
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

/// `name` has `N` parts.
fn mib_of<const N: usize>(name: &CStr) -> Option<[usize; N]> {
    let mut mib = [0; N];
    raw::name_to_mib(name.to_bytes_with_nul(), &mut mib).ok().map(|()| mib)
}

/// As [`read`], for a name of two parts, which is looked up only once.
fn read_quickly<T: Copy + Default>(name: &CStr, mib: &OnceLock<Option<[usize; 2]>>) -> T {
    let mib = mib.get_or_init(|| mib_of(name));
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

/// Gives the number of this refresh, which the control `epoch` has until the next.
pub(super) fn refresh_statistics() -> io::Result<u64> {
    epoch::advance().map_err(refused)
}

/// The used and the free slots in a block's slab. Zero for both, until [`can_count_slots`] has said yes.
///
/// # Safety
/// `address` must be a live block of jemalloc's.
pub(super) unsafe fn slab_slots(mut address: usize) -> (usize, usize) {
    let Some(Some(mib)) = SLOTS_MIB.get() else { return (0, 0) };
    let (mut answer, mut length) = ([0_usize; 3], size_of::<[usize; 3]>());
    let (into, from) = ((&raw mut answer).cast(), (&raw mut address).cast());
    // SAFETY: the control takes pointers to live blocks, and gives three `size_t` for each.
    unsafe {
        tikv_jemalloc_sys::mallctlbymib(
            mib.as_ptr(),
            mib.len(),
            into,
            &raw mut length,
            from,
            size_of::<usize>(),
        )
    };
    let [free, all, _] = answer;
    (all.saturating_sub(free), free)
}

static SLOTS_MIB: OnceLock<Option<[usize; 3]>> = OnceLock::new();

pub(super) fn can_count_slots() -> bool {
    SLOTS_MIB.get_or_init(|| mib_of(c"experimental.utilization.batch_query")).is_some()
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

/// Makes `arena` map `bytes`, if it can, without touching them. jemalloc keeps the address space for later blocks.
pub(super) fn map_ahead(arena: c_uint, bytes: usize) {
    use tikv_jemalloc_sys::{MALLOCX_ARENA, dallocx, mallocx};
    // SAFETY: the arena exists, the size is not zero, and only a block that was given is freed.
    unsafe {
        let block = mallocx(bytes.max(1), MALLOCX_ARENA(arena as usize));
        if !block.is_null() {
            dallocx(block, 0);
        }
    }
    // Or the block would count as resident, and be too large to be cut up for small ones.
    purge(arena);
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
