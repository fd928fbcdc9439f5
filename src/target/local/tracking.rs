//! Exact tracking in this process: switches the tracker, and turns its blocks into a profile.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use heaplens_recorder::sites::SiteId;
use heaplens_recorder::{clock, tracker};

use super::site_reader::{SiteReader, split_by_budget};
use crate::profile::{Label, Location, Metric, Profile, REMAINDER};
use crate::sync::lock;
use crate::target::{AGE_LABEL, Growth, GrowthReports, Holding, TrackedBlocks, Tracking, TrackingOptions};

/// Each band ends before its number of seconds.
const AGE_BANDS: [(u64, &str); 6] = [
    (1, "under 1 s"),
    (10, "1 s to 10 s"),
    (60, "10 s to 1 min"),
    (600, "1 min to 10 min"),
    (3600, "10 min to 1 h"),
    (u64::MAX, "over 1 h"),
];

#[derive(Default)]
pub(super) struct LocalTracking {
    /// By the recorder's clock.
    started: Mutex<Duration>,
    at_stop: Mutex<Option<Totals>>,
}

/// The tracked blocks at one moment, by site and age band.
#[derive(Clone)]
struct Totals {
    at: Duration,
    holdings: Vec<((SiteId, usize), Holding)>,
    missed: [u64; 2],
}

impl Tracking for LocalTracking {
    fn is_on(&self) -> bool {
        tracker::is_on()
    }

    fn start(&self, options: TrackingOptions, budget: Option<u64>) {
        let started = clock::now();
        tracker::start(
            options.min_alloc_size as usize,
            options.backtrace_every,
            budget.map_or(usize::MAX, |bytes| bytes as usize),
        );
        (*lock(&self.started), *lock(&self.at_stop)) = (started, None);
    }

    fn stop(&self) {
        tracker::stop();
        *lock(&self.at_stop) = Some(Totals::read(&tracker::reader()));
        tracker::drop_blocks();
    }

    fn blocks(&self, budget: Option<u64>) -> TrackedBlocks {
        let records = tracker::reader();
        let totals = lock(&self.at_stop).clone().unwrap_or_else(|| Totals::read(&records));
        totals.into_blocks(&records, *lock(&self.started), budget)
    }

    fn take_reports(&self) -> GrowthReports {
        let records = tracker::reader();
        let (reports, started) = (tracker::take_reports(&records), *lock(&self.started));
        let (mut profile, mut reader) =
            (Profile::new(vec![Metric::inuse_space()]), SiteReader::new(&records));
        let add = |report: &tracker::Report| {
            let (stack, labels) = reader.read(report.site, &mut profile);
            let sample = profile.samples.add(stack, labels, &[1]);
            Growth { sample, bytes: report.bytes, after: report.at.saturating_sub(started) }
        };
        let kept = reports.kept().iter().map(add).collect();
        GrowthReports { profile, kept, count: reports.count() }
    }
}

impl Totals {
    fn read(records: &tracker::Reader) -> Self {
        let (at, mut holdings) = (clock::now(), BTreeMap::new());
        records.for_each_block(|block| {
            let age = at.saturating_sub(Duration::from_nanos(block.detail));
            let seconds = age.as_millis() as f64 / 1000.0;
            let one =
                Holding { bytes: block.bytes, objects: 1, oldest_seconds: seconds, newest_seconds: seconds };
            holdings
                .entry((block.site, band_of(age)))
                .and_modify(|held: &mut Holding| held.add(one))
                .or_insert(one);
        });
        Self { at, holdings: holdings.into_iter().collect(), missed: records.missed() }
    }

    fn into_blocks(
        mut self,
        records: &tracker::Reader,
        started: Duration,
        budget: Option<u64>,
    ) -> TrackedBlocks {
        let mut profile = Profile::new(Metric::live_heap());
        profile.duration = Some(self.at.saturating_sub(started));
        let (largest, rest) =
            split_by_budget(&mut self.holdings, budget, |(_, held)| held.bytes, &mut profile);
        let remainder = (!rest.is_empty()).then(|| profile.add_location(Location::named(REMAINDER)));
        let (mut reader, mut holdings) = (SiteReader::new(records), Vec::<Holding>::new());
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
