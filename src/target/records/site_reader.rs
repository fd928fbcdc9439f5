//! Turns the recorder's numbered sites and tags into a profile's stacks and labels.

use hashbrown::HashMap;
use heaplens_recorder::origin::Origin;
use heaplens_recorder::records::Reader;
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::tags::ThreadName;

use crate::profile::{
    AddressBook, EVICTED, Label, Location, LocationId, ProcessAddress, Profile, SHORT_OF_MEMORY,
    THREAD_LABEL, split_largest,
};

pub(crate) const OVERFLOW_FRAME: &str = "[overflow: too many distinct stacks]";
/// About what one stack costs on its way through a dump, or through a profile and a graph.
pub(crate) const BYTES_PER_STACK: u64 = 2048;
/// A dump of this many stacks fits the smallest budget.
pub(crate) const MIN_STACKS: usize = 1000;
const RECENT_ADDRESSES: usize = 1 << 11;

/// By thread and span path.
pub(crate) struct Labels {
    /// What the path is. Another process has no spans, and its own name is in their place.
    path_label: &'static str,
    known: HashMap<(ThreadName, Vec<u8>), Vec<Label>>,
}

/// Reads sites into one profile.
pub(crate) struct SiteReader<'a, const MAX_BLOCKS: usize> {
    records: &'a Reader<MAX_BLOCKS>,
    origin: Origin,
    book: AddressBook,
    /// Most frames are found here, which is quicker than asking the book. No stack has the highest address.
    recent: Box<[(u64, LocationId); RECENT_ADDRESSES]>,
    labels: Labels,
    stack: Vec<LocationId>,
    made_up: HashMap<SiteId, LocationId>,
}

pub(crate) fn max_stacks(budget: Option<u64>) -> usize {
    budget.map_or(usize::MAX, |budget| (budget / BYTES_PER_STACK) as usize)
}

/// Moves as many rows to the front as `budget` allows, the largest by `size`. The others belong in the
/// profile's remainder. This is decided before the profile is built, since building it is what takes memory.
pub(crate) fn split_by_budget<'a, T, S: Ord>(
    rows: &'a mut [T],
    budget: Option<u64>,
    size: impl Fn(&T) -> S,
    profile: &mut Profile,
) -> (&'a [T], &'a [T]) {
    let limit = max_stacks(budget);
    if rows.len() > limit {
        profile.note(SHORT_OF_MEMORY);
    }
    split_largest(rows, limit, size)
}

impl Labels {
    pub(crate) fn new(path_label: &'static str) -> Self {
        Self { path_label, known: HashMap::new() }
    }

    pub(crate) fn of(&mut self, thread: ThreadName, span_path: impl Iterator<Item = u8>) -> &[Label] {
        self.known.entry((thread, span_path.collect())).or_insert_with_key(|(_, span_path)| {
            let label = |key, bytes| Label::new(key, &String::from_utf8_lossy(bytes));
            let span = (!span_path.is_empty()).then(|| label(self.path_label, span_path));
            span.into_iter().chain([label(THREAD_LABEL, thread.bytes())]).collect()
        })
    }
}

impl<'a, const MAX_BLOCKS: usize> SiteReader<'a, MAX_BLOCKS> {
    pub(crate) fn new(records: &'a Reader<MAX_BLOCKS>, path_label: &'static str) -> Self {
        let ((origin, book, stack, made_up), labels) = (Default::default(), Labels::new(path_label));
        let recent = Box::new([(u64::MAX, LocationId(0)); RECENT_ADDRESSES]);
        Self { records, origin, book, recent, labels, stack, made_up }
    }

    /// Adds the locations that the site needs to `profile`.
    pub(crate) fn read(&mut self, site: SiteId, profile: &mut Profile) -> (&[LocationId], &[Label]) {
        self.stack.clear();
        // Scrapers tell stacks apart by address, and other made-up frames have zero.
        let made_up = [(SiteId::OVERFLOW, 1, OVERFLOW_FRAME), (SiteId::EVICTED, 3, EVICTED)];
        if let Some((_, address, name)) = made_up.into_iter().find(|(own, ..)| *own == site) {
            let location = || Location { address: ProcessAddress(address), ..Location::named(name) };
            self.stack.push(*self.made_up.entry(site).or_insert_with(|| profile.add_location(location())));
            return (&self.stack, &[]);
        }
        self.records.read_origin(site, &mut self.origin);
        for address in self.origin.stack() {
            let recent = &mut self.recent[(address ^ address >> 12) as usize % RECENT_ADDRESSES];
            if recent.0 != address {
                *recent = (address, self.book.caller(profile, address));
            }
            self.stack.push(recent.1);
        }
        (&self.stack, self.labels.of(self.origin.thread(), self.origin.span_path()))
    }
}
