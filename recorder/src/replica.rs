//! A ledger for the blocks of other processes, kept from what their recorders write to the journal.
//!
//! It has the sites, their totals and the peak, and is read like the ledger. The blocks are its owner's to keep.

use crate::filter::Owner;
use crate::ledger::{self, MAX_SAMPLES};
use crate::lock::Lock;
use crate::origin::Caller;
use crate::peak::Peak;
use crate::records::{Block, Records};
use crate::tags::ThreadName;

/// Where a block comes from. A reader finds `process` in the place of the span path.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// As in [`Origin::stack`](crate::origin::Origin::stack).
    pub stack: &'a [u64],
    /// The thread's name.
    pub thread: ThreadName,
    /// A short text.
    pub process: &'a str,
}

/// Starts empty.
pub struct Replica(Lock<Records<MAX_SAMPLES>>);

impl Default for Replica {
    fn default() -> Self {
        Self(Lock::new(Records::new(Owner::Ledger)))
    }
}

impl Replica {
    /// Gives a block that counts in no total, and whose site stays until [`Self::release`].
    pub fn hold(&self, source: Source<'_>, bytes: u64, detail: u64) -> Block {
        self.0.with(|records| {
            records.sweep();
            Block { site: records.hold_site(&mut source.caller()), bytes, detail }
        })
    }

    /// Ends the hold of a block that counts in no total.
    pub fn release(&self, block: Block) {
        self.0.with(|records| records.release_witness(block.site));
    }

    /// Counts a held sample as live, and as ever allocated. With `lasting`, the second goes to that site, so that
    /// a process which ends leaves no site behind.
    pub fn count(&self, sample: Block, lasting: Option<Source<'_>>) {
        self.0.with(|records| {
            let amounts = ledger::amounts(sample);
            let other = lasting.map(|source| records.hold_site(&mut source.caller()));
            records.sites.add_ever(other.unwrap_or(sample.site), amounts);
            other.into_iter().for_each(|site| records.sites.release(site));
            records.sites.change_live(sample.site, amounts);
        });
    }

    /// The sample is no longer live. It is still held.
    pub fn uncount(&self, sample: Block) {
        let change = ledger::amounts(sample).map(u64::wrapping_neg);
        self.0.with(|records| records.sites.change_live(sample.site, change));
    }

    /// Counts a block that a recorder had no room for.
    pub fn miss(&self, bytes: u64) {
        self.0.with(|records| records.count_missed(bytes));
    }

    /// Every block that it has given out is void.
    pub fn clear(&self) {
        self.0.with(Records::clear);
    }

    /// As [`ledger::limit_growth`].
    pub fn limit_growth(&self, bytes: usize) {
        self.0.with(|records| records.sites.limit_growth(bytes));
    }

    /// As [`ledger::reader`].
    pub fn reader(&'static self) -> ledger::Reader {
        ledger::Reader::new(&self.0)
    }

    /// As [`ledger::peak`].
    pub fn peak(&self) -> Peak {
        self.0.with(|records| records.sites.peaks.latest())
    }
}

impl<'a> Source<'a> {
    fn caller(self) -> Caller<'a> {
        Caller::elsewhere(self.stack, self.thread, self.process)
    }
}
