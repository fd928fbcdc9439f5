//! Turns tracked blocks and the reports of their growth into profiles.

use std::collections::BTreeMap;
use std::time::Duration;

use heaplens_recorder::clock;
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::tracker::{Block, Report};

use super::site_reader::{SiteReader, split_by_budget};
use crate::profile::{Label, Location, Metric, Profile, REMAINDER};
use crate::target::{AGE_LABEL, Growth, GrowthReports, Holding, TrackedBlocks};

/// Each band ends before its number of seconds.
const AGE_BANDS: [(u64, &str); 6] = [
    (1, "under 1 s"),
    (10, "1 s to 10 s"),
    (60, "10 s to 1 min"),
    (600, "1 min to 10 min"),
    (3600, "10 min to 1 h"),
    (u64::MAX, "over 1 h"),
];

/// The tracked blocks at one moment, by site and age band.
#[derive(Clone)]
pub(crate) struct Totals {
    at: Duration,
    holdings: Vec<((SiteId, usize), Holding)>,
    missed: [u64; 2],
}

impl Totals {
    pub(crate) fn new(for_each_block: impl FnOnce(&mut dyn FnMut(Block)), missed: [u64; 2]) -> Self {
        let (at, mut holdings) = (clock::now(), BTreeMap::new());
        for_each_block(&mut |block| {
            let age = at.saturating_sub(Duration::from_nanos(block.detail));
            let seconds = age.as_millis() as f64 / 1000.0;
            let one =
                Holding { bytes: block.bytes, objects: 1, oldest_seconds: seconds, newest_seconds: seconds };
            holdings
                .entry((block.site, band_of(age)))
                .and_modify(|held: &mut Holding| held.add(one))
                .or_insert(one);
        });
        Self { at, holdings: holdings.into_iter().collect(), missed }
    }

    pub(crate) fn into_blocks<const MAX_BLOCKS: usize>(
        mut self,
        mut reader: SiteReader<'_, MAX_BLOCKS>,
        started: Duration,
        budget: Option<u64>,
    ) -> TrackedBlocks {
        let mut profile = Profile::new(Metric::live_heap());
        profile.duration = Some(self.at.saturating_sub(started));
        let (largest, rest) =
            split_by_budget(&mut self.holdings, budget, |(_, held)| held.bytes, &mut profile);
        let remainder = (!rest.is_empty()).then(|| profile.add_location(Location::named(REMAINDER)));
        let mut holdings = Vec::<Holding>::new();
        for (rank, &((site, band), holding)) in largest.iter().chain(rest).enumerate() {
            // The remainder keeps its age bands.
            let (stack, labels) = if rank < largest.len() {
                reader.read(site, &mut profile)
            } else {
                (remainder.as_slice(), &[][..])
            };
            let labels = [&[Label::new(AGE_LABEL, AGE_BANDS[band].1)], labels].concat();
            let index = profile.samples.add(stack, &labels, &[holding.objects as i64, holding.bytes as i64]);
            match holdings.get_mut(index) {
                Some(held) => held.add(holding),
                None => holdings.push(holding),
            }
        }
        let [missed_objects, missed_bytes] = self.missed;
        TrackedBlocks { profile, holdings, missed_objects, missed_bytes }
    }
}

/// Of `count` reports, those that were `kept`.
pub(crate) fn growth_reports<const MAX_BLOCKS: usize>(
    mut reader: SiteReader<'_, MAX_BLOCKS>,
    kept: &[Report],
    count: usize,
    started: Duration,
) -> GrowthReports {
    let mut profile = Profile::new(vec![Metric::inuse_space()]);
    let add = |report: &Report| {
        let (stack, labels) = reader.read(report.site, &mut profile);
        let sample = profile.samples.add(stack, labels, &[1]);
        Growth { sample, bytes: report.bytes, after: report.at.saturating_sub(started) }
    };
    let kept = kept.iter().map(add).collect();
    GrowthReports { profile, kept, count }
}

fn band_of(age: Duration) -> usize {
    AGE_BANDS.iter().take_while(|(end, _)| age.as_secs() >= *end).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_falls_into_the_band_that_names_it() {
        let band = |milliseconds| AGE_BANDS[band_of(Duration::from_millis(milliseconds))].1;
        assert_eq!([999, 1_000, 59_999].map(band), ["under 1 s", "1 s to 10 s", "10 s to 1 min"]);
        assert_eq!([60_000, 3_599_000, u64::MAX].map(band), ["1 min to 10 min", "10 min to 1 h", "over 1 h"]);
    }
}
