//! What an allocation counts beyond its size, in the C side's countdown.
//!
//! That countdown is a thread's own, which makes it quick, and it ends after `LARGE` bytes at the latest. Where that
//! is too late, heaplens raises the surcharge, and so ends every thread's countdown at every allocation.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::countdown::EXTRA_BYTES;
use crate::witness::LARGE;

#[cfg_attr(feature = "agent", unsafe(export_name = "heaplens_surcharge"))]
static SURCHARGE: Page = Page(AtomicU64::new(EXTRA_BYTES));

/// In the agent it is a whole one, which heaplens shares.
#[repr(C)]
#[cfg_attr(all(feature = "agent", target_arch = "x86_64"), repr(align(4096)))]
#[cfg_attr(all(feature = "agent", target_arch = "aarch64"), repr(align(65536)))]
struct Page(AtomicU64);

/// The value with which no block of `size` or more passes unseen.
pub const fn to_stop_at(size: u64) -> u64 {
    if size < LARGE as u64 { 2 * LARGE as u64 } else { EXTRA_BYTES }
}

/// From now on it is the first word of `file`, or without one this process's own again.
pub(super) fn share(file: Option<c_int>) -> Option<()> {
    cfg!(feature = "agent").then_some(())?;
    let kind = if file.is_some() { libc::MAP_SHARED } else { libc::MAP_PRIVATE | libc::MAP_ANONYMOUS };
    let (place, access) = (SURCHARGE.0.as_ptr().cast(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the page holds nothing but the word, for which any value is valid.
    let mapped = unsafe {
        libc::mmap(place, size_of::<Page>(), access, kind | libc::MAP_FIXED, file.unwrap_or(-1), 0)
    };
    if file.is_none() {
        SURCHARGE.0.store(EXTRA_BYTES, Relaxed);
    }
    (mapped != libc::MAP_FAILED).then_some(())
}
