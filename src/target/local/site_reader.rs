//! Turns the recorder's numbered sites and tags into a profile's stacks and labels.

use hashbrown::HashMap;
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::tags::{SpanId, ThreadId};

use crate::profile::{
    AddressBook, Label, Location, LocationId, ProcessAddress, Profile, SHORT_OF_MEMORY, SPAN_LABEL,
    THREAD_LABEL, split_largest,
};

pub(super) const OVERFLOW_FRAME: &str = "[overflow: too many distinct stacks]";
/// About what one stack costs on its way through a dump, or through a profile and a graph.
pub(super) const BYTES_PER_STACK: u64 = 2048;
/// A dump of this many stacks fits the smallest budget.
pub(super) const MIN_STACKS: usize = 1000;

#[derive(Default)]
pub(super) struct Labels(HashMap<(ThreadId, SpanId), Vec<Label>>);

/// Reads sites into one profile.
#[derive(Default)]
pub(super) struct SiteReader {
    book: AddressBook,
    /// By address number, which is quicker than asking the book.
    locations: Vec<Option<LocationId>>,
    labels: Labels,
    stack: Vec<LocationId>,
    overflow: Option<LocationId>,
}

/// Moves as many rows to the front as `budget` allows, the largest by `size`. The others belong in the
/// profile's remainder. This is decided before the profile is built, since building it is what takes memory.
pub(super) fn split_by_budget<'a, T, S: Ord>(
    rows: &'a mut [T],
    budget: Option<u64>,
    size: impl Fn(&T) -> S,
    profile: &mut Profile,
) -> (&'a [T], &'a [T]) {
    let limit = budget.map_or(usize::MAX, |budget| (budget / BYTES_PER_STACK) as usize);
    if rows.len() > limit {
        profile.note(SHORT_OF_MEMORY);
    }
    split_largest(rows, limit, size)
}

impl Labels {
    pub(super) fn of(&mut self, (thread, span): (ThreadId, SpanId)) -> &[Label] {
        self.0.entry((thread, span)).or_insert_with(|| {
            let span = (span != SpanId::NONE).then(|| Label::new(SPAN_LABEL, &span_path(span)));
            let thread = thread.name().map_or_else(|| "[other threads]".to_owned(), text);
            span.into_iter().chain([Label::new(THREAD_LABEL, &thread)]).collect()
        })
    }
}

/// Outermost first.
fn span_path(span: SpanId) -> String {
    match span.split_last() {
        None => "[other spans]".to_owned(),
        Some((SpanId::NONE, name)) => text(name),
        Some((parent, name)) => format!("{} > {}", span_path(parent), text(name)),
    }
}

fn text(bytes: impl Iterator<Item = u8>) -> String {
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}

impl SiteReader {
    /// Adds the locations that the site needs to `profile`.
    pub(super) fn read(&mut self, site: SiteId, profile: &mut Profile) -> (&[LocationId], &[Label]) {
        self.stack.clear();
        if site == SiteId::OVERFLOW {
            // Scrapers tell stacks apart by address, and other made-up frames have zero.
            let location = || Location { address: ProcessAddress(1), ..Location::named(OVERFLOW_FRAME) };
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
