//! The wrapper that stands in front of the host's allocator. Pointers and layouts pass through unchanged.
//!
//! An allocation pays for the countdown, and a free for one byte of the filter. All else is out of line, and
//! whatever needs more than a few words of stack runs on a side stack.

use std::alloc::{GlobalAlloc, Layout};
use std::mem::MaybeUninit;

use crate::filter::{self, Owner};
use crate::in_flight::InFlight;
use crate::origin::Caller;
use crate::records::Resizing;
use crate::sampler::Stop;
use crate::unwind::{self, Start, aside};
use crate::{countdown, ledger, meter, sampler, tags, tracker, witness};

/// The allocator `A`, with sampling, and exact tracking on demand.
pub struct Recorded<A>(pub A);

/// A block that goes into `realloc`, and who has it on record.
struct OldBlock {
    address: usize,
    size: usize,
    sampled: Option<Resizing>,
    tracked: Option<Resizing>,
    is_metered: bool,
}

/// A block that the allocator has just handed out, or null.
struct NewBlock {
    block: *mut u8,
    layout: Layout,
    stop: Stop,
    /// False for a realloc that did not grow it.
    has_grown: bool,
    was_tracked: Option<Resizing>,
}

// SAFETY: every call reaches `A` with the caller's arguments, and its result is returned as it is.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Recorded<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if countdown::has_ended(layout.size()) { alloc(layout, &self.0) } else { self.0.alloc(layout) }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if countdown::has_ended(layout.size()) {
                alloc_zeroed(layout, &self.0)
            } else {
                self.0.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if filter::may_be_recorded(block.addr()) {
                dealloc(block, layout.size(), layout.align(), &self.0)
            } else {
                self.0.dealloc(block, layout)
            }
        }
    }

    /// Counts as a free of the old block and an allocation of the new, so each live block has had one chance
    /// at its present size.
    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if countdown::has_ended(new_size) || filter::may_be_recorded(block.addr()) {
                realloc(block, layout, new_size, &self.0)
            } else {
                self.0.realloc(block, layout, new_size)
            }
        }
    }
}

// Each of these has the contract of the `GlobalAlloc` method of its name. `inner` comes last, so that the other
// arguments stay in their registers. The countdown is started again first, since `inner` may itself allocate.

#[cold]
#[inline(never)]
pub(crate) unsafe fn alloc(layout: Layout, inner: &impl GlobalAlloc) -> *mut u8 {
    let (stop, _counted) = (sampler::stop_at(layout.size()), InFlight::new(layout.size()));
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { inner.alloc(layout) };
    NewBlock { block, layout, stop, has_grown: true, was_tracked: None }.record();
    block
}

#[cold]
#[inline(never)]
unsafe fn alloc_zeroed(layout: Layout, inner: &impl GlobalAlloc) -> *mut u8 {
    let (stop, _counted) = (sampler::stop_at(layout.size()), InFlight::new(layout.size()));
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { inner.alloc_zeroed(layout) };
    NewBlock { block, layout, stop, has_grown: true, was_tracked: None }.record();
    block
}

/// A `Layout` would be passed with its alignment first, and the fast path would pay for moving the size.
#[cold]
#[inline(never)]
unsafe fn dealloc(block: *mut u8, size: usize, align: usize, inner: &impl GlobalAlloc) {
    // SAFETY: the caller's contract is passed on, and these are the parts of its layout.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size, align);
        if filter::may_have_owner(block.addr()) {
            forget_and_dealloc(block, layout, inner)
        } else {
            inner.dealloc(block, layout)
        }
    }
}

/// Apart, so that a false alarm saves no registers.
#[cold]
#[inline(never)]
unsafe fn forget_and_dealloc(block: *mut u8, layout: Layout, inner: &impl GlobalAlloc) {
    let _counted = InFlight::new(layout.size());
    // First, because another thread may be given this address as soon as it is free.
    forget(block.addr());
    // SAFETY: the caller's contract is passed on.
    unsafe { inner.dealloc(block, layout) }
}

#[cold]
#[inline(never)]
pub(crate) unsafe fn realloc(
    old: *mut u8,
    layout: Layout,
    new_size: usize,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let (stop, _counted) = (sampler::stop_at(new_size), InFlight::new(layout.size() + new_size));
    let listed = OldBlock::begin_resize(old.addr(), layout.size());
    // SAFETY: the caller's contract is passed on, and it makes the new layout a valid one.
    let (block, new_layout) = unsafe {
        (inner.realloc(old, layout, new_size), Layout::from_size_align_unchecked(new_size, layout.align()))
    };
    let (has_grown, was_tracked) = (new_size > layout.size(), listed.tracked);
    let new = NewBlock { block, layout: new_layout, stop, has_grown, was_tracked };
    listed.end_resize(&new);
    new.record();
    block
}

