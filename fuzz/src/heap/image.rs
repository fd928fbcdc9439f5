//! Made-up memory, and the patches that change it before a scan or in the middle of one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use crate::scan::Memory;

/// In words, of which a system call costs a hundred. This much takes over a tenth of a second.
const MAX_UNCHECKED_WORK: usize = 20_000_000;

#[derive(Default)]
pub(super) struct Image {
    /// By their addresses.
    words: RefCell<BTreeMap<u64, u64>>,
    /// The words that the sound heap has set. Patches name them by their index.
    places: Vec<u64>,
    /// After how many reads, where and what. The next is last.
    later: RefCell<Vec<(u32, u64, u64)>>,
    reads: Cell<u32>,
    /// Since the limits were last checked.
    pub(super) unchecked_work: Cell<usize>,
}

impl Image {
    pub(super) fn write(&mut self, address: u64, words: &[u64]) {
        for (at, &word) in (address..).step_by(8).zip(words) {
            self.words.get_mut().insert(at, word);
            self.places.push(at);
        }
    }

    /// Each has a byte for its kind, one for its time, two for its place, and eight for its value.
    pub(super) fn patch(&mut self, patches: &[u8]) {
        let words = self.words.get_mut();
        let place = |index: u16| self.places[usize::from(index) % self.places.len()];
        for &[kind, time, low, high, ref value @ ..] in patches.as_chunks::<12>().0 {
            let value = u64::from_le_bytes(*value);
            // Small steps are the likeliest.
            let (other, step) =
                (place(value as u16), i64::from((value >> 16) as i16 >> ((value >> 32) % 16)));
            let at = place(u16::from_le_bytes([low, high])) + u64::from(kind.saturating_sub(128) / 16) * 8;
            let word = |at| words.get(&at).copied().unwrap_or(0);
            let new = match kind % 7 {
                0 => value,
                1 => value % 256,
                2 => word(at) ^ 1 << (value % 64),
                3 => word(at).wrapping_add_signed(step * 8),
                4 => word(other),
                5 => at.wrapping_add_signed(step * 8),
                _ => other.wrapping_add_signed(step * 8),
            };
            match time.checked_sub(64) {
                None => _ = words.insert(at, new),
                Some(time) => self.later.get_mut().push((u32::from(time).pow(2) / 32, at, new)),
            }
        }
        self.later.get_mut().sort_by_key(|(reads, ..)| !reads);
    }
}

impl Memory for Image {
    fn read(&self, address: u64, into: &mut [u64]) {
        self.unchecked_work.set(self.unchecked_work.get() + 100 + into.len());
        assert!(self.unchecked_work.get() < MAX_UNCHECKED_WORK, "the limits are not checked");
        let (mut words, reads) = (self.words.borrow_mut(), self.reads.replace(self.reads.get() + 1));
        while let Some((_, at, word)) = self.later.borrow_mut().pop_if(|(time, ..)| *time <= reads) {
            words.insert(at, word);
        }
        into.fill(0);
        for (at, word) in words.range(address..address.saturating_add(8 * into.len() as u64)) {
            into[(at - address) as usize / 8] = *word;
        }
    }

    fn for_each_written(&self, Range { mut start, end }: Range<u64>, visit: &mut dyn FnMut(Range<u64>)) {
        let next_page = |from| Some(self.words.borrow().range(from..).next()?.0 & !4095);
        while let Some(page) = next_page(start).filter(|page| start.max(*page) < end) {
            visit(start.max(page)..end.min(page + 4096));
            start = page + 4096;
        }
    }
}
