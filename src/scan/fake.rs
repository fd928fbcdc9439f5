//! A process that is made up word by word.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use super::address::{Hidden, HiddenRange};
use super::heap_map::HeapMap;
use super::limits::Limits;
use super::memory::Memory;
use super::process::Process;
use super::roots::{Interrupt, Registers, Root, RootKind, Roots};
use crate::error::Result;

pub(crate) const CODE: u64 = 0x10_0000;
pub(crate) const CONSTANTS: u64 = 0x11_0000;
pub(crate) const STATICS: u64 = 0x12_0000;
pub(crate) const STACK: u64 = 0x13_0000;
pub(crate) const DEAD_STACK: u64 = 0x14_0000;
const AREA: u64 = 0x1000;
const HEAP: u64 = 0x200_0000;

type Change<T> = Box<dyn Fn(&FakeProcess, T)>;

#[derive(Default)]
pub(crate) struct FakeProcess {
    words: RefCell<BTreeMap<u64, u64>>,
    blocks: RefCell<BTreeMap<u64, u64>>,
    used: Cell<u64>,
    /// The blocks that have stacks, each with its own.
    pub(crate) recorded: RefCell<Vec<(u64, &'static str)>>,
    /// Only [`Interrupt::All`] shows it.
    pub(crate) register: Cell<u64>,
    pub(crate) unread_threads: Cell<usize>,
    pub(crate) worst_interrupt: Cell<Option<Interrupt>>,
    /// Runs after each map is made, with the number of maps before.
    pub(crate) after_map: Option<Change<usize>>,
    /// Runs before each read, with its address.
    pub(crate) before_read: Option<Change<u64>>,
    maps: Cell<usize>,
}

impl FakeProcess {
    /// A new block that begins with these words.
    pub(crate) fn block(&self, size: u64, words: &[u64]) -> u64 {
        let start = HEAP + self.used.replace(self.used.get() + size.next_multiple_of(64));
        self.blocks.borrow_mut().insert(start, size);
        self.write(start, words);
        start
    }

    /// The same, with a `stack` as in `main;load`.
    pub(crate) fn named(&self, stack: &'static str, size: u64, words: &[u64]) -> u64 {
        let start = self.block(size, words);
        self.recorded.borrow_mut().push((start, stack));
        start
    }

    pub(crate) fn free(&self, start: u64) {
        self.blocks.borrow_mut().remove(&start);
        self.recorded.borrow_mut().retain(|(own, _)| *own != start);
    }

    pub(crate) fn write(&self, address: u64, words: &[u64]) {
        self.words.borrow_mut().extend((address..).step_by(8).zip(words.iter().copied()));
    }

    pub(crate) fn size_of(&self, start: u64) -> u64 {
        self.blocks.borrow()[&start]
    }
}

impl Memory for FakeProcess {
    fn read(&self, address: u64, into: &mut [u64]) {
        self.before_read.iter().for_each(|change| change(self, address));
        into.fill(0);
        let within: Range<u64> = address..address + 8 * into.len() as u64;
        for (at, word) in self.words.borrow().range(within) {
            into[(at - address) as usize / 8] = *word;
        }
    }
}

impl Process for FakeProcess {
    fn memory(&self) -> &dyn Memory {
        self
    }

    fn map(&self, _limits: &dyn Limits) -> Result<HeapMap> {
        let map = HeapMap::of_blocks(&Vec::from_iter(self.blocks.borrow().clone()));
        let maps = self.maps.replace(self.maps.get() + 1);
        self.after_map.iter().for_each(|change| change(self, maps));
        Ok(map)
    }

    fn roots(&self, _map: &HeapMap, interrupt: Interrupt) -> Result<Roots> {
        self.worst_interrupt.set(self.worst_interrupt.get().max(Some(interrupt)));
        let area = |start: u64| HiddenRange::new(start..start + AREA);
        let kinds = [
            (STATICS, RootKind::Statics),
            (STACK, RootKind::Stack { thread: "main".into() }),
            (DEAD_STACK, RootKind::DeadStack),
        ];
        let values = Vec::from_iter((interrupt == Interrupt::All).then(|| Hidden::new(self.register.get())));
        Ok(Roots {
            areas: kinds.map(|(start, kind)| Root { range: area(start), kind }).into(),
            registers: vec![Registers { thread: "sleeper".into(), values }],
            unread_threads: self.unread_threads.get(),
            code: vec![area(CODE)],
            constants: vec![area(CONSTANTS)],
        })
    }

    fn recorded(&self) -> Vec<Hidden> {
        self.recorded.borrow().iter().map(|(start, _)| Hidden::new(*start)).collect()
    }
}
