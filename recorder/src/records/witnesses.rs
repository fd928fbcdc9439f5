//! Keeps the live [witnesses](crate::witness) few: 8 for a site, and 8,192 in all.
//!
//! A site's witnesses all have their places in one row, which other sites share. So one look at that row counts
//! them, and finds the one that must give way.

use std::cmp::Reverse;

use super::places::{Place, ROWS};
use super::{Block, Entry, Records};
use crate::origin::Caller;
use crate::region::Region;
use crate::sites::SiteId;
use crate::witness::LARGE;

const MAX_PER_SITE: usize = 8;
/// Enough for any number of doublings. A buffer that is resized for ever must not take the lock for ever.
const MAX_RESIZES: u8 = 64;

impl<const MAX_BLOCKS: usize> Records<MAX_BLOCKS> {
    /// Lists a block with a `detail` of zero, if there is a place for it. No other site gives way to its own.
    pub(crate) fn add_witness(&mut self, address: usize, bytes: u64, caller: &mut Caller<'_>) {
        self.sweep();
        let site = self.sites.find_and_hold(caller, false);
        if site != SiteId::OVERFLOW {
            self.take_witness(address);
            self.list_witness(address, Block { site, bytes, detail: 0 }, MAX_RESIZES);
        }
    }

    /// Removes a few of the sites that could not go at once.
    pub(crate) fn sweep(&mut self) {
        if self.readers == 0 {
            self.sites.sweep_unsampled();
        }
    }

    /// Lists what a realloc has made of a witness, under the old block's `site`, which is held.
    pub(crate) fn keep_witness(&mut self, address: usize, bytes: u64, site: SiteId, resizes_left: u8) {
        if site != SiteId::OVERFLOW {
            self.sites.hold(site);
            self.list_witness(address, Block { site, bytes, detail: 0 }, resizes_left);
        }
    }

    /// Removes the witness that a realloc has just left at `address`, and gives the resizes that it had left.
    #[inline]
    pub(crate) fn take_witness(&mut self, address: usize) -> u8 {
        let found = self.owner.may_have(address).then(|| self.find(address, None)).flatten();
        let Some(id) = found.filter(|&id| self.blocks[id].detail == 0) else { return 0 };
        let resizes_left = self.blocks[id].resizes_left;
        self.remove_witness(id);
        resizes_left
    }

    /// Ends a witness's hold. A site that never had a sample goes at once, unless a reader may know its number.
    pub(crate) fn release_witness(&mut self, site: SiteId) {
        self.sites.release(site);
        if self.readers == 0 {
            self.sites.remove_if_unsampled(site);
        }
    }

    fn remove_witness(&mut self, id: u32) {
        let site = self.remove_entry(id).site;
        self.release_witness(site);
    }

    /// Takes over a hold on the block's site.
    fn list_witness(&mut self, address: usize, block: Block, resizes_left: u8) {
        let (row, size_bits) = (self.sites.hash(block.site) % ROWS, block.bytes.max(1).ilog2());
        let listed = self.free_place(row, block.site, size_bits).and_then(|index| {
            Some((index, self.insert_entry(Entry { resizes_left, ..Entry::new(address, block) })?))
        });
        let Some((index, id)) = listed else { return self.release_witness(block.site) };
        let serial = self.witnesses.serial;
        self.witnesses.rows[row][index] = Place { id, site: block.site, serial, size_bits };
        self.witnesses.serial = serial.wrapping_add(1);
    }

