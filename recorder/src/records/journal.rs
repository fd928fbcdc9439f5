//! Writes each change of the list to the journal, if there is one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Records};
use crate::filter::Owner;
use crate::journal::{Event, Set};
use crate::origin::Origin;
use crate::outbox;
use crate::unwind::MAX_DEPTH;

impl<const MAX_BLOCKS: usize> Records<MAX_BLOCKS> {
    /// Starts afresh if the journal's `epoch` is a new one, and says so.
    pub(crate) fn follow(&mut self, epoch: &AtomicU64) -> bool {
        let old = std::mem::replace(&mut self.epoch, epoch.load(Relaxed));
        if old != self.epoch {
            self.clear();
        }
        old != self.epoch
    }

    fn set(&self) -> Set {
        if self.owner == Owner::Ledger { Set::Sampled } else { Set::Tracked }
    }

    #[inline]
    pub(super) fn tell_of_entry(&self, id: u32) {
        if outbox::journal().is_some() {
            self.send_entry(id);
        }
    }

    #[inline(never)]
    fn send_entry(&self, id: u32) {
        let (entry @ Entry { bytes, detail, site, .. }, mut origin) = (self.blocks[id], Origin::default());
        self.sites.read(site, &mut origin);
        let mut frames = [0; MAX_DEPTH];
        let depth = frames.iter_mut().zip(origin.stack()).map(|(frame, address)| *frame = address).count();
        let (address, thread, stack) = (entry.address() as u64, origin.thread(), &frames[..depth]);
        outbox::send_libraries(stack);
        outbox::send(&Event::Added {
            set: self.set(),
            epoch: self.epoch,
            id,
            address,
            bytes,
            detail,
            thread,
            stack,
        });
    }

    #[inline]
    pub(super) fn tell_of_removal(&self, id: u32) {
        outbox::send(&Event::Removed { set: self.set(), epoch: self.epoch, id });
    }

    pub(super) fn tell_of_miss(&self, bytes: u64) {
        outbox::send(&Event::Missed { set: self.set(), epoch: self.epoch, bytes });
    }
}
