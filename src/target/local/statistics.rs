//! The allocator's account of this process, filled in from the samples where it gives none.

use super::backend::Feed;
use super::{ThisProcess, samples};
use crate::analysis::breakdown::{Allocator, Estimate, Pins, SizeClass, Tuning};
use crate::error::Result;
use crate::target::{AllocatorStats, Heap, Scope, Statistics};

impl ThisProcess {
    #[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
    fn account(&self, is_asked_for: bool) -> Result<AllocatorStats> {
        let backend = &*self.setup.backend;
        if let Some(stats) = backend.statistics() {
            return stats;
        }
        let (Estimate { bytes: allocated, margin }, blocks) = samples::live();
        let is_incomplete = !self.has_all_samples();
        let sampled = AllocatorStats { allocated, margin, is_incomplete, ..AllocatorStats::default() };
        let unknown = AllocatorStats { allocator: Allocator::Unknown, ..sampled };
        Ok(match backend.allocator() {
            #[cfg(target_env = "gnu")]
            Allocator::Glibc => {
                self.glibc.stats((sampled, blocks), samples::live, is_asked_for).unwrap_or(unknown)
            }
            Allocator::Mimalloc => {
                // Its default differs between versions, and is never zero.
                let delay = std::env::var("MIMALLOC_PURGE_DELAY").ok().and_then(|delay| delay.parse().ok());
                let tuning =
                    Tuning { decay_ms: delay.unwrap_or(1000), is_malloc_unseen: true, ..Tuning::default() };
                AllocatorStats { allocator: Allocator::Mimalloc, mapped: allocated, tuning, ..sampled }
            }
            _ => unknown,
        })
    }

    fn has_ledger(&self) -> bool {
        self.obstacle.is_none() && matches!(self.setup.backend.feed(), Feed::Wrapper | Feed::Hooks)
    }

    /// Whether every live block has had its chance to be in the ledger.
    fn has_all_samples(&self) -> bool {
        self.has_ledger() && !self.heap.has_gap()
    }
}

impl Statistics for ThisProcess {
    fn read(&self) -> Result<AllocatorStats> {
        self.account(false)
    }

    fn read_thoroughly(&self) -> Result<AllocatorStats> {
        self.account(true)
    }

    fn unwritten(&self) -> Option<Estimate> {
        self.has_all_samples().then(samples::unwritten)?
    }

    fn size_classes(&self) -> Result<Vec<SizeClass>> {
        Ok(self.setup.backend.size_classes())
    }

    fn pins(&self, all: &[SizeClass], sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
        if self.has_ledger() {
            samples::pins(&*self.setup.backend, sizes, budget)
        } else {
            Ok(Pins::by_mean_size(&self.heap.profile(Scope::Live, budget)?, all, sizes))
        }
    }
}
