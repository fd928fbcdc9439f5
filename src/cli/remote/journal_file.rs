//! The journal's file, as its reader has it mapped.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use heaplens_recorder::agent::surcharge;
use heaplens_recorder::journal::{FILE_BYTES, Journal, OFFSET};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};

/// It stays mapped for as long as this process lives.
pub(crate) struct JournalFile {
    pub(crate) file: File,
    pub(super) journal: &'static Journal,
    surcharge: &'static AtomicU64,
}

/// The kernel's `robust_list_head`, and the one entry of its list.
#[repr(C)]
struct RobustList {
    first: usize,
    futex_offset: isize,
    pending: usize,
    entry: usize,
}

impl JournalFile {
    /// How it shows in /proc/PID/maps, after `/memfd:`.
    pub(crate) const NAME: &str = "heaplens-journal";

    pub(crate) fn create() -> io::Result<Self> {
        Self::take_over(memfd_create(Self::NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
    }

    /// `file` is an empty one in memory, which allows seals.
    pub(crate) fn take_over(file: File) -> io::Result<Self> {
        file.set_len(FILE_BYTES as u64)?;
        // Now, so that the pages count against this process's memory limit. Not every kernel can.
        let _ = fallocate(&file, FallocateFlags::empty(), OFFSET as u64, size_of::<Journal>() as u64);
        // In a file that has shrunk, an access would kill.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let (access, descriptor) =
            (libc::PROT_READ | libc::PROT_WRITE, std::os::fd::AsRawFd::as_raw_fd(&file));
        // SAFETY: a new mapping overlaps nothing. It is never unmapped, and holds only atomics, for which any bytes
        // are valid.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), FILE_BYTES, access, libc::MAP_SHARED, descriptor, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            Ok(Self { file, journal: &*start.byte_add(OFFSET).cast(), surcharge: &*start.cast() })
        }
    }

    /// Call it after changing the controls.
    pub(super) fn announce(&self) {
        self.journal.announce();
        let min_size = Some(self.journal.controls.min_tracked_size.load(Relaxed)).filter(|&size| size != 0);
        self.surcharge.store(surcharge::to_stop_at(min_size.unwrap_or(u64::MAX)), Release);
    }

    /// The recorders go on until the calling thread ends, however it does. That thread can use no robust mutex.
    pub(super) fn become_reader(&self) {
        let list = Box::leak(Box::new(RobustList { first: 0, futex_offset: 0, pending: 0, entry: 0 }));
        let (head, entry) = (ptr::from_mut(list).addr(), (&raw const list.entry).addr());
        let futex_offset = self.journal.reader.as_ptr().addr().wrapping_sub(entry) as isize;
        *list = RobustList { first: entry, futex_offset, pending: 0, entry: head };
        // SAFETY: the list lives for ever, and leads the kernel only to the journal's word.
        let thread = unsafe {
            libc::syscall(libc::SYS_set_robust_list, ptr::from_mut(list), 3 * size_of::<usize>());
            libc::syscall(libc::SYS_gettid)
        };
        self.journal.reader.store(thread as u32, Release);
    }

    /// Ends recording now.
    pub(super) fn close(&self) {
        self.journal.reader.store(0, Release);
    }
}
