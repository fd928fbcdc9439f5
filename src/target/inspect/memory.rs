//! A process's memory, read through the kernel so that nothing can fault.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::error::{Error, Result};
use crate::scan::Memory;

/// Below this many pages, asking which were written costs about as much as reading them.
const FEW_PAGES: u64 = 16;
const PRESENT: u64 = 1 << 63;
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
/// The pages in one question to the kernel, and the questions for one block.
const WINDOW_PAGES: u64 = 1024;
const MAX_WINDOWS: u64 = 256;

pub(crate) struct KernelMemory {
    /// A process that is not dumpable may not open it. `process_vm_readv` comes second, since it makes a private
    /// copy of each page that a forked worker shares.
    file: Option<File>,
    pagemap: Option<File>,
    page: u64,
}

impl KernelMemory {
    /// From a process's open `mem` and `pagemap`. Without the first, it is this process.
    pub(crate) fn new(file: Option<File>, pagemap: Option<File>) -> Self {
        Self { file, pagemap, page: page_size() }
    }

    pub(crate) fn of_this_process() -> Result<Self> {
        let (memory, page) = (Self::new(None, File::open("/proc/self/pagemap").ok()), page_size());
        let cause = match File::open("/proc/self/mem") {
            Ok(file) => return Ok(Self { file: Some(file), ..memory }),
            Err(cause) => cause,
        };
        let known = std::hint::black_box(&raw const page) as u64;
        if memory.word(known) != page {
            return Err(Error::io("read this process's memory from /proc/self/mem", &cause)
                .with_fix("Mount /proc and keep the process dumpable, or allow it process_vm_readv."));
        }
        Ok(memory)
    }

    /// Gives how many bytes it read, which is fewer if it came to a page that cannot be read.
    fn read_some(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        if let Some(file) = &self.file {
            return file.read_at(into, address);
        }
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: into.len() };
        // SAFETY: only `into` is written, and the kernel checks the other range.
        let count =
            unsafe { libc::process_vm_readv(libc::getpid(), &raw const local, 1, &raw const remote, 1, 0) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: this only asks for a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(4096) as u64
}

fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: it is the same memory, and any bytes make a valid `u64`.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Memory for KernelMemory {
    fn read(&self, mut address: u64, into: &mut [u64]) {
        let mut rest = as_bytes(into);
        while !rest.is_empty() {
            let count = match self.read_some(address, rest) {
                Ok(count @ 1..) => count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
                _ => {
                    let count = rest.len().min((self.page - address % self.page) as usize);
                    rest[..count].fill(0);
                    count
                }
            };
            address = address.saturating_add(count as u64);
            rest = &mut rest[count..];
        }
    }

    fn for_each_written(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>)) {
        let pages = range.end.div_ceil(self.page).saturating_sub(range.start / self.page);
        if pages < FEW_PAGES { visit(range) } else { self.for_each_present(range, visit) }
    }
}

impl KernelMemory {
    /// The whole pages in `range` that are not resident. In a very large one, evenly spaced windows stand for the rest.
    /// `mincore` would do, but systemd's usual filter kills a service that calls it.
    pub(crate) fn absent_bytes(&self, range: Range<u64>) -> Option<u64> {
        let (first, end) = (range.start.div_ceil(self.page), range.end / self.page);
        let (pagemap, pages) = (self.pagemap.as_ref()?, end.saturating_sub(first));
        let (mut entries, mut seen, mut absent) = ([0; WINDOW_PAGES as usize], 0, 0);
        for start in (first..end).step_by((pages / MAX_WINDOWS).max(WINDOW_PAGES) as usize) {
            let entries = &mut entries[..WINDOW_PAGES.min(end - start) as usize];
            pagemap.read_exact_at(as_bytes(entries), start * 8).ok()?;
            seen += entries.len() as u64;
            absent += entries.iter().filter(|entry| *entry & PRESENT == 0).count() as u64;
        }
        Some(pages * absent / seen.max(1) * self.page)
    }

    /// Visits the parts of `range` that are resident or swapped out, or all of it if the kernel does not tell.
    pub(crate) fn for_each_present(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>)) {
        let pages = range.start / self.page..range.end.div_ceil(self.page);
        let Some(pagemap) = &self.pagemap else { return visit(range) };
        let (mut entries, mut written_from) = ([0; 1024], None);
        for first in pages.clone().step_by(entries.len()) {
            let entries = &mut entries[..(pages.end - first).min(1024) as usize];
            if pagemap.read_exact_at(as_bytes(entries), first * 8).is_err() {
                entries.fill(PRESENT_OR_SWAPPED);
            }
            for (entry, page) in entries.iter().zip(first..) {
                if entry & PRESENT_OR_SWAPPED != 0 {
                    written_from.get_or_insert(range.start.max(page * self.page));
                } else if let Some(start) = written_from.take() {
                    visit(start..page * self.page);
                }
            }
        }
        if let Some(start) = written_from {
            visit(start..range.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives `test` the start and the page size of a mapping in which four pages are written.
    fn with_pages(count: u64, test: impl FnOnce(u64, u64)) {
        let page = KernelMemory::of_this_process().unwrap().page;
        let mut mapping = memmap2::MmapMut::map_anon((count * page) as usize).unwrap();
        let _ = mapping.advise(memmap2::Advice::NoHugePage);
        for index in [0, 1, 30, count - 1] {
            mapping[(index * page) as usize] = index as u8 + 1;
        }
        test(mapping.as_ptr() as u64, page);
    }

    #[test]
    fn both_ways_read_what_is_there_and_zero_for_the_rest() {
        with_pages(64, |start, page| {
            for memory in [
                KernelMemory::of_this_process().unwrap(),
                KernelMemory { file: None, ..KernelMemory::of_this_process().unwrap() },
            ] {
                let mut words = vec![7; page as usize / 8 + 1];
                memory.read(start, &mut words);
                assert_eq!((words[0], words[1], words[words.len() - 1]), (1, 0, 2));
                for nowhere in [0, 1 << 62, u64::MAX - 7] {
                    words.fill(7);
                    memory.read(nowhere, &mut words);
                    assert!(words.iter().all(|word| *word == 0));
                }
            }
        });
    }

    #[test]
    fn reading_goes_on_behind_a_page_that_cannot_be_read() {
        with_pages(64, |start, page| {
            // SAFETY: the page is this test's, and is only unmapped from here on.
            assert_eq!(unsafe { libc::mprotect(start as *mut _, page as usize, libc::PROT_NONE) }, 0);
            let mut words = vec![7; page as usize / 8 + 1];
            KernelMemory { file: None, ..KernelMemory::of_this_process().unwrap() }.read(start, &mut words);
            assert_eq!((words[0], words[words.len() - 1]), (0, 2));
        });
    }

    #[test]
    fn only_written_pages_are_visited_if_the_kernel_tells() {
        with_pages(64, |start, page| {
            let parts = |memory: KernelMemory| {
                let mut parts = Vec::new();
                let range = start + 8..start + 64 * page - 8;
                memory
                    .for_each_written(range, &mut |part| parts.push((part.start - start, part.end - start)));
                parts
            };
            let written = [(8, 2 * page), (30 * page, 31 * page), (63 * page, 64 * page - 8)];
            assert_eq!(parts(KernelMemory::of_this_process().unwrap()), written);
            assert_eq!(
                parts(KernelMemory { pagemap: None, ..KernelMemory::of_this_process().unwrap() }),
                [(8, 64 * page - 8)]
            );
        });
    }
}
