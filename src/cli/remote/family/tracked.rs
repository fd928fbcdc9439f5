//! The sites of the family's tracked blocks, and the reports of their growth.

use hashbrown::HashMap;
use heaplens_recorder::clock;
use heaplens_recorder::records::Block;
use heaplens_recorder::replica::{Replica, Source};
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::tracker::Report;

const MAX_PENDING_REPORTS: usize = 64;

pub(in crate::cli::remote) struct Tracked {
    pub(in crate::cli::remote) sites: &'static Replica,
    report_every: u64,
    /// For each site that has blocks or has been reported: its live bytes, and those at its last report.
    bytes: HashMap<SiteId, [u64; 2]>,
    pending: Vec<Report>,
    report_count: usize,
}

impl Tracked {
    pub(super) fn new() -> Self {
        let (bytes, pending) = Default::default();
        Self { sites: Box::leak(Box::default()), report_every: u64::MAX, bytes, pending, report_count: 0 }
    }

    pub(in crate::cli::remote) fn restart(&mut self, report_every: u64) {
        self.sites.clear();
        (self.report_every, self.bytes, self.pending, self.report_count) =
            (report_every, HashMap::new(), Vec::new(), 0);
    }

    pub(super) fn add(&mut self, source: Source<'_>, bytes: u64, allocated_at: u64) -> Block {
        let block = self.sites.hold(source, bytes, allocated_at);
        let [live, reported] = self.bytes.entry(block.site).or_default();
        *live += bytes;
        if *live >= reported.saturating_add(self.report_every) {
            if *reported == 0 {
                // From now on the site keeps its number.
                self.sites.hold(source, 0, 0);
            }
            (*reported, self.report_count) = (*live, self.report_count + 1);
            let report = Report { site: block.site, bytes: *live, at: clock::now() };
            self.pending.extend((self.pending.len() < MAX_PENDING_REPORTS).then_some(report));
        }
        block
    }

    pub(super) fn remove(&mut self, block: Block) {
        if let Some([live, reported]) = self.bytes.get_mut(&block.site) {
            *live -= block.bytes;
            if [*live, *reported] == [0, 0] {
                self.bytes.remove(&block.site);
            }
        }
        self.sites.release(block);
    }

    /// The first reports since the last call, and how many there were.
    pub(in crate::cli::remote) fn take_reports(&mut self) -> (Vec<Report>, usize) {
        (std::mem::take(&mut self.pending), std::mem::take(&mut self.report_count))
    }
}
