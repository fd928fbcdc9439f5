//! How much memory one symbol lookup may use, and when it must give up.

use std::cell::Cell;
use std::rc::Rc;

use crate::units::MIB;

/// Applies even without a memory limit, so that a damaged file cannot use up all memory.
const MAX_BYTES: u64 = 1024 * MIB;

/// Why a lookup gave less than the files hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LimitHit {
    Memory,
    /// Compressed sections would have had to be decompressed too many times.
    Time,
    /// So much DWARF has been read lately that this has to wait.
    RateLimit,
}

/// Clones share one account. Once a limit is hit, every further request fails.
#[derive(Clone)]
pub(crate) struct LookupBudget(Rc<Account>);

struct Account {
    total: usize,
    used: Cell<usize>,
    bytes_read: Cell<u64>,
    limit_hit: Cell<Option<LimitHit>>,
    is_memory_running_out: Box<dyn Fn() -> bool>,
}

/// A part of the budget, which is given back when this is dropped.
pub(super) struct Reservation {
    budget: LookupBudget,
    bytes: usize,
}

impl LookupBudget {
    pub(crate) fn new(bytes: Option<u64>) -> Self {
        Self::watched(bytes, || false)
    }

    /// `is_memory_running_out` is asked as the files are read, since the host may be growing meanwhile.
    pub(crate) fn watched(bytes: Option<u64>, is_memory_running_out: impl Fn() -> bool + 'static) -> Self {
        Self(Rc::new(Account {
            total: bytes.unwrap_or(MAX_BYTES).min(MAX_BYTES) as usize,
            used: Cell::new(0),
            bytes_read: Cell::new(0),
            limit_hit: Cell::new(None),
            is_memory_running_out: Box::new(is_memory_running_out),
        }))
    }

    pub(super) fn total(&self) -> usize {
        self.0.total
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.0.bytes_read.get()
    }

    pub(super) fn limit_hit(&self) -> Option<LimitHit> {
        self.0.limit_hit.get()
    }

    /// The error is gimli's, since it has to pass through gimli.
    pub(super) fn give_up(&self, why: LimitHit) -> gimli::Error {
        self.0.limit_hit.set(self.limit_hit().or(Some(why)));
        gimli::Error::Io
    }

    pub(super) fn check(&self) -> gimli::Result<()> {
        self.limit_hit().map_or(Ok(()), |why| Err(self.give_up(why)))
    }

    /// Counts the bytes, and checks the host's memory. Only reads check it, so that finished work is not
    /// thrown away.
    pub(super) fn begin_read(&self, bytes: usize) -> gimli::Result<()> {
        self.0.bytes_read.set(self.bytes_read() + bytes as u64);
        if (self.0.is_memory_running_out)() { Err(self.give_up(LimitHit::Memory)) } else { self.check() }
    }

    pub(super) fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

impl Reservation {
    pub(super) fn grow(&mut self, bytes: usize) -> gimli::Result<()> {
        let account = &self.budget.0;
        let used = account.used.get().saturating_add(bytes);
        if used > account.total || account.limit_hit.get().is_some() {
            return Err(self.budget.give_up(LimitHit::Memory));
        }
        account.used.set(used);
        self.bytes += bytes;
        Ok(())
    }

    /// For `count` more items in a collection, which may be half empty after it has grown.
    pub(super) fn grow_for<T>(&mut self, count: usize) -> gimli::Result<()> {
        self.grow(count.saturating_mul(2 * size_of::<T>()))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let used = &self.budget.0.used;
        used.set(used.get() - self.bytes);
    }
}
