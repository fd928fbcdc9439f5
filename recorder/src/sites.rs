//! Where allocations come from: a stack, a thread and a span, under one small number.
//! The ledger and the tracker share these tables.

use std::iter;
use std::sync::OnceLock;

use crate::hash::mix;
use crate::interner::Interner;
use crate::libraries::Marker;
use crate::tags::{self, SpanId, ThreadId};

/// Sites and stacks are numbered below this.
pub(crate) const CAPACITY: usize = 1 << 17;
const MAX_ADDRESSES: usize = 1 << 18;
const MAX_FRAMES: usize = 6 << 20;

static TABLES: OnceLock<Option<Tables>> = OnceLock::new();

struct Tables {
    addresses: Interner,
    /// Each word is a member of `addresses`.
    stacks: Interner,
    sites: Interner,
}

/// Stands for one stack, on threads of one name, in one span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(pub(crate) u32);

/// A return address. Numbers are dense, so they can index an array.
#[derive(Clone, Copy)]
pub struct AddressId(u32);

/// Maps the tables. Until then, and if that fails, every site is the overflow.
pub(crate) fn prepare() {
    TABLES.get_or_init(|| {
        Some(Tables {
            addresses: Interner::new(MAX_ADDRESSES, 0)?,
            stacks: Interner::new(CAPACITY, MAX_FRAMES)?,
            sites: Interner::new(CAPACITY, 0)?,
        })
    });
}

fn tables() -> Option<&'static Tables> {
    TABLES.get()?.as_ref()
}

/// Every site in use, the overflow first.
pub(crate) fn all() -> impl ExactSizeIterator<Item = SiteId> {
    (0..tables().map_or(0, |tables| tables.sites.len() as u32) + 1).map(SiteId)
}

impl Tables {
    fn site(&self, stack: &[u64], thread: ThreadId, span: SpanId) -> Option<u32> {
        let mut marker = Marker::new();
        let hash = stack.iter().fold(stack.len() as u64, |hash, &address| mix(hash ^ marker.mark(address)));
        let frames =
            stack.iter().map(|&address| self.addresses.find_or_add(marker.mark(address), iter::empty()));
        let stack = self.stacks.find_or_add(hash, frames)?;
        let key = |thread: ThreadId| u64::from(stack) << 32 | u64::from(thread.0) << 16 | u64::from(span.0);
        self.sites.find(key(thread)).or_else(|| {
            // Many threads multiply the sites. When the table runs short, stacks matter more than thread names.
            let is_crowded = self.sites.len() > CAPACITY / 2 && self.sites.len() > 2 * self.stacks.len();
            self.sites.find_or_add(key(if is_crowded { ThreadId::OTHER } else { thread }), iter::empty())
        })
    }
}

impl SiteId {
    /// Stands for every site that found the tables full.
    pub const OVERFLOW: Self = Self(0);

    /// The site of `stack` (return addresses, innermost first) on this thread, in its current span.
    pub(crate) fn here(stack: &[u64]) -> Self {
        let found =
            tables().and_then(|tables| tables.site(stack, tags::current_thread(), tags::current_span()));
        found.map_or(Self::OVERFLOW, Self)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    fn key(self) -> u64 {
        tables().map_or(0, |tables| tables.sites.key(self.0))
    }

    /// Innermost first. The overflow has none.
    pub fn stack(self) -> impl Iterator<Item = AddressId> {
        let stack = (self.key() >> 32) as u32;
        tables().into_iter().flat_map(move |tables| tables.stacks.words(stack)).map(AddressId)
    }

    /// The thread and the span.
    pub fn tags(self) -> (ThreadId, SpanId) {
        let key = self.key();
        (ThreadId((key >> 16) as u16), SpanId(key as u16))
    }
}

impl AddressId {
    /// The number.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// With the mark of its library, if that can be unloaded.
    pub fn return_address(self) -> u64 {
        tables().map_or(0, |tables| tables.addresses.key(self.0))
    }
}
