//! This process's end of the [journal](crate::journal). It is closed unless the recorder runs in the agent.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::elf::ADDRESS_BITS;
use crate::journal::{Event, Journal};
use crate::libraries::{self, MAX_LIBRARIES};

/// A longer path is cut, and the reader then finds the library by its address.
const TEXT_WORDS: usize = 128;

static JOURNAL: AtomicPtr<Journal> = AtomicPtr::new(ptr::null_mut());
static PROCESS: AtomicU64 = AtomicU64::new(0);
/// A bit for each mark that the reader knows.
static SENT_MARKS: [AtomicU64; MAX_LIBRARIES / 64] = [const { AtomicU64::new(0) }; MAX_LIBRARIES / 64];

thread_local! {
    /// The number of the child that this thread is forking.
    static CHILD: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) fn open(journal: &'static Journal) {
    JOURNAL.store(ptr::from_ref(journal).cast_mut(), Release);
}

pub(crate) fn close() {
    JOURNAL.store(ptr::null_mut(), Release);
}

#[inline]
pub(crate) fn journal() -> Option<&'static Journal> {
    // SAFETY: the pointer is null, or was a reference that lives for ever.
    unsafe { JOURNAL.load(Acquire).as_ref() }
}

/// Speaks under a new number from now on, and gives the old one.
pub(crate) fn become_process(number: u64) -> u64 {
    forget_sent_marks();
    PROCESS.swap(number, Relaxed)
}

pub(crate) fn forget_sent_marks() {
    SENT_MARKS.iter().for_each(|bits| bits.store(0, Relaxed));
}

#[inline]
pub(crate) fn send(event: &Event<'_>) {
    if let Some(journal) = journal() {
        journal.write(PROCESS.load(Relaxed), event);
    }
}

/// Drops the event if there is no room.
pub(crate) fn offer(event: &Event<'_>) {
    if let Some(journal) = journal() {
        journal.try_write(PROCESS.load(Relaxed), event);
    }
}

/// Call it before sending a stack.
pub(crate) fn send_libraries(stack: &[u64]) {
    for mark in stack.iter().map(|address| address >> ADDRESS_BITS).filter(|&mark| mark != 0) {
        let Some(bits) = SENT_MARKS.get(mark as usize / 64) else { continue };
        if bits.load(Acquire) >> (mark % 64) & 1 == 0 && send_library(mark) {
            bits.fetch_or(1 << (mark % 64), Release);
        }
    }
}

/// False if no library has that mark yet, as when the frame is garbage.
#[cold]
fn send_library(mark: u64) -> bool {
    let Some(library) = libraries::marked(mark as u32) else { return false };
    let lengths = [library.build_id().count() as u64, library.path().count() as u64];
    let mut bytes = library.build_id().chain(library.path());
    let text = [(); TEXT_WORDS].map(|()| u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))));
    let (start, end, offset, digest) = (library.start, library.end, library.offset, library.digest);
    send(&Event::Library { mark, start, end, offset, digest, lengths, text: &text });
    true
}

/// Call it while the lists are locked, so that the reader gives the child the blocks that it has.
pub(crate) fn before_fork() {
    if let Some(journal) = journal().filter(|journal| journal.controls.follows_forks.load(Relaxed) != 0) {
        let child = journal.unique_number();
        send(&Event::Forking { child });
        CHILD.set(Some(child));
    }
}

/// `None` in a child that was made without the C library's `fork`.
pub(crate) fn take_childs_number() -> Option<u64> {
    CHILD.take()
}
