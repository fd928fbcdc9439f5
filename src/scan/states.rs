//! What the scan knows of each block, in three bytes.

use super::Limits;
use crate::error::{Error, Result};

/// How far a pointer is trusted to be the one that holds its block, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The block's only referrer, or of a kind that often is.
    Owner = 1,
    Static,
    /// To the start of a block that has several referrers.
    Shared,
    Interior,
    /// To a block with several referrers, from memory with many unused words: a thread's, a task or a buffer.
    Loose,
    /// The same, from a block of its own size: along a list. A table that points to all its members comes first.
    Link,
    /// From loose memory to a member of a list. If it is stale and came first, it would take the whole list.
    LooseToList,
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
    pub(super) const ALL: [Self; 11] = [
        Self::Owner,
        Self::Static,
        Self::Shared,
        Self::Interior,
        Self::Loose,
        Self::Link,
        Self::LooseToList,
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
    /// The rank is in the low half.
    bits: u8,
}

#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// It has more than one referrer.
    Shared = 0x10,
    /// While referrers are counted, it has any. After that, one of several looks like its owner.
    Owned = 0x20,
    /// Until it has a rank, a block of its own size points to it. After that, it was entered from its node's parent,
    /// and not from its own list or tree.
    Head = 0x40,
    /// It has been read, and is counted in its node.
    Done = 0x80,
}

const RANK_BITS: u8 = 0x0f;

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
