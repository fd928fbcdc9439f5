//! A bounded set that numbers its members. It takes no lock, allocates nothing and forgets nothing.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::hash::mix;
use crate::region::Region;

/// A member is a 64-bit key and any number of words. Where the key is a hash of the words, two members
/// could share one; in the largest set here, the chance that any two do is one in two billion.
pub(crate) struct Interner {
    /// Open addressing, never more than half full. A slot holds a member's number, or zero.
    slots: Region<AtomicU32>,
    /// The key, then the first word's index and the word count.
    members: Region<[AtomicU64; 2]>,
    words: Region<AtomicU32>,
    last_member: AtomicUsize,
    used_words: AtomicUsize,
}

impl Interner {
    /// Members are numbered from 1 up to, and not including, `capacity`, which is a power of two.
    pub(crate) fn new(capacity: usize, words: usize) -> Option<Self> {
        Some(Self {
            slots: Region::new(2 * capacity)?,
            members: Region::new(capacity)?,
            words: Region::new(words.max(1))?,
            last_member: AtomicUsize::new(0),
            used_words: AtomicUsize::new(0),
        })
    }

    #[inline]
    pub(crate) fn find(&self, key: u64) -> Option<u32> {
        let mut held = self.probe(key).map(|slot| slot.load(Acquire)).take_while(|&id| id != 0);
        held.find(|&id| self.key(id) == key)
    }

    /// `None` if the key is new and the set is full, or one of its words is `None`.
    #[inline]
    pub(crate) fn find_or_add(
        &self,
        key: u64,
        words: impl ExactSizeIterator<Item = Option<u32>>,
    ) -> Option<u32> {
        self.find(key).or_else(|| self.add(key, words))
    }

    fn add(&self, key: u64, words: impl ExactSizeIterator<Item = Option<u32>>) -> Option<u32> {
        let count = words.len();
        let first = reserve(&self.used_words, count, self.words.len())?;
        let id = reserve(&self.last_member, 1, self.members.len() - 1)? + 1;
        for (cell, word) in self.words[first..first + count].iter().zip(words) {
            cell.store(word?, Relaxed);
        }
        self.members[id][0].store(key, Relaxed);
        self.members[id][1].store((first as u64) << 32 | count as u64, Relaxed);
        // If another thread adds the same key first, its number wins and this one is never used.
        self.probe(key).find_map(|slot| match slot.compare_exchange(0, id as u32, AcqRel, Acquire) {
            Ok(_) => Some(id as u32),
            Err(held) => (self.key(held) == key).then_some(held),
        })
    }

    #[inline]
    fn probe(&self, key: u64) -> impl Iterator<Item = &AtomicU32> {
        let (first, mask) = (mix(key) as usize, self.slots.len() - 1);
        (0..=mask).map(move |step| &self.slots[first.wrapping_add(step) & mask])
    }

    /// The highest number given out.
    pub(crate) fn len(&self) -> usize {
        self.last_member.load(Relaxed)
    }

    #[inline]
    pub(crate) fn key(&self, id: u32) -> u64 {
        self.members[id as usize][0].load(Relaxed)
    }

    /// Number zero has none.
    pub(crate) fn words(&self, id: u32) -> impl ExactSizeIterator<Item = u32> {
        let place = self.members[id as usize][1].load(Relaxed);
        self.words[(place >> 32) as usize..][..place as u32 as usize].iter().map(|word| word.load(Relaxed))
    }
}

fn reserve(used: &AtomicUsize, count: usize, limit: usize) -> Option<usize> {
    used.fetch_update(Relaxed, Relaxed, |used| Some(used + count).filter(|&end| end <= limit)).ok()
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests {
    use super::*;

    fn add(set: &Interner, key: u32) -> Option<u32> {
        set.find_or_add(key.into(), [Some(key), Some(key + 1)].into_iter())
    }

    #[test]
    fn racing_threads_agree_on_every_number() {
        let set = Interner::new(1 << 14, 1 << 15).unwrap();
        let number_all = || (0..2_000).map(|key| add(&set, key).unwrap()).collect::<Vec<_>>();
        let answers =
            std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(number_all)).map(|t| t.join().unwrap()));
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        for (key, &id) in (0..).zip(&answers[0]) {
            assert!(set.words(id).eq([key, key + 1]));
        }
    }

    #[test]
    fn a_full_set_refuses_new_keys_and_keeps_the_old() {
        for (set, capacity) in [(Interner::new(8, 100).unwrap(), 7), (Interner::new(64, 10).unwrap(), 5)] {
            assert_eq!((0..20).filter_map(|key| add(&set, key)).count(), capacity);
            assert_eq!(add(&set, 0), Some(1));
        }
    }
}
