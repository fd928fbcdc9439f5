//! The heap as a ledger has it.

use std::time::Duration;

use heaplens_recorder::elf::ADDRESS_BITS;
use heaplens_recorder::sites::SiteId;
use heaplens_recorder::{clock, ledger};

use super::site_reader::{BYTES_PER_STACK, MIN_STACKS, SiteReader, max_stacks, split_by_budget};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Metric, Note, NoteKind, Period, Profile, split_largest};
use crate::target::Scope;

/// The cause and the fix.
pub(crate) const MISSED_SAMPLES: (&str, &str) = (
    "There was no room for some samples, so live totals are too low.",
    "Start afresh with a larger interval, as in POST /sampling/start?interval=2MiB.",
);
/// Its entry in the ledger, and a site of its own.
pub(crate) const SAMPLE_BYTES: u64 = 432;

// Places in an entry's values, which are in the order of `Metric::whole_heap`.
const ALL_BYTES: usize = 1;
pub(crate) const LIVE_OBJECTS: usize = 2;
const LIVE_BYTES: usize = 3;

type Entry = (SiteId, [i64; 4]);

/// Keep it only for as long as it takes to read.
pub(crate) struct LedgerView {
    pub(crate) ledger: ledger::Reader,
    /// As in [`SiteReader::new`].
    pub(crate) path_label: &'static str,
    pub(crate) interval: u64,
}

impl LedgerView {
    /// `edit` sees each entry's values first.
    pub(crate) fn profile(
        &self,
        scope: Scope,
        budget: Option<u64>,
        edit: fn(&mut [i64; 4]),
    ) -> Result<Profile> {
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
        let (ledger, mut entries) = (&self.ledger, Vec::<Entry>::new());
        let size = |(_, values): &Entry| (values[LIVE_BYTES], values[ALL_BYTES]);
        // The list itself must fit the budget, so the smaller half is summed up whenever it has doubled.
        let (max_entries, mut smaller) = (max_stacks(budget).saturating_add(1), None::<[i64; 4]>);
        for_each(ledger, &mut |site, values| {
            if entries.len() / 2 > max_entries {
                for (_, values) in split_largest(&mut entries, max_entries, size).1 {
                    smaller
                        .get_or_insert_default()
                        .iter_mut()
                        .zip(values)
                        .for_each(|(sum, value)| *sum = sum.saturating_add(*value));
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
        let period = Some(Period::bytes(self.interval));
        let mut profile = Profile { period, ..Profile::new(metrics) };
        let (largest, rest) = split_by_budget(&mut entries, budget, size, &mut profile);
        profile.add_remainder(
            rest.iter().map(|(_, values)| values).chain(&smaller).map(|values| &values[first..]),
        );
        profile.samples.reserve(largest.len() + 1);
        let mut sites = SiteReader::new(ledger, self.path_label);
        for (site, values) in largest {
            let (stack, labels) = sites.read(*site, &mut profile);
            profile.samples.add(stack, labels, &values[first..]);
        }
        if has_missed_samples(ledger) {
            profile
                .note(Note::new(NoteKind::LostStacks, format!("{} {}", MISSED_SAMPLES.0, MISSED_SAMPLES.1)));
        }
        if ledger.was_cleared() {
            return Err(Error::busy("the samples were cleared meanwhile").with_fix("ask again"));
        }
        Ok(profile)
    }

    /// The heap at its highest, and how long ago that was. Calls must take turns.
    pub(crate) fn peak(&self, budget: Option<u64>) -> Result<(Profile, Duration)> {
        let mut peak = None;
        let heap = self.read_entries(Scope::Live, budget, |ledger, visit| {
            peak = ledger::for_each_at_peak(ledger, |site, [objects, bytes]| {
                visit(site, [0, 0, objects, bytes])
            });
        })?;
        let peak =
            peak.ok_or_else(|| Error::busy("another reader took the peak meanwhile").with_fix("ask again"))?;
        let ago = if peak.bytes == 0 { Duration::ZERO } else { clock::now().saturating_sub(peak.time) };
        Ok((heap, ago))
    }

    /// In jemalloc's heap_v2 format.
    pub(crate) fn dump(&self, scope: Scope, maps: &[u8]) -> Result<Vec<u8>> {
        let mut heap = self.profile(scope, None, |_| {})?;
        // The format has no place for a library's mark.
        heap.locations.iter_mut().for_each(|location| location.address.0 &= (1 << ADDRESS_BITS) - 1);
        Ok(heap_v2::write(&heap, maps))
    }

    pub(crate) fn dump_cost(&self, scope: Scope) -> u64 {
        let mut stacks = 0;
        ledger::for_each_entry(&self.ledger, |_, values| {
            stacks += usize::from(scope == Scope::Whole || values[LIVE_BYTES] > 0);
        });
        if stacks <= MIN_STACKS { 0 } else { stacks as u64 * BYTES_PER_STACK }
    }
}

/// The ledger's estimates of all that was ever allocated, and of the live heap.
pub(crate) fn sampled_bytes(ledger: &ledger::Reader) -> (u64, u64) {
    let (mut ever, mut live) = (0_u64, 0);
    ledger::for_each_entry(ledger, |_, values| {
        (ever, live) = (ever.wrapping_add(values[ALL_BYTES] as u64), live + values[LIVE_BYTES] as u64);
    });
    (ever, live)
}

pub(crate) fn has_missed_samples(ledger: &ledger::Reader) -> bool {
    ledger.missed()[0] > 0
}

#[cfg(test)]
mod tests {
    use heaplens_recorder::replica::{Replica, Source};
    use heaplens_recorder::tags::ThreadName;

    use super::*;

    #[test]
    fn absurd_sizes_from_another_process_do_not_overflow_the_remainder() {
        let replica: &Replica = Box::leak(Box::default());
        for address in 1..=8 {
            let source = Source { stack: &[address], thread: ThreadName::OTHER, process: "" };
            replica.count(replica.hold(source, 1 << 62, 1_f64.to_bits()), None);
        }
        let view = LedgerView { ledger: replica.reader(), path_label: "process", interval: 4096 };
        assert_eq!(view.profile(Scope::Live, Some(0), |_| {}).unwrap().total(1), i64::MAX);
    }
}
