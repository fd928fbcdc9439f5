//! Recognizes the two tables of functions that give a block's type away: a trait object's, and a tokio task's.

use hashbrown::HashMap;

use super::{Block, HiddenRange, Memory, Roots};

const MAX_KNOWN: usize = 1 << 13;
/// A task's header has its state, a link for the run queue, and then its vtable.
const TASK_VTABLE_WORD: usize = 2;
/// tokio aligns a task to a cache line or two.
const TASK_ALIGNMENT: u64 = 64;

pub(super) struct Vtables<'a> {
    memory: &'a dyn Memory,
    roots: &'a Roots,
    known: HashMap<u64, Vtable>,
}

#[derive(Clone, Copy)]
enum Vtable {
    None,
    Object { drop: u64, size: u64 },
    Task { poll: u64 },
}

#[inline]
pub(super) fn is_within(ranges: &[HiddenRange], address: u64) -> bool {
    let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return false };
    (first.get().start..last.get().end).contains(&address)
        && ranges[ranges.partition_point(|range| range.get().end <= address)].get().start <= address
}

impl<'a> Vtables<'a> {
    pub(super) fn new(memory: &'a dyn Memory, roots: &'a Roots) -> Self {
        Self { memory, roots, known: HashMap::new() }
    }

    /// The function that drops `block`, if a pointer to it and then `next_word` are a `Box` or an `Arc` of a trait.
    #[inline]
    pub(super) fn drop_of(&mut self, block: Block, next_word: u64) -> Option<u64> {
        let Vtable::Object { drop, size } = self.at(next_word) else { return None };
        (size <= block.size && block.size <= 2 * size + 32).then_some(drop)
    }

    /// The function that polls `block`, if its first `words` are a task's.
    #[inline]
    pub(super) fn poll_of(&mut self, block: Block, words: &[u64]) -> Option<u64> {
        let word = words.get(TASK_VTABLE_WORD).filter(|_| block.start.is_multiple_of(TASK_ALIGNMENT))?;
        if let Vtable::Task { poll } = self.at(*word) { Some(poll) } else { None }
    }

    #[inline]
    fn at(&mut self, address: u64) -> Vtable {
        if !address.is_multiple_of(8) || !is_within(&self.roots.constants, address) {
            return Vtable::None;
        }
        self.known.get(&address).copied().unwrap_or_else(|| self.read(address))
    }

    #[cold]
    fn read(&mut self, address: u64) -> Vtable {
        let mut words = [0; 12];
        self.memory.read(address, &mut words);
        let functions = words.iter().take_while(|&&word| is_within(&self.roots.code, word)).count();
        let is_offset = |word: &u64| (16..1 << 30).contains(word) && word.is_multiple_of(8);
        let vtable = match (functions, words) {
            (1, [drop, size, align, ..])
                if align.is_power_of_two() && size < 1 << 40 && size % align == 0 =>
            {
                Vtable::Object { drop, size }
            }
            // After its functions come the offsets of the task's trailer, scheduler and ID.
            (6..=9, [poll, ..]) if words[functions..functions + 3].iter().all(is_offset) => {
                Vtable::Task { poll }
            }
            _ => Vtable::None,
        };
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(address, vtable);
        vtable
    }
}
