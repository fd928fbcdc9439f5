//! The account that the program's jemalloc gives, by way of agent/statistics.c.

use std::sync::atomic::Ordering;

use super::Remote;
use super::process::being_dumped;
use crate::analysis::breakdown::{Pins, SizeClass, Tuning};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::target::{AllocatorStats, Statistics};
use crate::units::MIB;

/// A larger dump would hold up `/status` and `/metrics`.
const MAX_QUICK_DUMP_BYTES: u64 = 8 * MIB;

impl Statistics for Remote {
    fn read(&self) -> Result<AllocatorStats> {
        let [
            allocated,
            active,
            resident,
            mapped,
            dirty,
            muzzy,
            cached,
            free_slots,
            large_blocks,
            all_large,
            options @ ..,
        ] = self.statistics_values()?;
        let [arenas, has_background_thread, decay_ms, max_cached_size, pads_large_blocks, sample_interval] =
            options;
        let tuning = Tuning {
            variable: "MALLOC_CONF",
            arenas,
            has_background_thread: has_background_thread != 0,
            decay_ms: decay_ms as i64,
            max_cached_size,
            pads_large_blocks: pads_large_blocks != 0,
            sample_interval,
            has_paged_samples: sample_interval != 0,
            is_malloc_unseen: false,
            is_embedded: false,
        };
        Ok(AllocatorStats {
            allocated,
            active,
            resident,
            mapped,
            dirty,
            muzzy,
            cached,
            free_slots,
            large_blocks,
            huge_blocks: all_large.saturating_sub(large_blocks),
            tuning,
            ..AllocatorStats::default()
        })
    }

    fn size_classes(&self) -> Result<Vec<SizeClass>> {
        let class = |[size, used, free]: [u64; 3]| SizeClass { size, used, free, sites: Vec::new() };
        Ok(self.size_class_values()?.into_iter().map(class).collect())
    }

    fn pins(&self, all: &[SizeClass], sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
        if self.last_dump_size.load(Ordering::Relaxed) > MAX_QUICK_DUMP_BYTES {
            return Err(Error::busy("a dump of this heap takes too long")
                .with_fix("`heaplens top` has each site's bytes and objects"));
        }
        self.check_budget_for_dump(budget)?;
        let dump = self.dump_in_turn(self.turn.try_lock().map_err(|_| being_dumped())?)?;
        Ok(Pins::by_mean_size(&heap_v2::read(&dump)?, all, sizes))
    }
}
