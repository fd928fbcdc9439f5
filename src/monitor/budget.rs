//! The one memory budget, from which every route and background job takes its part.
//!
//! It is half of what is left under the nearest limit. The other half is the application's, which may be growing
//! meanwhile. A piece of [`Work`] has a share of it, and fits itself to that. What stays in memory between pieces
//! of work, such as an unsent answer, has a [`Reservation`]. Both count in full until they are dropped, even where
//! the gauge already sees the memory, so the budget errs on the application's side.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::gauge::{Gauge, Headroom};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::target::procfs::AddressSpace;
use crate::units::{KIB, MIB, format_bytes};

/// What the smallest useful profile takes, from reading it to its answer.
pub(crate) const MIN_WORK: u64 = 1536 * KIB;
/// What may be used beyond the budget under `HEAPLENS_MEMORY_LIMIT` or `memory.high`, which kill nothing.
const RESERVE: u64 = 8 * MIB;
/// With this much free, pieces of work need not wait for each other.
const PLENTY: u64 = 256 * MIB;
/// An allocator maps megabytes at a time, for its bookkeeping too, so the last of the address space is no use.
const MAPPED_AHEAD: u64 = 6 * MIB + AddressSpace::FOR_LARGE_PAGES;
/// Its stack, and the arena that jemalloc makes for it. If that cannot be made, jemalloc crashes.
const PER_THREAD: u64 = 8 * MIB;
/// Work that cannot wait is brief, unless it is held up in the application's logger.
const MAX_WAIT_FOR_URGENT: Duration = Duration::from_secs(5);
const SET_LIMIT: &str = "HEAPLENS_MEMORY_LIMIT";

thread_local! {
    /// Set while this thread does a piece of work. Its share is `None` if there is no limit.
    static WORK: Cell<Option<Option<u64>>> = const { Cell::new(None) };
}

pub(crate) struct Budget {
    gauge: Arc<Gauge>,
    /// Stands in when the gauge cannot be read, as when the process is out of descriptors.
    last_headroom: Mutex<Headroom>,
    /// All shares and reservations.
    taken: Mutex<u64>,
    /// Whoever is next holds this, so that a thread that has had its turn cannot take another first.
    next_in_line: Mutex<()>,
    turn: Mutex<()>,
    /// How many pieces of work are in progress that did not wait for their turn.
    urgent: Mutex<usize>,
    urgent_ended: Condvar,
}

/// A piece of work on this thread. One that begins inside another is a part of that one.
#[must_use]
pub(crate) struct Work<'a> {
    /// `None` for a part.
    budget: Option<&'a Budget>,
    is_urgent: bool,
    turn: Option<MutexGuard<'a, ()>>,
}

#[must_use]
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

/// The size of the budget at one moment.
#[derive(Clone, Copy)]
struct Size {
    usual: u64,
    /// With the reserve, as far as no limit that kills forbids it.
    most: u64,
    /// The name of the limit that sets `most`.
    limit: &'static str,
}

impl Budget {
    pub(super) fn new(gauge: Arc<Gauge>) -> Self {
        let (last_headroom, taken, next_in_line, turn, urgent, urgent_ended) = Default::default();
        Self { gauge, last_headroom, taken, next_in_line, turn, urgent, urgent_ended }
    }

    /// The share of this thread's work, or outside work, what nobody has taken. `None` if there is no limit.
    pub(crate) fn available(&self) -> Option<u64> {
        WORK.get().unwrap_or_else(|| Some(self.size()?.usual.saturating_sub(*lock(&self.taken))))
    }

    /// All that there is, taken or not.
    pub(crate) fn whole(&self) -> Option<u64> {
        Some(self.size()?.most)
    }

