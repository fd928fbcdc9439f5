//! Tells the walk of glibc's heap where to begin, and checks its map on blocks of our own.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ops::Range;

use super::progress::let_threads_run;
use crate::error::{Error, Result};
use crate::scan::heap_map::glibc::{self, Start};
use crate::scan::{HeapMap, Hidden, HiddenRange, Limits, Memory};

/// In /proc/self/stat, counted from the field behind the name.
const START_OF_BRK: usize = 44;
/// Above the highest threshold for a mapping, so that freeing it does not raise the threshold.
const MAPPED_PROBE_BYTES: usize = 33 << 20;

pub(super) fn map(memory: &dyn Memory, limits: &dyn Limits) -> Result<HeapMap> {
    let (probes, start) = ([24, 2000].map(Probe::new), start()?);
    if !start.understands(Probe::new(MAPPED_PROBE_BYTES).range(), memory) {
        return Err(unknown_layout());
    }
    let mut map = glibc::map(&start, memory, &let_threads_run, limits)?.ok_or_else(unknown_layout)?;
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
    let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let brk_start = fields.nth(START_OF_BRK).and_then(|field| field.parse().ok()).filter(|start| *start != 0);
    let (mut data, mut anonymous, mut heap_start) = (Vec::new(), Vec::new(), None);
    for (range, name) in maps.lines().filter_map(writable_mapping) {
        let file = name.rsplit('/').next().unwrap_or_default();
        if file.starts_with("libc.so") || file.starts_with("libc-2.") {
            data.push(range);
        } else if name.is_empty() || name.starts_with("[anon:") {
            anonymous.push(range);
        } else if name == "[heap]" {
            heap_start.get_or_insert(range.get().start);
        }
    }
    // SAFETY: these only ask for numbers.
    let (brk_end, page) =
        unsafe { (libc::sbrk(0) as u64, libc::sysconf(libc::_SC_PAGESIZE).max(4096) as u64) };
    // The mapping may begin with the program's own data, so it comes second.
    let brk = HiddenRange::new(brk_start.or(heap_start).unwrap_or(brk_end)..brk_end);
    let minor_version = version().split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
    Ok(Start { minor_version, page, data, brk, anonymous })
}

/// Its range and its name, if it is private.
fn writable_mapping(line: &str) -> Option<(HiddenRange, &str)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|rights| rights.starts_with("rw") && rights.ends_with('p'))?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((HiddenRange::new(range), fields.nth(3).unwrap_or_default().trim()))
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
