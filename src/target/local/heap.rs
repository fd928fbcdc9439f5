//! The heap as the ledger has it. Where heaplens came too late for that, live values come from jemalloc's dump.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use heaplens_recorder::ledger;

use super::backend::{Backend, Feed};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Metric, Profile, SPAN_LABEL};
use crate::sync::lock;
use crate::target::capabilities::JEMALLOC_SAMPLE_BYTES;
use crate::target::records::ledger_view::{LIVE_OBJECTS, LedgerView, SAMPLE_BYTES};
use crate::target::{Heap, Sampling, Scope};

pub(super) struct LocalHeap {
    backend: &'static dyn Backend,
    has_gap: AtomicBool,
    /// Readers of the peak must take turns.
    peak_turn: Mutex<()>,
}

impl LocalHeap {
    pub(super) fn new(backend: &'static dyn Backend, started_sampling: bool) -> Self {
        Self { backend, has_gap: AtomicBool::new(!started_sampling), peak_turn: Mutex::new(()) }
    }

    /// Whether sampling is known to have been off, so that some live blocks never had their chance.
    pub(super) fn has_gap(&self) -> bool {
        self.read_sampling();
        self.has_gap.load(Ordering::Relaxed)
    }

    /// Also notes a gap, if sampling is off.
    fn read_sampling(&self) -> Sampling {
        let sampling = self.backend.sampling();
        self.has_gap.fetch_or(!sampling.active, Ordering::Relaxed);
        sampling
    }

    fn pause_and_reset(&self, interval: u64) -> Result<()> {
        self.backend.set_active(false)?;
        self.has_gap.store(true, Ordering::Relaxed);
        self.backend.reset(interval)
    }

    fn dump_scope(&self) -> Scope {
        if self.backend.wants_cumulative_dumps() { Scope::Whole } else { Scope::Live }
    }

    /// Whether the ledger has every live sample.
    fn follows_peak(&self) -> bool {
        matches!(self.backend.feed(), Feed::Wrapper | Feed::Hooks)
    }

    fn view(&self) -> LedgerView {
        LedgerView {
            ledger: ledger::reader(),
            path_label: SPAN_LABEL,
            interval: self.backend.sampling().interval,
        }
    }
}

impl Heap for LocalHeap {
    fn sampling(&self) -> Result<Sampling> {
        Ok(self.read_sampling())
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        interval.map_or(Ok(()), |interval| self.pause_and_reset(interval))?;
        self.backend.set_active(true)
    }

    fn stop_sampling(&self) -> Result<()> {
        self.pause_and_reset(self.backend.sampling().interval)
    }

    fn profile(&self, scope: Scope, budget: Option<u64>) -> Result<Profile> {
        // The history asks every so often, so the ledger keeps up with the limit.
        ledger::limit_growth(budget.map_or(usize::MAX, |budget| budget as usize / 2));
        let Some(dump) = self.backend.better_dump() else {
            return self.view().profile(scope, budget, |_| {});
        };
        let mut dump = heap_v2::read(&dump?)?;
        if scope == Scope::Live || self.backend.feed() == Feed::Nothing {
            return Ok(dump);
        }
        // The ledger's addresses have no mappings yet, and the dump has no labels. Equal stacks must still meet.
        dump.set_mappings(Vec::new());
        let cumulative = self.view().profile(scope, budget, |values| values[LIVE_OBJECTS..].fill(0))?;
        let mut merged = cumulative.emptied();
        merged.merge(&cumulative, &Metric::whole_heap(), &[]);
        merged.merge(&dump, &Metric::live_heap(), &[]);
        Ok(merged)
    }

    fn peak(&self, budget: Option<u64>) -> Result<Option<(Profile, Duration)>> {
        if !self.follows_peak() {
            return Ok(None);
        }
        let _turn = lock(&self.peak_turn);
        self.view().peak(budget).map(Some)
    }

    fn peak_bytes(&self) -> Option<u64> {
        Some(ledger::peak().bytes).filter(|&bytes| bytes > 0 && self.follows_peak())
    }

    fn dump(&self) -> Result<Vec<u8>> {
        if let Some(dump) = self.backend.better_dump() {
            return dump;
        }
        let maps = std::fs::read("/proc/self/maps")
            .map_err(|cause| Error::io("read /proc/self/maps (is /proc mounted?)", &cause))?;
        self.view().dump(self.dump_scope(), &maps)
    }

    fn dump_cost(&self) -> u64 {
        self.view().dump_cost(self.dump_scope())
    }

    fn sample_cost(&self) -> u64 {
        if self.backend.samples_too() { JEMALLOC_SAMPLE_BYTES } else { SAMPLE_BYTES }
    }
}
