//! What the scan knows of each block, in three bytes.

use super::{HeapMap, Limits};
use crate::error::{Error, Result};

/// How far a pointer is trusted to be the one that holds its block, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The block's only referrer, or of a kind that often is.
    Owner = 1,
    Static,
    /// From a single struct, to the start of a block that has several referrers. So are the next four.
    Shared,
    /// From a block of its own size, along a list. Or from a table of the list's members.
    Link,
    /// From one of many blocks, and of a kind whose pointers each have a block to themselves.
    Exclusive,
    /// From one of many blocks, of which some are sure to have stale words.
    Crowd,
    /// From memory that is full of unused words: a thread's, a task or a buffer.
    Loose,
    /// Into the middle of a block that has several referrers, as a waiter's link is.
    Interior,
    /// Into the middle of a list. If it is stale and came first, it would take the rest of the list.
    IntoList,
    /// From memory of which nothing is known.
    Unknown,
    /// The block has another referrer, which looks like its owner.
    Doubtful,
    /// From a vector's spare capacity, or from a table's empty bucket.
    Spare,
    /// No pointer at all, as far as the scan has seen.
    Lost,
}

impl Rank {
    pub(super) const ALL: [Self; 13] = [
        Self::Owner,
        Self::Static,
        Self::Shared,
        Self::Link,
        Self::Exclusive,
        Self::Crowd,
        Self::Loose,
        Self::Interior,
        Self::IntoList,
        Self::Unknown,
        Self::Doubtful,
        Self::Spare,
        Self::Lost,
    ];
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    /// First the kind of its likeliest owner, and once it has a rank, its node.
    tag: [u8; 2],
    /// Its [`Rank`], its [`Referrers`], and flags.
    bits: u8,
}

/// Who points to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Referrers {
    /// One at most.
    Sole,
    Several,
    /// Several, of which one looks like its owner.
    Owner,
    /// Two of its own size, and perhaps others. It is a member of a list or a tree that is linked both ways.
    Neighbours,
}

#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// It was entered from its node's parent, and not from its own list or tree. Until it has a rank, a block
    /// of its own size points to it.
    Head = 0x40,
    /// It has been read, and is counted in its node. While referrers are counted, it has one.
    Done = 0x80,
}

/// So many words are worth a [`State::fetch`] at once.
pub(super) const FETCH_WORDS: usize = 256;
const RANK_BITS: u8 = 0x0f;
const REFERRER_BITS: u8 = 0x30;

impl State {
    pub(super) fn for_blocks(count: u32, limits: &dyn Limits) -> Result<Vec<Self>> {
        limits.reserve(u64::from(count) * size_of::<Self>() as u64)?;
        let mut states = Vec::new();
        states.try_reserve_exact(count as usize).map_err(|_| Error::busy("there is no memory for a scan"))?;
        states.resize(count as usize, Self::default());
        Ok(states)
    }

    #[inline]
    pub(super) fn tag(self) -> u16 {
        u16::from_ne_bytes(self.tag)
    }

    #[inline]
    pub(super) fn set_tag(&mut self, tag: u16) {
        self.tag = tag.to_ne_bytes();
    }

    #[inline]
    pub(super) fn is(self, flag: Flag) -> bool {
        self.bits & flag as u8 != 0
    }

    #[inline]
    pub(super) fn set(&mut self, flag: Flag, is_set: bool) {
        self.bits = if is_set { self.bits | flag as u8 } else { self.bits & !(flag as u8) };
    }

    #[inline]
    pub(super) fn referrers(self) -> Referrers {
        let all = [Referrers::Sole, Referrers::Several, Referrers::Owner, Referrers::Neighbours];
        all[usize::from((self.bits & REFERRER_BITS) >> 4)]
    }

    #[inline]
    pub(super) fn set_referrers(&mut self, referrers: Referrers) {
        self.bits = self.bits & !REFERRER_BITS | (referrers as u8) << 4;
    }

    /// Brings the states that `words` point to into the cache, and what `also` reads for a block's number. Loads
    /// overlap only between branches that are foreseen, so each step has a loop of its own.
    #[inline(never)]
    pub(super) fn fetch(
        states: &[Self],
        map: &HeapMap,
        words: &[u64; FETCH_WORDS],
        also: impl Fn(u32) -> u8,
    ) {
        let (mut found, mut count) = ([0; FETCH_WORDS], 0);
        for &word in words {
            found[count % FETCH_WORDS] = word;
            count += usize::from(map.may_have(word));
        }
        let found = &mut found[..count];
        found.iter_mut().for_each(|word| *word = map.slot_at(*word).map_or(0, |block| block.id.into()));
        let of = |id: u32| {
            states.get(id as usize).map_or(0, |state| state.bits) ^ u8::from(map.is_live(id)) ^ also(id)
        };
        std::hint::black_box(found.iter().fold(0, |all, &id| all ^ of(id as u32)));
    }

    #[inline]
    pub(super) fn has_rank(self, rank: Rank) -> bool {
        self.bits & RANK_BITS == rank as u8
    }

    #[inline]
    pub(super) fn rank(self) -> Option<Rank> {
        Rank::ALL.get(usize::from(self.bits & RANK_BITS).wrapping_sub(1)).copied()
    }

    #[inline]
    pub(super) fn set_rank(&mut self, rank: Option<Rank>) {
        self.bits = self.bits & !RANK_BITS | rank.map_or(0, |rank| rank as u8);
    }
}
