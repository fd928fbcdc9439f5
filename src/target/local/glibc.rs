//! glibc's account of its `malloc`.
//!
//! To give it, glibc walks every free chunk, holding one arena's lock at a time, and the application's threads wait.
//! So the more chunks there were, the longer an account is kept, and the samples say what has changed since.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::analysis::breakdown::{Allocator, Estimate};
use crate::sync::lock;
use crate::target::AllocatorStats;

/// A chunk takes about 100 ns, so walks take a ten-thousandth of the time, or a hundredth while someone is asking.
const WAIT_PER_CHUNK: Duration = Duration::from_millis(1);
const WAIT_PER_CHUNK_IF_ASKED: Duration = Duration::from_micros(10);
/// A walk of so many is too brief to matter.
const FEW_CHUNKS: u64 = 2000;
const HEADER_BYTES: u64 = 8;

#[derive(Default)]
pub(super) struct Glibc(Mutex<Option<Account>>);

#[derive(Clone, Copy)]
struct Account {
    at: Instant,
    totals: Totals,
    /// The sampled total at that time, with the blocks' headers.
    sampled: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Totals {
    in_arenas: u64,
    /// In blocks that are mappings of their own.
    mapped: u64,
    free: u64,
    free_chunks: u64,
}

/// False if another allocator has taken the name, as a preloaded one does.
pub(super) fn serves_malloc() -> bool {
    let library_of = |name| {
        // SAFETY: all zeroes is a valid `Dl_info`, and the address is only looked up.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(symbol(name)?, &raw mut info) != 0).then_some(info.dli_fbase)
        }
    };
    library_of(c"malloc").is_some_and(|library| Some(library) == library_of(c"gnu_get_libc_version"))
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

impl Glibc {
    /// `sampled` has only the sampled total, of so many `blocks`. `recount` gives both anew.
    pub(super) fn stats(
        &self,
        (sampled, blocks): (AllocatorStats, u64),
        recount: impl FnOnce() -> (Estimate, u64),
        is_asked_for: bool,
    ) -> Option<AllocatorStats> {
        let headers = blocks * HEADER_BYTES;
        let now = Estimate { bytes: sampled.allocated + headers, margin: sampled.margin };
        let wait = if is_asked_for { WAIT_PER_CHUNK_IF_ASKED } else { WAIT_PER_CHUNK };
        let mut last = lock(&self.0);
        let kept = last.filter(|last| {
            last.at.elapsed() < wait.mul_f64(last.totals.free_chunks.saturating_sub(FEW_CHUNKS) as f64)
        });
        let account = kept.or_else(|| {
            let (totals, (after, blocks)) = (Totals::read()?, recount());
            // The larger, so that a heap which changes meanwhile is not taken for someone else's.
            let bytes = now.bytes.max(after.bytes + blocks * HEADER_BYTES);
            Some(Account { totals, at: Instant::now(), sampled: Estimate { bytes, ..now } })
        })?;
        let Account { totals, sampled: then, .. } = *last.insert(account);

        let in_use = totals.in_arenas + totals.mapped;
        let unsampled =
            if sampled.is_incomplete { 0 } else { then.beyond_noise(in_use.saturating_sub(then.bytes)) };
        let updated = |bytes: u64| (bytes + now.bytes).saturating_sub(then.bytes);
        let allocated = updated(in_use - unsampled).saturating_sub(headers);
        Some(AllocatorStats {
            allocator: Allocator::Glibc,
            allocated,
            active: allocated + totals.free,
            resident: allocated + totals.free + headers,
            mapped: updated(totals.mapped).max(totals.mapped),
            huge_blocks: totals.mapped,
            unsampled,
            // Without samples, growth since the account cannot be told from free space.
            in_arenas: if kept.is_some() && sampled.is_incomplete {
                u64::MAX
            } else {
                updated(totals.in_arenas)
            },
            margin: if now.bytes == then.bytes { 0 } else { now.margin },
            ..AllocatorStats::default()
        })
    }
}

impl Totals {
    fn read() -> Option<Self> {
        let Some(address) = symbol(c"mallinfo2") else { return Self::read_before_2_33() };
        // SAFETY: this is that function's signature, and it may be called at any time.
        let info =
            unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> libc::mallinfo2>(address)() };
        Some(Self::new(
            [info.uordblks, info.hblkhd, info.fordblks, info.ordblks, info.smblks].map(|n| n as u64),
        ))
    }

    /// These counters wrap at 4 GiB, so they count only while the process's private mappings are smaller.
    fn read_before_2_33() -> Option<Self> {
        let status = std::fs::read("/proc/self/status").ok()?;
        let status = String::from_utf8_lossy(&status);
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB"))?;
        kibibytes.trim().parse::<u64>().ok().filter(|kibibytes| *kibibytes < 4 << 20)?;
        Some(Self::of_int_counters())
    }

    fn of_int_counters() -> Self {
        // SAFETY: it may be called at any time.
        let info = unsafe { libc::mallinfo() };
        Self::new(
            [info.uordblks, info.hblkhd, info.fordblks, info.ordblks, info.smblks]
                .map(|n| u64::from(n as u32)),
        )
    }

    fn new([in_arenas, mapped, free, chunks, fast_chunks]: [u64; 5]) -> Self {
        Self { in_arenas, mapped, free, free_chunks: chunks + fast_chunks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(not(feature = "unprefixed"))]
    fn old_and_new_counters_both_see_a_large_block() {
        const SIZE: usize = 2500 << 20;
        // SAFETY: the block is only held, and then freed.
        let block = std::hint::black_box(unsafe { libc::malloc(SIZE) });
        let totals = [Totals::read(), Some(Totals::of_int_counters())];
        // SAFETY: as above.
        unsafe { libc::free(block) };
        assert!(totals.iter().all(|totals| totals.unwrap().mapped >> 30 == 2), "{totals:?}");
    }

    #[test]
    fn an_account_that_was_costly_is_kept_and_the_samples_update_it() {
        let totals = Totals { in_arenas: 100 << 20, mapped: 0, free: 300 << 20, free_chunks: 1 << 30 };
        let sampled = Estimate { bytes: 100 << 20, margin: 14 << 20 };
        let glibc = Glibc(Mutex::new(Some(Account { at: Instant::now(), totals, sampled })));
        let grown = AllocatorStats { allocated: 150 << 20, ..AllocatorStats::default() };
        let stats = glibc.stats((grown, 0), Default::default, false).unwrap();
        assert_eq!((stats.allocated, stats.active, stats.unsampled), (150 << 20, 450 << 20, 0));
    }
}
