//! Heap profiles that stay right when one is subtracted from another, although caps hide stacks.
//!
//! Alloy subtracts `alloc_*` row by row. It books all of a row that it has not seen, and never forgets one
//! that it has. So a row may only grow by what its stack allocated since the last scrape, and a stack that lost
//! its row must come back as another. Below every cap, that gives the ledger's own numbers.

mod counters;
mod delta;
mod rows;
#[cfg(test)]
mod simulation;
mod tally;

use std::time::{Duration, Instant};

use self::counters::Counters;
pub(crate) use self::counters::Limits;
pub(crate) use self::delta::Baseline;
use self::rows::Rows;
use self::tally::Tally;
use crate::error::Result;
use crate::profile::{Identity, Pattern, Profile, View, ViewOptions};

const MAX_SERIES: usize = 4;
/// After such a pause nobody is subtracting, and a person is better served by the ledger's numbers.
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// What scrapers have been shown: 24 bytes for each stack of the heap, and 32 for each row.
#[derive(Default)]
pub(crate) struct Scrapes(Vec<Series>);

/// The scrapes with one `skip`, which decides what the rows are.
struct Series {
    skip: Option<String>,
    identity: Option<Identity>,
    first: Instant,
    last: Instant,
    /// By whole stacks: a view's row may be the sum of several, which caps hide one by one.
    allocated: Tally,
    counters: Counters,
}

impl Scrapes {
    /// `heap` has names, and the metrics of a whole heap. `write` gives a file and the size that counts against
    /// the limit; it is called again with fewer rows until that fits.
    pub(crate) fn answer<T>(
        &mut self,
        mut heap: Profile,
        skip: Option<Pattern>,
        now: Instant,
        limits: Limits,
        write: impl FnMut(&Profile) -> (T, usize),
    ) -> Result<T> {
        let series = self.series(skip.as_ref().map(Pattern::as_str), heap.identity, now);
        let mut rows = Rows::of(&heap);
        let allocated = Tally::of_allocated(&rows);
        series.allocated.subtract_from(&mut rows);
        (0..heap.samples.len()).for_each(|sample| heap.samples.values_mut(sample).fill(0));
        for row in rows.stacks {
            heap.samples.values_mut(row.sample).copy_from_slice(&row.values.to_array());
        }
        let view = View::consuming(heap, &ViewOptions { skip, ..ViewOptions::default() })?;

        let totals = (rows.total, allocated.total);
        (series.allocated, series.last) = (allocated, now);
        let age = now.saturating_duration_since(series.first);
        Ok(series.counters.advance(view.profile, totals, age, limits, write))
    }

    fn series(&mut self, skip: Option<&str>, identity: Option<Identity>, now: Instant) -> &mut Series {
        let begin = |round| Series {
            skip: skip.map(str::to_owned),
            identity,
            first: now,
            last: now,
            allocated: Tally::default(),
            counters: Counters::new(round),
        };
        self.0.retain(|series| now.saturating_duration_since(series.last) < MAX_PAUSE);
        let index = self.0.iter().position(|series| series.skip.as_deref() == skip).unwrap_or_else(|| {
            // Someone who tries one pattern after another must not push out a scraper.
            self.0.sort_by_key(|series| std::cmp::Reverse((series.last > series.first, series.last)));
            self.0.truncate(MAX_SERIES - 1);
            self.0.push(begin(0));
            self.0.len() - 1
        });
        let series = &mut self.0[index];
        if series.identity != identity {
            *series = begin(series.counters.round.wrapping_add(1));
        }
        series
    }
}
