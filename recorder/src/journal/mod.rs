//! The journal: shared memory through which recorders in other processes tell heaplens what they record.
//!
//! One journal serves a program and all that it forks. So a worker needs no thread, descriptor or permission to be
//! profiled, and what it has written outlasts its death.
//!
//! # Invariants
//!
//! - Neither side trusts what it reads here. It is all plain numbers, and none is used as an address.
//! - An event that was written before another was begun is read before it.
//! - A writer takes no lock. One that is killed halfway costs a slot, and holds up nobody.
//! - A writer waits for room only so long. It then says that events are lost, and nobody waits again until the
//!   reader has started afresh.

mod event;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

pub use self::event::{Event, Set};
use crate::clock;

/// Where the journal lies in its file. The [surcharge](crate::agent::surcharge) comes first, on a page of its own.
pub const OFFSET: usize = 64 << 10;
/// The size of that file.
pub const FILE_BYTES: usize = OFFSET + size_of::<Journal>();
/// The most words in an event.
pub const MAX_WORDS: usize = 142;

const SLOT_COUNT: usize = 1024;
/// A writer wakes the reader once in so many events.
const EVENTS_PER_WAKE: u64 = 256;
/// A slot may be taken by a slow or a dead writer, so a few are tried.
const TRIES: usize = 4;
const PAUSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };
const THREAD_ID_BITS: u32 = (1 << 30) - 1;

const FREE: u64 = 0;
const WRITING: u64 = 1;
/// A full slot's state is this plus the event's ticket.
const FULL: u64 = 2;

/// All zeroes is an empty journal that nobody reads.
#[repr(C)]
pub struct Journal {
    /// The reader's thread ID. It is a robust futex, so the kernel clears it when the reader dies.
    pub reader: AtomicU32,
    /// Set by a writer that gave up, and cleared by the reader.
    pub has_lost_events: AtomicU32,
    /// Set by a recorder whose sandbox keeps it from walking whole stacks.
    pub is_confined: AtomicU32,
    /// Set by a recorder whose program handles SIGPROF itself.
    pub has_own_sigprof: AtomicU32,
    /// What the reader asks of the recorders.
    pub controls: Controls,
    counters: Counters,
    slots: [Slot; SLOT_COUNT],
}

/// The reader stores these, and then calls [`Journal::announce`].
#[repr(C)]
pub struct Controls {
    pub(crate) version: AtomicU64,
    /// How long a writer waits for room.
    pub max_wait_milliseconds: AtomicU64,
    /// Whether forked children go on recording.
    pub follows_forks: AtomicU64,
    /// The mean bytes between samples, or zero for none.
    pub interval: AtomicU64,
    /// For each [`Set`]. A recorder forgets its blocks when this changes, and older events are void.
    pub epochs: [AtomicU64; 2],
    /// The smallest block that is tracked, or zero for none.
    pub min_tracked_size: AtomicU64,
    /// How large a tracker's tables may grow.
    pub max_tracker_bytes: AtomicU64,
    /// Whether [witnesses](crate::witness) are listened for.
    pub is_listening: AtomicU64,
    /// The CPU time between ticks, or zero for none.
    pub cpu_period_nanoseconds: AtomicU64,
}

/// Apart from the controls, which every stop reads.
#[repr(C, align(128))]
struct Counters {
    next_ticket: AtomicU64,
    bell: AtomicU32,
}

#[repr(C)]
struct Slot {
    state: AtomicU64,
    length: AtomicU64,
    words: [AtomicU64; MAX_WORDS],
}

impl Journal {
    /// Whether heaplens is still there.
    #[inline]
    pub fn has_reader(&self) -> bool {
        self.reader.load(Relaxed) & THREAD_ID_BITS != 0
    }

    /// Makes each process take over the controls at its next stop.
    pub fn announce(&self) {
        self.controls.version.fetch_add(1, Release);
    }

