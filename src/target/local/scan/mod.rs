//! Scans this process for holders.

#[cfg(target_env = "gnu")]
mod glibc_heap;
mod heap;
#[cfg(all(test, jemalloc))]
mod heap_tests;
#[cfg(jemalloc)]
mod jemalloc_heap;
mod memory;
#[cfg(target_env = "gnu")]
mod progress;
mod records;
mod roots;

use std::time::Duration;

use heaplens_recorder::{ledger, side_stacks, witness};

use self::memory::OwnMemory;
use super::ThisProcess;
use super::backend::{Backend, Feed};
use crate::error::{Error, Result};
use crate::scan::ScannedHeap;
use crate::scan::{self, HeapMap, Hidden, HiddenRange, Interrupt, Limits, Memory, Process, Roots};
use crate::target::Scanning;

/// A leak that goes on shows its small blocks in this time, and they are recorded for their names.
const LISTENING_TIME: Duration = Duration::from_millis(750);
const LISTENING_STEP: Duration = Duration::from_millis(10);

struct Scanned<'a> {
    backend: &'a dyn Backend,
    memory: OwnMemory,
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
        let memory = OwnMemory::open()?;
        if backend.feed() == Feed::Wrapper {
            listen();
        }
        let ledger = ledger::reader();
        let process = Scanned { backend, memory, ledger: &ledger };
        let once = || {
            ledger.mark_all();
            records::join(scan::scan(&process, limits)?, &ledger, backend.sampling().interval, budget)
        };
        let mut heap = once()?;
        if heap.scan.has_moved_container {
            // If there is no time or no room for it, the first will do.
            heap = once().unwrap_or(heap);
        }
        if heap.scan.has_moved_container {
            heap.stacks.note("Much moved during the scan, so an entry may be split or unnamed. Ask again.");
        }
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
