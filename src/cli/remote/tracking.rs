//! Exact tracking in the family.

use std::sync::atomic::Ordering::Relaxed;

use heaplens_recorder::clock;
use heaplens_recorder::journal::Set;

use super::Remote;
use super::family::Family;
use super::process::TrackingState;
use crate::profile::PROCESS_LABEL;
use crate::sync::lock;
use crate::target::records::site_reader::SiteReader;
use crate::target::records::tracked_totals::{Totals, growth_reports};
use crate::target::{GrowthReports, TrackedBlocks, Tracking, TrackingOptions};

impl Tracking for Remote {
    fn is_on(&self) -> bool {
        self.file.journal.controls.min_tracked_size.load(Relaxed) != 0
    }

    fn start(&self, options: TrackingOptions, budget: Option<u64>) {
        *lock(&self.tracking) = TrackingState { started: clock::now(), at_stop: None };
        let mut family = self.family();
        // Each process has its own tables, and heaplens has as much again.
        let share = budget.map_or(u64::MAX, |bytes| bytes / 2 / (family.workers().len() as u64 + 1));
        self.file.journal.controls.max_tracker_bytes.store(share, Relaxed);
        family.tracked.restart(options.backtrace_every);
        self.track_from(options.min_alloc_size.max(1), &mut family);
    }

    fn stop(&self) {
        let (mut state, mut family) = (lock(&self.tracking), self.family());
        state.at_stop = Some(totals(&family));
        self.track_from(0, &mut family);
    }

    fn blocks(&self, budget: Option<u64>) -> TrackedBlocks {
        let (state, family) = (lock(&self.tracking), self.family());
        let (sites, totals) =
            (family.tracked.sites.reader(), state.at_stop.clone().unwrap_or_else(|| totals(&family)));
        drop(family);
        totals.into_blocks(SiteReader::new(&sites, PROCESS_LABEL), state.started, budget)
    }

    fn take_reports(&self) -> GrowthReports {
        let (started, mut family) = (lock(&self.tracking).started, self.family());
        let (sites, (kept, count)) = (family.tracked.sites.reader(), family.tracked.take_reports());
        drop(family);
        growth_reports(SiteReader::new(&sites, PROCESS_LABEL), &kept, count, started)
    }
}

impl Remote {
    /// Forgets the blocks, and leaves their sites. A size of zero ends tracking.
    fn track_from(&self, min_size: u64, family: &mut Family) {
        let controls = &self.file.journal.controls;
        controls.min_tracked_size.store(min_size, Relaxed);
        controls.epochs[Set::Tracked as usize].store(family.begin_epoch(Set::Tracked), Relaxed);
        self.file.announce();
    }
}

fn totals(family: &Family) -> Totals {
    let missed = family.tracked.sites.reader().missed();
    Totals::new(|visit| family.for_each_listed(Set::Tracked, |listed| visit(listed.block)), missed)
}
