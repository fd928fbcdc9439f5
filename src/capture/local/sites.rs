//! Turns the numbered sites and tags of `sys` into a profile's stacks and labels.

use hashbrown::HashMap;

use crate::profile::{AddressBook, Label, Location, LocationId, Profile, SPAN_LABEL, THREAD_LABEL};
use crate::sys::sites::SiteId;
use crate::sys::tags::{SpanId, ThreadId};

pub(super) const OVERFLOW_FRAME: &str = "[overflow: too many distinct stacks]";
pub(super) const SHORT_OF_MEMORY: &str =
    "Memory is short, so only the largest stacks are shown apart. The total is whole.";
/// About what one stack costs on its way through a dump, or through a profile and a graph.
pub(super) const BYTES_PER_STACK: u64 = 2048;
/// However little room there is, this many stacks are shown.
pub(super) const MIN_STACKS: usize = 1000;

#[derive(Default)]
pub(super) struct Labels(HashMap<(ThreadId, SpanId), Vec<Label>>);

/// Serves one profile.
#[derive(Default)]
pub(super) struct SiteReader {
    book: AddressBook,
    /// By address number, which is quicker than asking the book.
    locations: Vec<Option<LocationId>>,
    labels: Labels,
    stack: Vec<LocationId>,
    overflow: Option<LocationId>,
}

/// How many stacks a profile may show apart, with this much memory to spare.
pub(super) fn most_stacks(room: Option<u64>) -> usize {
    room.map_or(usize::MAX, |room| MIN_STACKS.max((room / BYTES_PER_STACK) as usize))
}

impl Labels {
    pub(super) fn of(&mut self, (thread, span): (ThreadId, SpanId)) -> &[Label] {
        self.0.entry((thread, span)).or_insert_with(|| {
            let span = (span != SpanId::NONE).then(|| Label::new(SPAN_LABEL, &span.names().join(" > ")));
            span.into_iter().chain([Label::new(THREAD_LABEL, &thread.name())]).collect()
        })
    }
}

impl SiteReader {
    /// Adds the locations that the site needs to `profile`.
    pub(super) fn read(&mut self, site: SiteId, profile: &mut Profile) -> (&[LocationId], &[Label]) {
        self.stack.clear();
        if site == SiteId::OVERFLOW {
            // Scrapers tell stacks apart by address, and other made-up frames have zero.
            let location = || Location { address: 1, ..Location::named(OVERFLOW_FRAME) };
            self.stack.push(*self.overflow.get_or_insert_with(|| profile.add_location(location())));
            return (&self.stack, &[]);
        }
        for address in site.stack() {
            if address.index() >= self.locations.len() {
                self.locations.resize(address.index() + 1, None);
            }
            let known = &mut self.locations[address.index()];
            self.stack
                .push(*known.get_or_insert_with(|| self.book.caller(profile, address.return_address())));
        }
        (&self.stack, self.labels.of(site.tags()))
    }
}
