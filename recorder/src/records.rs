//! Live blocks by address, and their sites. The ledger and the tracker have one such set each, behind a lock.
//!
//! # Invariants
//!
//! - Each listed block holds its site, and has its bits set in the filter.
//! - In the agent, each change of the list is written to the journal under the same lock.
//! - A block that is being resized stays listed, since copying it can take long. Its address may already be
//!   another block's, so until the resize ends it is found only by its number.
//! - While a [`Reader`] lives, no site is evicted. So it sees every byte once, and the numbers that it has
//!   seen keep their meaning, unless it says that the set was cleared.

mod addresses;
mod journal;
mod places;
mod witnesses;

use self::places::Places;
use crate::filter::{self, Owner};
use crate::lock::{Blank, Lock};
use crate::origin::{Caller, Origin};
use crate::peak::Peak;
use crate::region::Plain;
use crate::sites::{SiteId, Sites, Totals};
use crate::table::Table;

/// A reader copies this many rows at a time, so that an allocation never waits long for it.
const BATCH: u32 = 128;

/// A live block that was sampled, is a witness or is tracked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Where it was allocated.
    pub site: SiteId,
    /// Its size.
    pub bytes: u64,
    /// The ledger keeps the sample's weight here, which is zero for a witness. The tracker keeps the time of
    /// allocation in nanoseconds.
    pub detail: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    /// Complemented, so that a scan for pointers does not take it for one.
    hidden_address: usize,
    bytes: u64,
    detail: u64,
    site: SiteId,
    is_resizing: bool,
    /// Another block has its address, and its free is yet to be reported.
    is_replaced: bool,
    /// It was listed at the last [`Reader::mark_all`].
    is_marked: bool,
    /// Through how many more reallocs it stays a witness.
    resizes_left: u8,
}

// SAFETY: an entry holds only integers and `bool`s.
unsafe impl Plain for Entry {}

pub(crate) struct Records<const MAX_BLOCKS: usize> {
    owner: Owner,
    blocks: Table<Entry, MAX_BLOCKS>,
    max_blocks: usize,
    witnesses: Places,
    pub(crate) sites: Sites,
    /// The allocations that found the table full, and their bytes.
    pub(crate) missed: [u64; 2],
    /// Changes whenever the blocks are dropped.
    block_generation: u64,
    /// Changes whenever the sites are.
    site_generation: u64,
    readers: usize,
    /// The journal's, when the set was last cleared for it.
    epoch: u64,
}

/// A listed block whose realloc is in flight.
#[derive(Clone, Copy)]
pub(crate) struct Resizing {
    id: u32,
    pub(crate) resizes_left: u8,
    generation: u64,
}

/// Reads a set while allocations go on.
pub struct Reader<const MAX_BLOCKS: usize> {
    records: &'static Lock<Records<MAX_BLOCKS>>,
    generation: u64,
}

impl<const MAX_BLOCKS: usize> Records<MAX_BLOCKS> {
    pub(crate) const fn new(owner: Owner) -> Self {
        Self {
            owner,
            blocks: Table::new(),
            max_blocks: MAX_BLOCKS,
            witnesses: Places::new(),
            sites: Sites::new(),
            missed: [0; 2],
            block_generation: 0,
            site_generation: 0,
            readers: 0,
            epoch: 0,
        }
    }

    #[inline]
    pub(crate) fn hold_site(&mut self, caller: &mut Caller<'_>) -> SiteId {
        self.sites.find_and_hold(caller, self.readers == 0)
    }

    /// Takes over a hold on the block's site. `None` if the table is full: the hold is then still the caller's.
    #[inline]
    pub(crate) fn insert(&mut self, address: usize, block: Block, resizes_left: u8) -> Option<()> {
        if self.insert_entry(Entry { resizes_left, ..Entry::new(address, block) }).is_none() {
            self.count_missed(block.bytes);
            self.tell_of_miss(block.bytes);
            return None;
        }
        Some(())
    }

    pub(crate) fn count_missed(&mut self, bytes: u64) {
        self.missed = [self.missed[0] + 1, self.missed[1].saturating_add(bytes)];
    }

    #[inline]
    fn insert_entry(&mut self, entry: Entry) -> Option<u32> {
        if self.blocks.len() >= self.max_blocks {
            return None;
        }
        let id = self.blocks.insert(filter::hash(entry.address()), entry)?;
        self.owner.set(entry.address());
        self.tell_of_entry(id);
        Some(id)
    }