    /// Begins work, and when memory is short, waits for other work to end first. So call it with no lock held.
    pub(crate) fn take_turn(&self) -> Work<'_> {
        if WORK.get().is_some() {
            return Work::PART;
        }
        let turn = self.available().filter(|&free| free < PLENTY).map(|_| {
            let _next = lock(&self.next_in_line);
            lock(&self.turn)
        });
        let must_wait = |urgent: &mut usize| *urgent > 0 && turn.is_some();
        let waited = self.urgent_ended.wait_timeout_while(lock(&self.urgent), MAX_WAIT_FOR_URGENT, must_wait);
        let _none_begins = waited.unwrap_or_else(PoisonError::into_inner);
        // A quarter is left for reservations, and for work that cannot wait.
        self.take_share(|size, taken| size.saturating_sub(taken), |free| free - free / 4);
        Work { budget: Some(self), is_urgent: false, turn }
    }

    /// Begins work that cannot wait. Its share is half of what others would leave if they used all of theirs.
    pub(crate) fn begin_at_once(&self) -> Work<'_> {
        self.begin_urgent(|size, taken| size.saturating_sub(taken / 2))
    }

    /// The same for a profile near the limit, which gets half of the budget at least. Work that began when much more
    /// was left has a share that would otherwise leave it nothing.
    pub(super) fn begin_last_chance(&self) -> Work<'_> {
        self.begin_urgent(|size, taken| size - taken.min(size) / 2)
    }

    fn begin_urgent(&self, free: fn(u64, u64) -> u64) -> Work<'_> {
        if WORK.get().is_some() {
            return Work::PART;
        }
        *lock(&self.urgent) += 1;
        self.take_share(free, |free| free);
        Work { budget: Some(self), is_urgent: true, turn: None }
    }

    fn take_share(&self, free: fn(u64, u64) -> u64, part: fn(u64) -> u64) {
        WORK.set(Some(self.size().map(|size| {
            let mut taken = lock(&self.taken);
            let share = part(free(size.usual, *taken)).max(MIN_WORK).min(free(size.most, *taken));
            *taken += share;
            share
        })));
    }

    /// Fails unless this thread's work can have a share of `bytes`, or outside work, unless so much is free.
    pub(crate) fn require(&self, what: &str, bytes: u64) -> Result<()> {
        match WORK.get() {
            Some(Some(share)) if share < bytes => {
                self.grow(what, share, bytes).map(|()| WORK.set(Some(Some(bytes))))
            }
            Some(_) => Ok(()),
            None => self.size().map_or(Ok(()), |size| size.check(what, bytes, *lock(&self.taken))),
        }
    }

    /// Lowers the share of this thread's work, if the application has taken much of what was left when it began.
    pub(super) fn review_share(&self) {
        let Some((share, size)) = WORK.get().flatten().and_then(|share| Some((share, self.size()?))) else {
            return;
        };
        // The work's own memory has made the budget smaller too.
        let lower = share.min(size.most + size.most / 2);
        *lock(&self.taken) -= share - lower;
        WORK.set(Some(Some(lower)));
    }

    /// Fails if `bytes` would not fit even if nothing were taken.
    pub(crate) fn check_size(&self, what: &str, bytes: u64) -> Result<()> {
        self.size().map_or(Ok(()), |size| size.check(what, bytes, 0))
    }

    /// For memory that is in use already. Later work has that much less.
    pub(crate) fn count(self: &Arc<Self>, bytes: u64) -> Reservation {
        *lock(&self.taken) += bytes;
        Reservation { budget: self.clone(), bytes }
    }

    /// Fails if a limit that kills has no room for tables of `resident` bytes. Gives how large they may grow.
    pub(super) fn check_tables(&self, what: &str, resident: u64) -> Result<Option<u64>> {
        check_address_space(what, 1, resident)?;
        let size = Size::of(Headroom { high: None, set: None, ..self.headroom() }, None);
        size.map(|size| size.check(what, resident, 0).map(|()| size.most)).transpose()
    }

    fn grow(&self, what: &str, from: u64, to: u64) -> Result<()> {
        let (size, mut taken) = (self.size(), lock(&self.taken));
        size.map_or(Ok(()), |size| size.check(what, to, *taken - from))?;
        *taken += to - from;
        Ok(())
    }

    fn headroom(&self) -> Headroom {
        let (reading, mut last) = (self.gauge.read(), lock(&self.last_headroom));
        *last = reading.map_or(*last, |reading| reading.headroom());
        *last
    }

    fn size(&self) -> Option<Size> {
        Size::of(self.headroom(), AddressSpace::read())
    }
}

/// Fails unless the threads of a server and of its jobs have room, and heaplens' own arena too.
pub(crate) fn check_room_to_start() -> Result<()> {
    check_address_space("starting heaplens", 5, 8 * MIB)
}

/// Fails, without allocating, if even the text of a refusal might not fit. Gives what it read.
pub(crate) fn check_room_to_refuse() -> Result<Option<AddressSpace>> {
    match AddressSpace::read() {
        Some(space) if space.left < MAPPED_AHEAD => {
            Err(Error::out_of_memory(space.shortage(), "raise that limit"))
        }
        space => Ok(space),
    }
}

/// Fails unless there is room to start `threads`, and to map `bytes` more. It allocates only to say no.
pub(crate) fn check_address_space(what: &str, threads: u64, bytes: u64) -> Result<()> {
    let needed = threads * PER_THREAD + bytes + MAPPED_AHEAD;
    let Some(AddressSpace { limit, left }) = check_room_to_refuse()?.filter(|space| space.left < needed)
    else {
        return Ok(());
    };
    let (needed, left) = (format_bytes(needed), format_bytes(left));
    Err(Error::busy(format!("{what} needs {needed} of address space, and only {left} is left under {limit}"))
        .with_fix("raise that limit"))
}

impl Size {
    fn of(headroom: Headroom, space: Option<AddressSpace>) -> Option<Self> {
        let half = |left: u64, reserve, limit| Self { usual: left / 2, most: left / 2 + reserve, limit };
        let sizes = [
            headroom.cgroup.map(|left| half(left, 0, "the cgroup's memory limit")),
            headroom.high.map(|left| half(left, RESERVE, "the cgroup's memory.high")),
            headroom.set.map(|left| half(left, RESERVE, SET_LIMIT)),
            // A growing buffer maps up to twice what it fills.
            space.map(|space| half(space.left.saturating_sub(MAPPED_AHEAD) / 2, 0, space.limit)),
        ];
        let usual = sizes.iter().flatten().map(|size| size.usual).min()?;
        Some(Self { usual, ..sizes.into_iter().flatten().min_by_key(|size| size.most)? })
    }

