//! Exact tracking in this process: switches the tracker, and turns its blocks into a profile.

use std::sync::Mutex;
use std::time::Duration;

use heaplens_recorder::{clock, tracker};

use crate::profile::SPAN_LABEL;
use crate::sync::lock;
use crate::target::records::site_reader::SiteReader;
use crate::target::records::tracked_totals::{Totals, growth_reports};
use crate::target::{GrowthReports, TrackedBlocks, Tracking, TrackingOptions};

#[derive(Default)]
pub(super) struct LocalTracking {
    /// By the recorder's clock.
    started: Mutex<Duration>,
    at_stop: Mutex<Option<Totals>>,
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
        *lock(&self.at_stop) = Some(totals(&tracker::reader()));
        tracker::drop_blocks();
    }

    fn blocks(&self, budget: Option<u64>) -> TrackedBlocks {
        let records = tracker::reader();
        let totals = lock(&self.at_stop).clone().unwrap_or_else(|| totals(&records));
        totals.into_blocks(SiteReader::new(&records, SPAN_LABEL), *lock(&self.started), budget)
    }

    fn take_reports(&self) -> GrowthReports {
        let records = tracker::reader();
        let (reports, started) = (tracker::take_reports(&records), *lock(&self.started));
        growth_reports(SiteReader::new(&records, SPAN_LABEL), reports.kept(), reports.count(), started)
    }
}

fn totals(records: &tracker::Reader) -> Totals {
    Totals::new(|visit| records.for_each_block(visit), records.missed())
}
