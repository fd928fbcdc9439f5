//! Scans this process for holders.

#[cfg(target_env = "gnu")]
mod glibc_heap;
mod heap;
#[cfg(all(test, jemalloc))]
mod heap_tests;
#[cfg(jemalloc)]
mod jemalloc_heap;
mod roots;

use std::time::Duration;

use heaplens_recorder::{ledger, side_stacks, witness};

use super::ThisProcess;
use super::backend::{Backend, Feed};
use crate::error::{Error, Result};
use crate::profile::SPAN_LABEL;
use crate::scan::ScannedHeap;
use crate::scan::{self, HeapMap, Hidden, HiddenRange, Interrupt, Limits, Memory, Process, Roots};
use crate::target::Scanning;
use crate::target::inspect::memory::KernelMemory;
use crate::target::records::join::{LISTENING_TIME, join, scan_twice_if_moved};
use crate::target::records::ledger_view::LedgerView;

const LISTENING_STEP: Duration = Duration::from_millis(10);

struct Scanned<'a> {
    backend: &'a dyn Backend,
    memory: KernelMemory,
    ledger: &'a ledger::Reader,
}

impl Scanning for ThisProcess {
    fn scan(&self, limits: &dyn Limits, budget: Option<u64>) -> Result<ScannedHeap> {
        let backend = &*self.setup.backend;
        heap::check_support(backend)?;
        if !matches!(backend.feed(), Feed::Wrapper | Feed::Hooks) {
            let cause =
                "Holders need the addresses of the samples, and heaplens did not see this process start.";
            return Err(Error::unavailable(cause).with_fix(super::backend::ADD_THE_MACRO));
        }
        let memory = KernelMemory::of_this_process()?;
        if backend.feed() == Feed::Wrapper {
            listen();
        }
        let view = LedgerView {
            ledger: ledger::reader(),
            path_label: SPAN_LABEL,
            interval: backend.sampling().interval,
        };
        let process = Scanned { backend, memory, ledger: &view.ledger };
        let mut heap = scan_twice_if_moved(|| {
            view.ledger.mark_all();
            join(scan::scan(&process, limits)?, &view, &|visit| view.ledger.for_each_marked(visit), budget)
        })?;
        if backend.feed() == Feed::Hooks {
            heap.stacks
                .note("jemalloc's own sampler is in use, so small hops are seldom named. /status says why.");
        }
        Ok(heap)
    }
}

fn listen() {
    witness::listen();
    for _ in 0..LISTENING_TIME.div_duration_f32(LISTENING_STEP) as u32 {
        if witness::is_listening() {
            std::thread::sleep(LISTENING_STEP);
        }
    }
    witness::stop_listening();
}

impl Process for Scanned<'_> {
    fn memory(&self) -> &dyn Memory {
        &self.memory
    }

    fn map(&self, limits: &dyn Limits) -> Result<HeapMap> {
        heap::map(self.backend, &self.memory, limits)
    }

    fn roots(&self, map: &HeapMap, interrupt: Interrupt) -> Result<Roots> {
        let side_stacks = side_stacks().map(|stack| HiddenRange::new(stack.start as u64..stack.end as u64));
        let excluded: Vec<HiddenRange> = side_stacks.chain([map.areas(), map.private()].concat()).collect();
        roots::list(&excluded, interrupt)
    }

    fn recorded(&self) -> Vec<Hidden> {
        let mut addresses = Vec::new();
        self.ledger.for_each_marked(|(address, _)| addresses.push(Hidden::new(address as u64)));
        addresses
    }
}