    fn check(self, what: &str, bytes: u64, taken_by_others: u64) -> Result<()> {
        let free = self.most.saturating_sub(taken_by_others);
        if bytes <= free {
            return Ok(());
        }
        let fix = if bytes <= self.most {
            "other requests hold the rest, so try again shortly"
        } else {
            "raise that limit, or see in /memory where the memory is"
        };
        let (bytes, free, limit) = (format_bytes(bytes), format_bytes(free), self.limit);
        Err(Error::busy(format!("{what} needs about {bytes}, and only {free} can be spared under {limit}"))
            .with_fix(fix))
    }
}

impl Reservation {
    pub(crate) fn grow_to(&mut self, what: &str, bytes: u64) -> Result<()> {
        if bytes > self.bytes {
            self.budget.grow(what, self.bytes, bytes)?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Work<'_> {
    const PART: Self = Self { budget: None, is_urgent: false, turn: None };

    /// Whether there was so much memory that it did not have to wait its turn.
    pub(crate) fn has_plenty(&self) -> bool {
        self.turn.is_none()
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        if let Some(budget) = self.budget {
            *lock(&budget.taken) -= WORK.take().flatten().unwrap_or(0);
            *lock(&budget.urgent) -= usize::from(self.is_urgent);
            budget.urgent_ended.notify_all();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *lock(&self.budget.taken) -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Target;
    use crate::target::fake::FakeTarget;

    fn with_set_limit(left: u64, test: impl FnOnce(Arc<Budget>)) {
        let target = FakeTarget::new();
        target.set_rss(100 * MIB);
        let gauge = Arc::new(Gauge::new(target.proc_dir()));
        let _limit = gauge.rss_limit.give(100 * MIB + left);
        test(Arc::new(Budget::new(gauge)));
    }

    #[test]
    fn what_one_has_taken_no_other_gets() {
        with_set_limit(80 * MIB, |budget| {
            let elsewhere = || std::thread::scope(|scope| scope.spawn(|| budget.available()).join().unwrap());
            let unsent = budget.count(8 * MIB);
            let work = budget.take_turn();
            drop(budget.begin_at_once());
            assert_eq!((budget.available(), elsewhere()), (Some(24 * MIB), Some(8 * MIB)));
            budget.require("a graph", 30 * MIB).unwrap();
            assert_eq!((budget.available(), elsewhere()), (Some(30 * MIB), Some(2 * MIB)));
            drop((work, unsent));
            assert_eq!(budget.available(), Some(40 * MIB));
        });
    }

    #[test]
    fn past_a_limit_that_kills_nothing_all_share_one_reserve() {
        with_set_limit(0, |budget| {
            let work = budget.take_turn();
            budget.require("a graph", MIN_WORK).unwrap();
            budget.check_tables("tracking", 100 * MIB).unwrap();
            let mut upload = budget.count(0);
            upload.grow_to("an upload", RESERVE - MIN_WORK).unwrap();
            let refusal = budget.require("a graph", 2 * MIB).unwrap_err().to_string();
            assert!(refusal.contains("only 1.5 MiB") && refusal.contains("try again"), "{refusal}");
            drop((work, upload));
            assert!(
                budget.require("a graph", RESERVE).is_ok() && budget.require("a graph", RESERVE + 1).is_err()
            );
        });
    }

    #[test]
    fn a_share_follows_a_limit_that_comes_nearer() {
        with_set_limit(800 * MIB, |budget| {
            let _work = budget.take_turn();
            budget.review_share();
            assert_eq!(budget.available(), Some(300 * MIB));
            let _nearer = budget.gauge.rss_limit.give(100 * MIB);
            budget.review_share();
            assert_eq!(budget.available(), Some(12 * MIB));
        });
    }

    #[test]
    fn work_that_began_with_plenty_does_not_cost_the_profile_near_the_limit() {
        with_set_limit(800 * MIB, |budget| {
            let _slow = budget.take_turn();
            let _nearer = budget.gauge.rss_limit.give(140 * MIB);
            let save = || {
                let _work = budget.begin_last_chance();
                budget.available()
            };
            assert_eq!(std::thread::scope(|scope| scope.spawn(save).join().unwrap()), Some(10 * MIB));
        });
    }

    #[test]
    fn the_reserve_gives_way_to_a_limit_that_kills() {
        let size = Size::of(Headroom { cgroup: Some(2 * MIB), high: None, set: Some(0) }, None).unwrap();
        let refusal = size.check("a graph", MIN_WORK, 0).unwrap_err().to_string();
        assert!(
            refusal.contains("only 1.0 MiB can be spared under the cgroup's") && refusal.contains("raise")
        );
    }
}
