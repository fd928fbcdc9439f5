//! jemalloc's controls, with types.

use std::ffi::{CStr, CString, c_char, c_uint};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::OnceLock;

use super::stats::AllocatorStats;

/// The arena number that means all of them.
const ALL_ARENAS: u32 = 4096;

/// Reads a control and, given a `new` value, writes it.
///
/// # Safety
/// `T` must be the control's C type, and `new` a value that the control may be given.
pub(super) unsafe fn exchange<T: Default>(name: &CStr, mut new: Option<T>) -> io::Result<T> {
    let (mut old, mut length) = (T::default(), size_of::<T>());
    let (new, new_length) = new.as_mut().map_or((ptr::null_mut(), 0), |new| (ptr::from_mut(new), length));
    // SAFETY: both buffers hold a `T`, which the caller vouches for.
    check(unsafe {
        tikv_jemalloc_sys::mallctl(
            name.as_ptr(),
            (&raw mut old).cast(),
            &raw mut length,
            new.cast(),
            new_length,
        )
    })?;
    Ok(old)
}

/// Sets off a control that cannot be read. `()` stands for no argument.
///
/// # Safety
/// As for [`exchange`].
unsafe fn trigger<T>(name: &CStr, mut argument: T) -> io::Result<()> {
    let argument = if size_of::<T>() == 0 { ptr::null_mut() } else { (&raw mut argument).cast() };
    // SAFETY: the caller vouches for the argument.
    check(unsafe {
        tikv_jemalloc_sys::mallctl(name.as_ptr(), ptr::null_mut(), ptr::null_mut(), argument, size_of::<T>())
    })
}

fn check(code: i32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Reads a `bool`, a `size_t` or a `uint64_t`. A missing control reads as zero.
fn read<T: Default + Into<u64>>(name: &CStr) -> T {
    // SAFETY: nothing is written, and jemalloc refuses a buffer of the wrong size.
    unsafe { exchange(name, None) }.unwrap_or_default()
}

fn name(text: String) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Whether jemalloc started with `prof:true`, which cannot be set later.
pub(crate) fn can_sample() -> bool {
    read(c"opt.prof")
}

pub(crate) fn is_sampling() -> bool {
    read(c"prof.active")
}

pub(super) fn started_sampling() -> bool {
    read(c"opt.prof_active")
}

pub(crate) fn keeps_every_stack() -> bool {
    read(c"opt.prof_accum")
}

#[cfg(not(feature = "jemalloc_pprof"))]
pub(crate) fn set_sampling(active: bool) -> io::Result<()> {
    // SAFETY: `prof.active` is a `bool`.
    unsafe { exchange(c"prof.active", Some(active)) }.map(drop)
}

/// The mean number of bytes between samples. Quick, and safe inside a sample hook once it has been
/// called outside one.
pub(crate) fn interval() -> u64 {
    static MIB: OnceLock<[usize; 2]> = OnceLock::new();
    let mib = MIB.get_or_init(|| {
        let (mut mib, mut length) = ([0; 2], 2);
        // SAFETY: the name has two parts, and so has the buffer.
        unsafe {
            tikv_jemalloc_sys::mallctlnametomib(c"prof.lg_sample".as_ptr(), mib.as_mut_ptr(), &raw mut length)
        };
        mib
    });
    let (mut exponent, mut length) = (0_usize, size_of::<usize>());
    // SAFETY: `prof.lg_sample` is a `size_t`, and nothing is written.
    unsafe {
        tikv_jemalloc_sys::mallctlbymib(
            mib.as_ptr(),
            2,
            (&raw mut exponent).cast(),
            &raw mut length,
            ptr::null_mut(),
            0,
        )
    };
    1 << exponent.min(62)
}

/// Forgets every sample. `interval` is a power of two.
pub(crate) fn reset_samples(interval: u64) -> io::Result<()> {
    // SAFETY: `prof.reset` takes a `size_t`.
    unsafe { trigger(c"prof.reset", interval.trailing_zeros() as usize) }
}

/// The heap_v2 text, by way of a file that exists only in memory.
pub(crate) fn dump() -> io::Result<Vec<u8>> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"heaplens".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    let path = name(format!("/proc/self/fd/{}", file.as_raw_fd()));
    // SAFETY: `prof.dump` takes a C string, which outlives the call.
    unsafe { trigger::<*const c_char>(c"prof.dump", path.as_ptr()) }?;
    // The spare room is for the trailer, which would otherwise double the buffer.
    let mut text = Vec::with_capacity(file.metadata()?.len() as usize + (16 << 10));
    file.read_to_end(&mut text)?;
    Ok(text)
}

/// All that this thread has ever had from jemalloc.
pub(crate) fn bytes_allocated_by_this_thread() -> u64 {
    read(c"thread.allocated")
}

/// The environment variable that this build of jemalloc reads its options from.
pub(crate) fn options_variable() -> &'static str {
    let replaces_malloc = tikv_jemalloc_sys::malloc as *const () == libc::malloc as *const ();
    if std::hint::black_box(replaces_malloc) { "MALLOC_CONF" } else { "_RJEM_MALLOC_CONF" }
}

pub(crate) fn stats(own_arena: Option<c_uint>) -> io::Result<AllocatorStats> {
    // SAFETY: `epoch` is a `uint64_t`; writing it refreshes the statistics.
    unsafe { exchange(c"epoch", Some(1_u64)) }?;
    let of_arena = |arena: u32, field: &str| read::<u64>(&name(format!("stats.arenas.{arena}.{field}")));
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
    })
}

pub(super) fn create_arena() -> Option<c_uint> {
    // SAFETY: `arenas.create` gives an `unsigned`.
    unsafe { exchange(c"arenas.create", None) }.ok()
}

/// Gives the arena that this thread used before.
pub(super) fn use_arena(arena: c_uint) -> Option<c_uint> {
    // SAFETY: `thread.arena` is an `unsigned`, and jemalloc checks its range.
    unsafe { exchange(c"thread.arena", Some(arena)) }.ok()
}

/// Gives whether this thread was sampled before.
pub(super) fn sample_this_thread(active: bool) -> Option<bool> {
    // SAFETY: `thread.prof.active` is a `bool`.
    unsafe { exchange(c"thread.prof.active", Some(active)) }.ok()
}

/// Hands `arena`'s free pages, and those cached by this thread, back to the kernel.
pub(super) fn purge(arena: c_uint) {
    let purge = name(format!("arena.{arena}.purge"));
    // SAFETY: neither control takes an argument.
    let _ = unsafe { (trigger(c"thread.tcache.flush", ()), trigger(&purge, ())) };
}
