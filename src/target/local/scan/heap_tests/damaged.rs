//! Memory in which some words are wrong.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use fastrand::Rng;

use crate::error::{Error, Result};
use crate::scan::{Limits, Memory};

/// Also the limits of a walk, as nonsense may describe a heap of any size.
pub(super) struct Damaged<'a> {
    memory: &'a dyn Memory,
    rng: RefCell<Rng>,
    /// One in so many of the words that are not zero.
    rarity: u32,
    bytes_left: Cell<u64>,
    checks_left: Cell<u64>,
}

impl<'a> Damaged<'a> {
    pub(super) fn new(memory: &'a dyn Memory, seed: u64) -> Self {
        let (rng, rarity) = (Rng::with_seed(seed).into(), [1, 5, 30, 300][seed as usize % 4]);
        Self { memory, rng, rarity, bytes_left: Cell::new(8 << 20), checks_left: Cell::new(2000) }
    }
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, into: &mut [u64]) {
        assert!(address.is_multiple_of(8));
        self.memory.read(address, into);
        let (mut rng, mut last) = (self.rng.borrow_mut(), address);
        for word in into.iter_mut().filter(|word| **word != 0) {
            let right = *word;
            if rng.u32(..self.rarity) == 0 {
                let flipped = right ^ 1 << rng.u32(..64);
                *word =
                    [0, u64::MAX, !15, rng.u64(..), rng.u64(..4096), flipped, last, address][rng.usize(..8)];
            }
            last = right;
        }
    }

    fn for_each_written(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>)) {
        self.memory.for_each_written(range, visit);
    }
}

fn spend(left: &Cell<u64>, amount: u64) -> Result<()> {
    left.get().checked_sub(amount).map(|rest| left.set(rest)).ok_or_else(|| Error::busy("Over the limit."))
}

impl Limits for Damaged<'_> {
    fn reserve(&self, bytes: u64) -> Result<()> {
        spend(&self.bytes_left, bytes)
    }

    fn check(&self) -> Result<()> {
        spend(&self.checks_left, 1)
    }
}
