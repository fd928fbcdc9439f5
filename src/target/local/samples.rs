//! This process's live samples, and their pages and slabs.
#![allow(unsafe_code)]

use std::fs::File;

use heaplens_recorder::ledger;
use heaplens_recorder::records::Block;

use super::backend::Backend;
use crate::analysis::breakdown::{Estimate, Pins};
use crate::error::Result;
use crate::target::inspect::memory::KernelMemory;
use crate::target::records::samples;

fn all(visit: &mut dyn FnMut((usize, Block))) {
    ledger::reader().for_each_address(visit);
}

pub(super) fn live() -> (Estimate, u64) {
    samples::live(&all)
}

pub(super) fn unwritten() -> Option<Estimate> {
    samples::unwritten(&all, &KernelMemory::new(None, File::open("/proc/self/pagemap").ok()))
}

pub(super) fn pins(backend: &dyn Backend, sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
    let ledger = &ledger::reader();
    let slots = backend.slab_slots().map(|slots| {
        // SAFETY: the block is live, since its free would wait for the ledger.
        move |address| ledger.while_listed(address, || unsafe { slots(address) })
    });
    samples::pins(ledger, &all, slots.as_ref().map(|slots| slots as _), sizes, budget)
}
