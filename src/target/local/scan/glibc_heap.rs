//! Tells the walk of glibc's heap where to begin, and checks its map on blocks of our own.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ops::Range;

use crate::error::{Error, Result};
use crate::scan::heap_map::glibc::{self, Start};
use crate::scan::{HeapMap, Hidden, Limits, Memory};
use crate::target::inspect::glibc_start;
use crate::target::inspect::progress::let_threads_run;

/// Above the highest threshold for a mapping, so that freeing it does not raise the threshold.
const MAPPED_PROBE_BYTES: usize = 33 << 20;

pub(super) fn map(memory: &dyn Memory, limits: &dyn Limits) -> Result<HeapMap> {
    let (probes, start) = ([24, 2000].map(Probe::new), start()?);
    if !start.understands(Probe::new(MAPPED_PROBE_BYTES).range(), memory) {
        return Err(unknown_layout());
    }
    let mut map = glibc::map(&start, memory, &|| let_threads_run("/proc/self".as_ref()), limits)?
        .ok_or_else(unknown_layout)?;
    for probe in probes.iter().map(Probe::range) {
        let block = map.find(probe.start).filter(|block| probe == (block.start..block.start + block.size));
        map.remove(block.ok_or_else(unknown_layout)?);
    }
    Ok(map)
}

fn unknown_layout() -> Error {
    let version = version();
    let fix =
        "Take glibc.malloc.hugetlb out of GLIBC_TUNABLES if it is there, or use `heaplens::allocator!();`.";
    Error::unavailable(format!(
        "Holders need glibc's own records, and those of {version} are not as expected."
    ))
    .with_fix(fix)
}

fn version() -> &'static str {
    // SAFETY: glibc keeps this C string for good.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str().unwrap_or_default()
}

pub(super) fn start() -> Result<Start> {
    let read = |path| match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(cause) => Err(Error::io(format_args!("read {path} (is /proc mounted?)"), &cause)),
    };
    let (stat, maps) = (read("/proc/self/stat")?, read("/proc/self/maps")?);
    // SAFETY: this only asks for a number.
    Ok(glibc_start::read(&stat, &maps, version(), Some(unsafe { libc::sbrk(0) } as u64)))
}

struct Probe(Hidden);

impl Probe {
    fn new(size: usize) -> Self {
        // SAFETY: any size may be asked for.
        Self(Hidden::new(unsafe { libc::malloc(size) } as u64))
    }

    fn range(&self) -> Range<u64> {
        let start = self.0.get();
        // SAFETY: the block is live, or null.
        let size = unsafe { libc::malloc_usable_size(start as *mut c_void) } as u64;
        start..start + size
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: the block is ours, or null.
        unsafe { libc::free(self.0.get() as *mut c_void) };
    }
}