    /// The caller takes over the block's hold on its site. With `bytes`, only a block of that size is found.
    #[inline]
    pub(crate) fn remove(&mut self, address: usize, bytes: Option<u64>) -> Option<Block> {
        let is_replaced =
            |entry: &Entry| entry.is_replaced && (entry.address(), Some(entry.bytes)) == (address, bytes);
        let replaced = bytes.and_then(|_| self.blocks.find(filter::hash(address), is_replaced));
        let id = replaced.or_else(|| self.find(address, bytes))?;
        Some(self.remove_entry(id))
    }

    /// For when a new block is reported before the free of the old one at its address. Gives the old one, which
    /// stays listed until then, with a `detail` of zero.
    pub(crate) fn replace(&mut self, address: usize) -> Option<Block> {
        let id = self.find(address, None)?;
        let (old, entry) = (self.blocks[id].block(), &mut self.blocks[id]);
        (entry.is_replaced, entry.detail) = (true, 0);
        Some(old)
    }

    pub(crate) fn has(&self, address: usize) -> bool {
        self.find(address, None).is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.len() == 0
    }

    pub(crate) fn begin_resize(&mut self, address: usize) -> Option<Resizing> {
        let id = self.find(address, None)?;
        self.blocks[id].is_resizing = true;
        Some(Resizing { id, resizes_left: self.blocks[id].resizes_left, generation: self.block_generation })
    }

    /// If the realloc succeeded, this removes the old block, as [`Self::remove`] does.
    pub(crate) fn end_resize(&mut self, resizing: Resizing, has_succeeded: bool) -> Option<Block> {
        if resizing.generation != self.block_generation {
            return None;
        }
        self.blocks[resizing.id].is_resizing = false;
        has_succeeded.then(|| self.remove_entry(resizing.id))
    }

    #[inline]
    fn find(&self, address: usize, bytes: Option<u64>) -> Option<u32> {
        self.blocks.find(filter::hash(address), |entry| {
            entry.address() == address
                && !entry.is_resizing
                && !entry.is_replaced
                && bytes.is_none_or(|bytes| bytes == entry.bytes)
        })
    }

    #[inline]
    fn remove_entry(&mut self, id: u32) -> Block {
        let entry = self.blocks.remove(id);
        self.tell_of_removal(id);
        if entry.detail == 0 {
            self.witnesses.vacate(self.sites.hash(entry.site), id);
        }
        let mut kept = 0;
        self.blocks.find(filter::hash(entry.address()), |other| {
            kept |= if filter::is_same_byte(entry.address(), other.address()) {
                self.owner.bits(other.address())
            } else {
                0
            };
            false
        });
        self.owner.clear(entry.address(), kept);
        entry.block()
    }

    /// Forgets the blocks. Their sites stay held, and so readable, until [`Self::clear`].
    pub(crate) fn drop_blocks(&mut self) {
        if self.blocks.len() > 0 {
            self.owner.clear_all();
        }
        (self.blocks, self.witnesses, self.missed) = (Table::new(), Places::new(), [0; 2]);
        self.block_generation += 1;
    }

    pub(crate) fn clear(&mut self) {
        self.drop_blocks();
        (self.sites, self.max_blocks) = (Sites::new(), MAX_BLOCKS);
        self.site_generation += 1;
    }

    /// Until the next [`Self::clear`], blocks and sites take about `bytes` at most.
    pub(crate) fn limit(&mut self, bytes: usize) {
        self.max_blocks = bytes / 2 / Table::<Entry, MAX_BLOCKS>::BYTES_PER_MEMBER;
        self.sites.max_bytes = bytes / 2;
    }

    /// The readers' threads are gone, and the parent's peak was never the child's.
    pub(crate) fn after_fork_in_child(&mut self) {
        self.readers = 0;
        self.sites.restart_peak();
    }
}

impl<const MAX_BLOCKS: usize> Blank for Records<MAX_BLOCKS> {
    fn blank(&self) -> Self {
        Self::new(self.owner)
    }
}

impl Entry {
    #[inline]
    fn new(address: usize, Block { site, bytes, detail }: Block) -> Self {
        let (is_resizing, is_replaced, is_marked) = (false, false, false);
        Self {
            hidden_address: !address,
            bytes,
            detail,
            site,
            is_resizing,
            is_replaced,
            is_marked,
            resizes_left: 0,
        }
    }

    #[inline]
    fn address(&self) -> usize {
        !self.hidden_address
    }

