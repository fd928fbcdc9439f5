//! Sets of addresses, for the areas of a map.

use std::ops::Range;

use super::page_table::push;
use crate::error::Result;
use crate::scan::{HiddenRange, Limits};

#[derive(Default)]
pub(super) struct Ranges(Vec<HiddenRange>);

impl Ranges {
    /// In any order, though rising addresses take the least memory.
    pub(super) fn add(&mut self, range: Range<u64>, limits: &dyn Limits) -> Result<()> {
        if range.is_empty() || self.0.last_mut().is_some_and(|last| join(last, &range)) {
            return Ok(());
        }
        push(&mut self.0, HiddenRange::new(range), limits)
    }

    /// In order, and apart.
    pub(super) fn sorted(mut self) -> Vec<HiddenRange> {
        self.0.sort_unstable_by_key(|range| range.get().start);
        self.0.dedup_by(|next, last| join(last, &next.get()));
        self.0
    }

    /// The same, less `holes`, which are in order and apart.
    pub(super) fn without(self, holes: &[HiddenRange], limits: &dyn Limits) -> Result<Vec<HiddenRange>> {
        let mut rest = Self::default();
        for range in self.sorted() {
            let Range { mut start, end } = range.get();
            let later = &holes[holes.partition_point(|hole| hole.get().end <= start)..];
            for hole in later.iter().map(|hole| hole.get()).take_while(|hole| hole.start < end) {
                rest.add(start..hole.start, limits)?;
                start = hole.end;
            }
            rest.add(start..end, limits)?;
        }
        Ok(rest.0)
    }
}

/// Only if the two touch.
fn join(into: &mut HiddenRange, other: &Range<u64>) -> bool {
    let Range { start, end } = into.get();
    let touches = other.start <= end && start <= other.end;
    if touches {
        *into = HiddenRange::new(start.min(other.start)..end.max(other.end));
    }
    touches
}
