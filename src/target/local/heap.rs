//! The heap as the ledger has it. Where heaplens came too late for that, live values come from jemalloc's dump.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use heaplens_recorder::elf::ADDRESS_BITS;
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::{clock, ledger};

use super::backend::{Backend, Feed};
use super::site_reader::{BYTES_PER_STACK, MIN_STACKS, SiteReader, max_stacks, split_by_budget};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Metric, Note, NoteKind, Period, Profile, split_largest};
use crate::sync::lock;
use crate::target::capabilities::JEMALLOC_SAMPLE_BYTES;
use crate::target::{Heap, Sampling, Scope};

/// The cause and the fix.
pub(super) const MISSED_SAMPLES: (&str, &str) = (
    "There was no room for some samples, so live totals are too low.",
    "Start afresh with a larger interval, as in POST /sampling/start?interval=2MiB.",
);
/// Its entry in the ledger, and a site of its own.
const SAMPLE_BYTES: u64 = 432;

// Places in an entry's values, which are in the order of `Metric::whole_heap`.
const ALL_BYTES: usize = 1;
const LIVE_OBJECTS: usize = 2;
const LIVE_BYTES: usize = 3;

type Entry = (SiteId, [i64; 4]);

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

    /// `edit` sees each entry's values first.
    fn read_ledger(&self, scope: Scope, budget: Option<u64>, edit: fn(&mut [i64; 4])) -> Result<Profile> {
        self.read_entries(scope, budget, |ledger, visit| {
            ledger::for_each_entry(ledger, |site, mut values| {
                edit(&mut values);
                visit(site, values);
            });
        })
    }

    fn read_entries(
        &self,
        scope: Scope,
        budget: Option<u64>,
        for_each: impl FnOnce(&ledger::Reader, &mut dyn FnMut(SiteId, [i64; 4])),
    ) -> Result<Profile> {
        let (ledger, mut entries) = (ledger::reader(), Vec::<Entry>::new());
        let size = |(_, values): &Entry| (values[LIVE_BYTES], values[ALL_BYTES]);
        // The list itself must fit the budget, so the smaller half is summed up whenever it has doubled.
        let (max_entries, mut smaller) = (max_stacks(budget).saturating_add(1), None::<[i64; 4]>);
        for_each(&ledger, &mut |site, values| {
            if entries.len() / 2 > max_entries {
                for (_, values) in split_largest(&mut entries, max_entries, size).1 {
                    smaller
                        .get_or_insert_default()
                        .iter_mut()
                        .zip(values)
                        .for_each(|(sum, value)| *sum += value);
                }
                entries.truncate(max_entries);
            }
            entries.extend((scope == Scope::Whole || values[LIVE_BYTES] > 0).then_some((site, values)));
        });
        let (metrics, first) = if scope == Scope::Live {
            (Metric::live_heap(), LIVE_OBJECTS)
        } else {
            (Metric::whole_heap(), 0)
        };
        let period = Some(Period::bytes(self.backend.sampling().interval));
        let mut profile = Profile { period, ..Profile::new(metrics) };
        let (largest, rest) = split_by_budget(&mut entries, budget, size, &mut profile);
        profile.add_remainder(
            rest.iter().map(|(_, values)| values).chain(&smaller).map(|values| &values[first..]),
        );
        profile.samples.reserve(largest.len() + 1);
        let mut sites = SiteReader::new(&ledger);
        for (site, values) in largest {
            let (stack, labels) = sites.read(*site, &mut profile);
            profile.samples.add(stack, labels, &values[first..]);
        }
        if has_missed_samples(&ledger) {
            profile
                .note(Note::new(NoteKind::LostStacks, format!("{} {}", MISSED_SAMPLES.0, MISSED_SAMPLES.1)));
        }
        if ledger.was_cleared() {
            return Err(Error::busy("the samples were cleared meanwhile").with_fix("ask again"));
        }
        Ok(profile)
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
        let Some(dump) = self.backend.better_dump() else { return self.read_ledger(scope, budget, |_| {}) };
        let mut dump = heap_v2::read(&dump?)?;
        if scope == Scope::Live || self.backend.feed() == Feed::Nothing {
            return Ok(dump);
        }
        // The ledger's addresses have no mappings yet, and the dump has no labels. Equal stacks must still meet.
        dump.set_mappings(Vec::new());
        let cumulative = self.read_ledger(scope, budget, |values| values[LIVE_OBJECTS..].fill(0))?;
        let mut merged = cumulative.emptied();
        merged.merge(&cumulative, &Metric::whole_heap(), &[]);
        merged.merge(&dump, &Metric::live_heap(), &[]);
        Ok(merged)
    }

    fn peak(&self, budget: Option<u64>) -> Result<Option<(Profile, Duration)>> {
        if !self.follows_peak() {
            return Ok(None);
        }
        let (_turn, mut peak) = (lock(&self.peak_turn), None);
        let heap = self.read_entries(Scope::Live, budget, |ledger, visit| {
            peak = ledger::for_each_at_peak(ledger, |site, [objects, bytes]| {
                visit(site, [0, 0, objects, bytes])
            });
        })?;
        let peak =
            peak.ok_or_else(|| Error::busy("another reader took the peak meanwhile").with_fix("ask again"))?;
        let ago = if peak.bytes == 0 { Duration::ZERO } else { clock::now().saturating_sub(peak.time) };
        Ok(Some((heap, ago)))
    }

    fn peak_bytes(&self) -> Option<u64> {
        Some(ledger::peak().bytes).filter(|&bytes| bytes > 0 && self.follows_peak())
    }

    fn dump(&self) -> Result<Vec<u8>> {
        if let Some(dump) = self.backend.better_dump() {
            return dump;
        }
        let mut heap = self.read_ledger(self.dump_scope(), None, |_| {})?;
        // The format has no place for a library's mark.
        heap.locations.iter_mut().for_each(|location| location.address.0 &= (1 << ADDRESS_BITS) - 1);
        let maps = std::fs::read("/proc/self/maps")
            .map_err(|cause| Error::io("read /proc/self/maps (is /proc mounted?)", &cause))?;
        Ok(heap_v2::write(&heap, &maps))
    }

    fn dump_cost(&self) -> u64 {
        let (scope, mut stacks) = (self.dump_scope(), 0);
        ledger::for_each_entry(&ledger::reader(), |_, values| {
            stacks += usize::from(scope == Scope::Whole || values[LIVE_BYTES] > 0);
        });
        if stacks <= MIN_STACKS { 0 } else { stacks as u64 * BYTES_PER_STACK }
    }

    fn sample_cost(&self) -> u64 {
        if self.backend.samples_too() { JEMALLOC_SAMPLE_BYTES } else { SAMPLE_BYTES }
    }
}

/// The ledger's estimates of all that was ever allocated, and of the live heap.
pub(super) fn sampled_bytes() -> (u64, u64) {
    let (mut ever, mut live) = (0_u64, 0);
    ledger::for_each_entry(&ledger::reader(), |_, values| {
        (ever, live) = (ever.wrapping_add(values[ALL_BYTES] as u64), live + values[LIVE_BYTES] as u64);
    });
    (ever, live)
}

pub(super) fn has_missed_samples(ledger: &ledger::Reader) -> bool {
    ledger.missed()[0] > 0
}