    /// A number that no other call gives, and never zero.
    pub(crate) fn unique_number(&self) -> u64 {
        self.counters.next_ticket.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Waits for room if need be.
    pub(crate) fn write(&self, process: u64, event: &Event<'_>) {
        let mut began = None;
        while self.has_lost_events.load(Relaxed) == 0 && self.has_reader() {
            // Read before the attempt, so that a process which was stopped meanwhile tries once more.
            let waited = began.map_or(Duration::ZERO, |began| clock::coarse_now().saturating_sub(began));
            if self.try_write(process, event) {
                return;
            }
            if waited.as_millis() > self.controls.max_wait_milliseconds.load(Relaxed).into() {
                self.has_lost_events.store(1, Release);
            }
            began.get_or_insert_with(clock::coarse_now);
            self.wake_reader();
            // SAFETY: the call only reads the time.
            unsafe { libc::syscall(libc::SYS_nanosleep, &PAUSE, 0_usize) };
        }
    }

    /// False if there is no room.
    pub(crate) fn try_write(&self, process: u64, event: &Event<'_>) -> bool {
        for _ in 0..TRIES {
            let ticket = self.counters.next_ticket.fetch_add(1, AcqRel);
            let slot = &self.slots[ticket as usize % SLOT_COUNT];
            if slot.state.compare_exchange(FREE, WRITING, Acquire, Relaxed).is_ok() {
                let (head, tail) = event.encode(process);
                let words = slot.words.iter().zip(head.iter().chain(tail));
                let length = words.map(|(cell, &word)| cell.store(word, Relaxed)).count();
                slot.length.store(length as u64, Relaxed);
                slot.state.store(FULL.wrapping_add(ticket), Release);
                if ticket.is_multiple_of(EVENTS_PER_WAKE) {
                    self.wake_reader();
                }
                return true;
            }
        }
        false
    }

    fn wake_reader(&self) {
        if self.counters.bell.swap(1, Release) == 0 {
            // SAFETY: the kernel only looks the address up.
            unsafe { libc::syscall(libc::SYS_futex, self.counters.bell.as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    }

    /// Returns when many events are waiting, or after `timeout`, which is under a second.
    pub fn wait(&self, timeout: Duration) {
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the kernel only reads the word and the time.
        unsafe { libc::syscall(libc::SYS_futex, self.counters.bell.as_ptr(), libc::FUTEX_WAIT, 0, &timeout) };
        self.counters.bell.store(0, Relaxed);
    }

    /// Hands over each waiting event with its process, in order. Calls must not overlap.
    pub fn drain(&self, mut visit: impl FnMut(u64, Event<'_>)) {
        // Whatever came before an event with a lower ticket was whole by now, so the search cannot miss it.
        let end = self.counters.next_ticket.load(Acquire);
        let (mut waiting, mut count) = ([(0, 0); SLOT_COUNT], 0);
        for (index, slot) in self.slots.iter().enumerate() {
            if let Some(ticket) = slot.state.load(Acquire).checked_sub(FULL).filter(|&ticket| ticket < end) {
                (waiting[count], count) = ((ticket, index), count + 1);
            }
        }
        waiting[..count].sort_unstable();
        let mut words = [0; MAX_WORDS];
        for &(_, index) in &waiting[..count] {
            let slot = &self.slots[index];
            let words = &mut words[..MAX_WORDS.min(slot.length.load(Relaxed) as usize)];
            words.iter_mut().zip(&slot.words).for_each(|(word, cell)| *word = cell.load(Relaxed));
            slot.state.store(FREE, Release);
            if let Some((process, event)) = Event::decode(words) {
                visit(process, event);
            }
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests {
    use super::*;

    fn journal(max_wait_milliseconds: u64) -> Box<Journal> {
        // SAFETY: all zeroes is a valid journal, and a box may own what the allocator gave for its layout.
        let journal = unsafe {
            Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<Journal>()).cast::<Journal>())
        };
        journal.reader.store(1, Relaxed);
        journal.controls.max_wait_milliseconds.store(max_wait_milliseconds, Relaxed);
        journal
    }

    #[test]
    fn each_writers_events_all_come_in_order_past_the_slots_of_dead_writers() {
        const EVENTS: u64 = 20_000;
        let (journal, mut next) = (journal(u64::MAX), [0; 3]);
        journal.slots.iter().step_by(7).for_each(|slot| slot.state.store(WRITING, Relaxed));
        std::thread::scope(|scope| {
            for process in 0..3 {
                let journal = &journal;
                scope.spawn(move || {
                    (0..EVENTS).for_each(|child| journal.write(process, &Event::Forking { child }))
                });
            }
            while next != [EVENTS; 3] {
                journal.wait(Duration::from_millis(5));
                journal.drain(|process, event| {
                    assert_eq!(event, Event::Forking { child: next[process as usize] });
                    next[process as usize] += 1;
                });
            }
        });
        assert_eq!(journal.has_lost_events.load(Relaxed), 0);
    }

    #[test]
    fn a_writer_that_finds_no_room_gives_up_and_says_so() {
        let (journal, mut count) = (journal(1), 0);
        (0..SLOT_COUNT).for_each(|_| journal.write(1, &Event::Ended));
        assert_eq!(journal.has_lost_events.load(Relaxed), 0);
        journal.write(1, &Event::Ended);
        journal.drain(|_, _| count += 1);
        assert_eq!((journal.has_lost_events.load(Relaxed), count), (1, SLOT_COUNT));
    }
}