    /// Finds a place in the row, or makes one.
    fn free_place(&mut self, row: usize, site: SiteId, size_bits: u32) -> Option<usize> {
        if self.witnesses.rows.is_empty() {
            self.witnesses.rows = Region::new(ROWS)?;
        }
        let places = &self.witnesses.rows[row];
        let count = |site| places.iter().filter(|place| place.site == site).count();
        let is_site_full = count(site) >= MAX_PER_SITE;
        if let Some(index) = places.iter().position(|place| place.id == 0).filter(|_| !is_site_full) {
            return Some(index);
        }
        let age = |place: &Place| Reverse(self.witnesses.serial.wrapping_sub(place.serial));
        let may_go = |place: &Place| {
            // A realloc knows its block by number, and a scan relies on those that it has marked.
            let entry = &self.blocks[place.id];
            !entry.is_resizing && (!entry.is_marked || self.readers == 0)
        };
        let all = places.iter().enumerate();
        let (index, &Place { id, .. }) = if is_site_full {
            all.filter(|(_, place)| place.site == site && place.size_bits <= size_bits && may_go(place))
                .min_by_key(|(_, place)| (place.size_bits, age(place)))?
        } else {
            all.filter(|(_, place)| may_go(place)).min_by_key(|(_, place)| {
                (place.size_bits >= LARGE.ilog2(), count(place.site) == 1, age(place))
            })?
        };
        self.remove_witness(id);
        Some(index)
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests may allocate")]
mod tests {
    use super::*;
    use crate::filter::Owner;

    type Set = Records<{ 1 << 14 }>;

    /// All tests share the filter. These have no byte in common with those that other tests look at.
    fn address(nth: usize) -> usize {
        (1 << 24) + 16 * nth
    }

    fn witness(records: &mut Set, nth: usize, site: u64, bytes: u64) {
        crate::unwind::modules::prepare(false);
        records.add_witness(address(nth), bytes, &mut Caller::here(&mut [0x1000 + site]));
    }

    fn listed(records: &Set, blocks: std::ops::Range<usize>) -> Vec<usize> {
        blocks.filter(|&nth| records.find(address(nth), None).is_some()).collect()
    }

    fn site_count(records: &Set) -> usize {
        (2..records.sites.places()).filter_map(|place| records.sites.at(place)).count()
    }

    #[test]
    fn a_site_keeps_its_largest_and_newest_but_loses_none_that_is_in_use() {
        let mut records = Set::new(Owner::Tracker);
        (0..3).for_each(|nth| witness(&mut records, nth, 0, [4096, 48, 48][nth]));
        records.begin_resize(address(1)).unwrap();
        let marked = records.find(address(2), None).unwrap();
        (records.blocks[marked].is_marked, records.readers) = (true, 1);
        (3..100).for_each(|nth| witness(&mut records, nth, 0, 48));
        witness(&mut records, 100, 0, 16);
        assert_eq!((listed(&records, 0..101), records.blocks.len()), ([0, 2, 95, 96, 97, 98, 99].into(), 8));
    }

    #[test]
    fn in_a_full_table_large_and_lone_witnesses_stay_and_sites_do_not_pile_up() {
        let mut records = Set::new(Owner::Tracker);
        witness(&mut records, 0, 0, LARGE as u64);
        witness(&mut records, 1, 1, 48);
        (16..20_000).for_each(|nth| witness(&mut records, nth, nth as u64 / 8, 48));
        assert!(listed(&records, 0..2) == [0, 1] && (8000..=8192).contains(&records.blocks.len()));

        (20_000..35_000).for_each(|nth| witness(&mut records, nth, nth as u64, 48));
        assert_eq!((listed(&records, 0..2), listed(&records, 34_990..35_000).len()), ([0].into(), 10));
        assert!(site_count(&records) <= records.blocks.len() && records.blocks.len() <= 8192);
        assert_eq!(records.missed, [0; 2]);
    }

    #[test]
    fn sites_that_a_reader_kept_go_after_it() {
        let mut records = Set::new(Owner::Tracker);
        records.readers = 1;
        for site in 0..100 {
            witness(&mut records, 35_000, site, 48);
            records.take_witness(address(35_000));
        }
        assert_eq!(site_count(&records), 100);
        records.readers = 0;
        (0..50).for_each(|nth| witness(&mut records, nth, 100, 48));
        assert_eq!(site_count(&records), 1);
    }
}