    fn block(&self) -> Block {
        Block { site: self.site, bytes: self.bytes, detail: self.detail }
    }
}

impl<const MAX_BLOCKS: usize> Reader<MAX_BLOCKS> {
    pub(crate) fn new(records: &'static Lock<Records<MAX_BLOCKS>>) -> Self {
        let generation = records.with(|records| {
            records.readers += 1;
            records.site_generation
        });
        Self { records, generation }
    }

    /// Whether the set was cleared since this began, which makes all that it has read void.
    pub fn was_cleared(&self) -> bool {
        self.records.with(|records| records.site_generation != self.generation)
    }

    /// The allocations that found the table full, and their bytes.
    pub fn missed(&self) -> [u64; 2] {
        self.records.with(|records| records.missed)
    }

    /// Overwrites `into`.
    pub fn read_origin(&self, site: SiteId, into: &mut Origin) {
        self.records.with(|records| records.sites.read(site, into));
    }

    /// Visits every listed block. `visit` may allocate.
    pub fn for_each_block(&self, visit: impl FnMut(Block)) {
        let end = self.records.with(|records| records.blocks.last_id() + 1);
        self.for_each(end, |records, id| records.blocks.get(id).map(Entry::block), visit);
    }

    pub(crate) fn for_each_site(&self, visit: impl FnMut((SiteId, Totals))) {
        let end = self.records.with(|records| records.sites.places());
        self.for_each(end, |records, place| records.sites.at(place), visit);
    }

    /// Visits what each site held at the peak. `None` if another call began meanwhile, which makes this one void.
    pub(crate) fn for_each_share(&self, visit: impl FnMut((SiteId, [u64; 2]))) -> Option<Peak> {
        let (pin, peak, end) = self
            .records
            .with(|Records { sites, .. }| (sites.peaks.pin(), sites.peaks.latest(), sites.places()));
        self.for_each(end, |records, place| records.sites.pinned_share_at(place), visit);
        self.records.with(|records| records.sites.peaks.is_pinned(pin)).then_some(peak)
    }

    fn for_each<T: Copy>(
        &self,
        end: u32,
        copy: impl Fn(&Records<MAX_BLOCKS>, u32) -> Option<T>,
        mut visit: impl FnMut(T),
    ) {
        let mut rows = [None; BATCH as usize];
        for first in (0..end).step_by(BATCH as usize) {
            self.records.with(|records| {
                rows.iter_mut().zip(first..).for_each(|(row, place)| *row = copy(records, place));
            });
            rows.iter().flatten().copied().for_each(&mut visit);
        }
    }
}

impl<const MAX_BLOCKS: usize> Drop for Reader<MAX_BLOCKS> {
    fn drop(&mut self) {
        self.records.with(|records| records.readers = records.readers.saturating_sub(1));
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests may allocate")]
mod tests {
    use super::*;

    #[test]
    fn the_filter_knows_every_block_that_shares_a_byte_until_the_last_has_gone() {
        let (mut records, mut random) = (Records::<1024>::new(Owner::Ledger), fastrand::Rng::with_seed(3));
        // The filter takes only the low half of an address.
        let mut addresses: Vec<usize> =
            (0..200).map(|nth| 16 * (nth % 40) + (random.usize(..1 << 15) << 32)).collect();
        addresses.iter().for_each(|&address| records.insert(address, Block::default(), 0).unwrap());
        random.shuffle(&mut addresses);
        while let Some(address) = addresses.pop() {
            assert!(records.remove(address, None).is_some());
            assert!(
                addresses.iter().all(|&left| filter::may_be_recorded(left) && filter::may_have_owner(left))
            );
        }
        assert!((0..40).all(|nth| !filter::may_be_recorded(16 * nth)));
    }

    #[test]
    fn a_block_that_is_being_resized_is_not_taken_for_the_next_at_its_address() {
        let (mut records, address) = (Records::<1024>::new(Owner::Tracker), 1 << 20);
        let [old, new] = [1, 2].map(|detail| Block { detail, ..Block::default() });
        records.insert(address, old, 0).unwrap();
        let resizing = records.begin_resize(address).unwrap();
        assert_eq!(records.remove(address, None), None);
        records.insert(address, new, 0).unwrap();
        assert_eq!(records.end_resize(resizing, true), Some(old));

        let failing = records.begin_resize(address).unwrap();
        assert_eq!((records.end_resize(failing, false), records.remove(address, None)), (None, Some(new)));
    }
}
