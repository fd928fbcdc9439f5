//! The heap as the ledger has it. Where the ledger falls short, live values come from jemalloc's dump.

use heaplens_recorder::ledger;
use heaplens_recorder::sites::SiteId;

use super::site_reader::{BYTES_PER_STACK, MIN_STACKS, SiteReader, split_by_budget};
use super::{jemalloc, switch};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Metric, Period, Profile};
use crate::target::{Heap, Sampling, Scope};

// Places in an entry's values, which are in the order of `Metric::whole_heap`.
const ALL_BYTES: usize = 1;
const LIVE_OBJECTS: usize = 2;
const LIVE_BYTES: usize = 3;

type Entry = (SiteId, [i64; 4]);

pub(super) struct LocalHeap;

impl Heap for LocalHeap {
    fn sampling(&self) -> Result<Sampling> {
        Ok(Sampling { active: jemalloc::is_sampling(), interval: jemalloc::interval() })
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        if let Some(interval) = interval {
            switch::set_sampling(false)?;
            clear_samples(interval)?;
        }
        switch::set_sampling(true)
    }

    fn stop_sampling(&self) -> Result<()> {
        switch::set_sampling(false)?;
        clear_samples(jemalloc::interval())
    }

    fn profile(&self, scope: Scope, budget: Option<u64>) -> Result<Profile> {
        let mut entries: Vec<Entry> =
            ledger::entries().filter(|(_, values)| scope == Scope::Whole || values[LIVE_BYTES] > 0).collect();
        let live_bytes =
            |entries: &[Entry]| entries.iter().map(|(_, values)| values[LIVE_BYTES]).sum::<i64>();
        let overflowed =
            live_bytes(&entries[..entries.partition_point(|(site, _)| *site == SiteId::OVERFLOW)]);
        // A leak that begins after the ledger has filled must still get a name.
        let hides_too_much =
            overflowed > live_bytes(&entries) / 20 && budget.is_none_or(|budget| self.dump_cost() <= budget);
        if ledger::is_complete() && !hides_too_much {
            return Ok(to_profile(entries, scope, budget));
        }

        let mut dump = heap_v2::read(&self.dump()?)?;
        if hides_too_much {
            dump.note(
                "The ledger is full, so live memory is read from jemalloc's dump, which has no spans or threads.",
            );
        }
        if scope == Scope::Live || !ledger::is_in_use() {
            return Ok(dump);
        }
        entries.iter_mut().for_each(|(_, values)| values[LIVE_OBJECTS..].fill(0));
        // The ledger's addresses have no mappings yet, and the dump has no labels. Equal stacks must still meet.
        dump.set_mappings(Vec::new());
        let cumulative = to_profile(entries, scope, budget);
        let mut merged = cumulative.emptied();
        merged.merge(&cumulative, &Metric::whole_heap(), &[]);
        merged.merge(&dump, &Metric::live_heap(), &[]);
        Ok(merged)
    }

    fn dump(&self) -> Result<Vec<u8>> {
        jemalloc::dump().map_err(|cause| {
            Error::io("take jemalloc's dump (it needs /proc, two spare descriptors and some memory)", &cause)
        })
    }

    fn dump_cost(&self) -> u64 {
        let live_stacks = ledger::entries().filter(|(_, values)| values[LIVE_BYTES] > 0).count();
        if live_stacks <= MIN_STACKS { 0 } else { live_stacks as u64 * BYTES_PER_STACK }
    }
}

fn clear_samples(interval: u64) -> Result<()> {
    jemalloc::reset_samples(interval).map_err(|cause| Error::io("clear jemalloc's samples", &cause))?;
    ledger::clear();
    Ok(())
}

fn to_profile(mut entries: Vec<Entry>, scope: Scope, budget: Option<u64>) -> Profile {
    let (metrics, first) =
        if scope == Scope::Live { (Metric::live_heap(), LIVE_OBJECTS) } else { (Metric::whole_heap(), 0) };
    let mut profile = Profile { period: Some(Period::bytes(jemalloc::interval())), ..Profile::new(metrics) };
    let size = |(_, values): &Entry| (values[LIVE_BYTES], values[ALL_BYTES]);
    let (largest, rest) = split_by_budget(&mut entries, budget, size, &mut profile);
    profile.add_remainder(rest.iter().map(|(_, values)| &values[first..]));
    let mut reader = SiteReader::default();
    for (site, values) in largest {
        let (stack, labels) = reader.read(*site, &mut profile);
        profile.samples.add(stack, labels, &values[first..]);
    }
    profile
}
