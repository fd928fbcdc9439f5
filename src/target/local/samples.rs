//! This process's live samples, and their pages and slabs.
#![allow(unsafe_code)]

use heaplens_recorder::ledger;
use heaplens_recorder::records::Block;

use super::backend::Backend;
use crate::analysis::breakdown::{Estimate, Pins};
use crate::error::Result;
use crate::target::records::samples::{self, Sample};

/// The pages in one question to the kernel, and the questions for one block.
const WINDOW_PAGES: usize = 4096;
const MAX_WINDOWS: usize = 64;

fn all(visit: &mut dyn FnMut((usize, Block))) {
    ledger::reader().for_each_address(visit);
}

pub(super) fn live() -> (Estimate, u64) {
    samples::live(&all)
}

pub(super) fn unwritten() -> Option<Estimate> {
    // SAFETY: this only reads a number.
    let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok()?;
    samples::unwritten(&all, |sample| Some((absent_pages(sample, page)? * page) as u64))
}

/// `None` if the kernel will not say. The block may have been freed meanwhile, which does no harm.
fn absent_pages(sample: Sample, page: usize) -> Option<usize> {
    let (first, end) = (sample.address.div_ceil(page), (sample.address + sample.bytes as usize) / page);
    let pages = end.saturating_sub(first);
    let (mut states, mut seen, mut absent) = ([0_u8; WINDOW_PAGES], 0, 0);
    for start in (first..end).step_by((pages / MAX_WINDOWS).max(WINDOW_PAGES)) {
        let states = &mut states[..WINDOW_PAGES.min(end - start)];
        // SAFETY: the kernel writes one byte for each page, and does not touch the pages themselves.
        if unsafe { libc::mincore((start * page) as *mut _, states.len() * page, states.as_mut_ptr()) } != 0 {
            let is_unmapped = std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
            return is_unmapped.then_some(0);
        }
        seen += states.len();
        absent += states.iter().filter(|state| *state & 1 == 0).count();
    }
    Some(pages * absent / seen.max(1))
}

pub(super) fn pins(backend: &dyn Backend, sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
    let ledger = &ledger::reader();
    let slots = backend.slab_slots().map(|slots| {
        // SAFETY: the block is live, since its free would wait for the ledger.
        move |address| ledger.while_listed(address, || unsafe { slots(address) })
    });
    samples::pins(ledger, &all, slots.as_ref().map(|slots| slots as _), sizes, budget)
}
