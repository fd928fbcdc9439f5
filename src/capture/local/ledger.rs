//! The heap as the ledger has it. Where the ledger falls short, live values come from jemalloc's dump.

use std::cmp::Reverse;

use super::sites::{BYTES_PER_STACK, MIN_STACKS, SHORT_OF_MEMORY, SiteReader, most_stacks};
use crate::capture::Scope;
use crate::error::Result;
use crate::profile::{AddressBook, Location, LocationId, Metric, Period, Profile, REMAINDER};
use crate::sys::sites::SiteId;
use crate::sys::{jemalloc, ledger};

const LIVE_BYTES: usize = 3;

type Entry = (SiteId, [i64; 4]);

pub(super) fn dump_memory() -> u64 {
    let live_stacks = ledger::entries().filter(|(_, values)| values[LIVE_BYTES] > 0).count();
    if live_stacks <= MIN_STACKS { 0 } else { live_stacks as u64 * BYTES_PER_STACK }
}

pub(super) fn heap(
    scope: Scope,
    room: Option<u64>,
    read_dump: impl FnOnce() -> Result<Profile>,
) -> Result<Profile> {
    let mut entries: Vec<Entry> =
        ledger::entries().filter(|(_, values)| scope == Scope::Whole || values[LIVE_BYTES] > 0).collect();
    let live_bytes = |entries: &[Entry]| entries.iter().map(|(_, values)| values[LIVE_BYTES]).sum::<i64>();
    let overflowed = live_bytes(&entries[..entries.partition_point(|(site, _)| *site == SiteId::OVERFLOW)]);
    // A leak that begins after the ledger has filled must still get a name.
    let hides_too_much =
        overflowed > live_bytes(&entries) / 20 && room.is_none_or(|room| dump_memory() <= room);
    if ledger::is_whole() && !hides_too_much {
        return Ok(to_profile(entries, scope, room));
    }

    let mut dump = read_dump()?;
    if hides_too_much {
        dump.note(
            "The ledger is full, so live memory is read from jemalloc's dump, which has no spans or threads.",
        );
    }
    if scope == Scope::Live || !ledger::is_in_use() {
        return Ok(dump);
    }
    entries.iter_mut().for_each(|(_, values)| values[2..].fill(0));
    Ok(with_live_values(&to_profile(entries, scope, room), dump))
}

fn to_profile(mut entries: Vec<Entry>, scope: Scope, room: Option<u64>) -> Profile {
    let mut profile =
        Profile::new(if scope == Scope::Live { Metric::live_heap() } else { Metric::whole_heap() });
    profile.period = Some(Period::bytes(jemalloc::interval()));
    let first = 4 - profile.metrics.len();
    let most = most_stacks(room);
    if entries.len() > most {
        entries.select_nth_unstable_by_key(most, |(_, values)| Reverse((values[LIVE_BYTES], values[1])));
        let remainder = [profile.add_location(Location::named(REMAINDER))];
        for (_, values) in entries.drain(most..) {
            profile.samples.add(&remainder, &[], &values[first..]);
        }
        profile.note(SHORT_OF_MEMORY);
    }
    let mut reader = SiteReader::default();
    for (site, values) in entries {
        let (stack, labels) = reader.read(site, &mut profile);
        profile.samples.add(stack, labels, &values[first..]);
    }
    profile
}

/// One profile with `cumulative`'s `alloc_` values and `dump`'s `inuse_` values. The dump has no labels,
/// so none is kept.
fn with_live_values(cumulative: &Profile, dump: Profile) -> Profile {
    let mut merged = cumulative.emptied();
    merged.notes.extend_from_slice(&dump.notes);
    let mut book = AddressBook::default();
    for (part, is_live) in [(cumulative, false), (&dump, true)] {
        let place = |location: &Location| match location.frames.is_empty() {
            true => book.caller(&mut merged, location.address + 1),
            false => merged.add_location(location.clone()),
        };
        let locations: Vec<LocationId> = part.locations.iter().map(place).collect();
        for sample in part.samples.iter() {
            let stack: Vec<LocationId> = sample.stack.iter().map(|id| locations[id.index()]).collect();
            match (is_live, sample.values) {
                (true, &[.., objects, bytes]) => merged.samples.add(&stack, &[], &[0, 0, objects, bytes]),
                (_, values) => merged.samples.add(&stack, &[], values),
            };
        }
    }
    merged
}