/// An allocator's own sampler takes its blocks off the ledger itself.
#[inline]
fn may_be_sampled(address: usize) -> bool {
    Owner::Ledger.may_have(address) && sampler::is_started()
}

#[inline(never)]
pub(crate) fn forget(address: usize) {
    aside(&mut || {
        if may_be_sampled(address) {
            ledger::remove(address, None);
        }
        if Owner::Tracker.may_have(address) {
            tracker::remove(address);
            meter::remove(address, None);
        }
    });
}

// Both are out of line, so that their frames are gone before the new block is recorded.
impl OldBlock {
    #[inline(never)]
    fn begin_resize(address: usize, size: usize) -> Self {
        let (is_sampled, is_tracked) = (may_be_sampled(address), Owner::Tracker.may_have(address));
        let mut found = Self { address, size, sampled: None, tracked: None, is_metered: false };
        if is_sampled || is_tracked {
            aside(&mut || {
                found.sampled = is_sampled.then(|| ledger::begin_resize(address)).flatten();
                found.tracked = is_tracked.then(|| tracker::begin_resize(address)).flatten();
                found.is_metered = is_tracked && meter::is_listed(address);
            });
        }
        found
    }

    /// The tracker's part ends when `new` is recorded.
    #[inline(never)]
    fn end_resize(&self, new: &NewBlock) {
        if self.is_metered && !new.block.is_null() {
            aside(&mut || meter::remove(self.address, Some(self.size)));
        }
        if let Some(resizing) = self.sampled {
            aside(&mut || {
                if new.block.is_null() {
                    return ledger::cancel_resize(resizing);
                }
                // SAFETY: the block is the allocator's, and has not been handed on yet.
                let bytes = unsafe { sampler::usable_size(new.block, new.layout) };
                ledger::end_resize(resizing, new.block.addr(), bytes);
            });
        }
    }
}

#[inline]
fn is_metered() -> bool {
    meter::is_on() && !tags::is_own_work()
}

impl NewBlock {
    /// Only `alloc`, `alloc_zeroed` and `realloc` call this. The stack that is recorded begins with their caller.
    #[inline(never)]
    fn record(&self) {
        let is_wanted = matches!(self.stop, Stop::Plain) && self.is_wanted_as_witness();
        let is_candidate = matches!(self.stop, Stop::Candidate(_));
        if is_wanted || is_candidate || self.was_tracked.is_some() || self.is_newly_tracked() || is_metered()
        {
            let start = Start::here();
            aside(&mut || self.record_from(&start, is_wanted));
        }
    }

    /// `self` is on the application's stack, so its address tells how deep the caller is.
    #[inline(always)]
    fn is_wanted_as_witness(&self) -> bool {
        witness::is_wanted(self.layout, (&raw const *self).addr())
    }

    /// A block that grows is credited to whoever grew it.
    fn is_newly_tracked(&self) -> bool {
        self.has_grown && tracker::wants(self.layout.size()) && !tags::is_own_work()
    }

    fn record_from(&self, start: &Start, mut is_wanted: bool) {
        let Self { block, layout, was_tracked, .. } = *self;
        if block.is_null() {
            return was_tracked.into_iter().for_each(tracker::cancel_resize);
        }
        let mut sample = None;
        if let Stop::Candidate(interval) = self.stop {
            // SAFETY: the block is the allocator's, and has not been handed on yet.
            sample = unsafe { sampler::pick(block, layout, interval) };
            is_wanted = sample.is_none() && sampler::settings().is_active && self.is_wanted_as_witness();
        }
        // SAFETY: as above.
        let witness_bytes = is_wanted.then(|| unsafe { sampler::usable_size(block, layout) }).flatten();
        let is_tracked = self.is_newly_tracked();
        let is_metered = is_metered();
        if sample.is_some() || witness_bytes.is_some() || is_tracked || is_metered {
            let mut frames = [MaybeUninit::uninit(); 1 + unwind::MAX_DEPTH];
            // The first is ours. It goes by its place, since in a stripped program no name would give it away.
            let mut caller = Caller::here(start.callers(&mut frames).get_mut(1..).unwrap_or_default());
            if let Some(sample) = sample {
                ledger::add(block.addr(), sample.bytes, sample.weight, &mut caller);
            }
            if let Some(bytes) = witness_bytes {
                ledger::add_witness(block.addr(), bytes, &mut caller);
            }
            if is_metered {
                meter::add(block.addr(), layout.size(), &mut caller);
            }
            if is_tracked {
                return tracker::add(block.addr(), layout.size(), Some(&mut caller), was_tracked);
            }
        }
        if was_tracked.is_some() {
            tracker::add(block.addr(), layout.size(), None, was_tracked);
        }
    }
}
