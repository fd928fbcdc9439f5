//! Which stops get a witness: each fingerprint backs off, and all of them share a store of tokens.
//!
//! Threads race here without a lock. The worst that comes of it is a witness too many or too few.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

const ROWS: usize = 1 << 10;
const SLOTS_PER_ROW: usize = 8;

/// A fingerprint is new for this many witnesses. After that, it waits twice as long for each.
const WHILE_NEW: u8 = 4;
const MAX_DOUBLINGS: u8 = 12;
/// A fingerprint that has stayed away for this many ticks is new again.
const LONG_ABSENCE: u32 = 2 << MAX_DOUBLINGS;

/// A candidate earns one credit in each of two pools.
const TOKEN: i32 = 20;
/// Of either amount, half is kept for new fingerprints.
const MAX_CREDIT: i32 = 2048 * TOKEN;
const BURST_CREDIT: i32 = 16_384 * TOKEN;

/// Set in every tag, so that no slot is empty by chance, or looks like a pointer.
const IS_USED: u32 = 1 << 23;

pub(super) struct Pool {
    rows: [Row; ROWS],
    credit: AtomicI32,
}

/// A slot has 24 bits of tag, 8 that count the witnesses, and 32 for the tick of the last.
#[repr(align(64))]
struct Row([AtomicU64; SLOTS_PER_ROW]);

#[inline(always)]
fn ticks_to_wait(count: u8) -> u32 {
    if count < WHILE_NEW { 0 } else { 1 << (count - WHILE_NEW) }
}

impl Pool {
    pub(super) const fn new() -> Self {
        Self {
            rows: [const { Row([const { AtomicU64::new(0) }; SLOTS_PER_ROW]) }; ROWS],
            credit: AtomicI32::new(0),
        }
    }

    /// Plain loops, since each adapter of an iterator is a frame on the host's stack in a debug build.
    #[inline]
    pub(super) fn admits(&self, fingerprint: u64, now: u32, is_burst: bool) -> bool {
        let (row, tag) = (&self.rows[fingerprint as usize % ROWS], (fingerprint >> 40) as u32 | IS_USED);
        let mut index = 0;
        while index < SLOTS_PER_ROW {
            let word = row.0[index].load(Relaxed);
            if (word >> 40) as u32 == tag {
                let (count, waited) = ((word >> 32) as u8, now.wrapping_sub(word as u32));
                // Another thread may have seen a later tick.
                let waited = if waited > u32::MAX - LONG_ABSENCE { 0 } else { waited };
                let count = if waited >= LONG_ABSENCE { 0 } else { count };
                return waited >= ticks_to_wait(count) && self.take(&row.0[index], tag, count, now, is_burst);
            }
            index += 1;
        }
        self.take(row.stalest(now), tag, 0, now, is_burst)
    }

    #[cold]
    fn take(&self, slot: &AtomicU64, tag: u32, count: u8, now: u32, is_burst: bool) -> bool {
        let is_new = count < WHILE_NEW;
        let reserve = if is_burst { BURST_CREDIT / 2 } else { MAX_CREDIT / 2 };
        let is_paid = self.credit.load(Relaxed) >= TOKEN + if is_new { 0 } else { reserve };
        if is_paid {
            self.credit.fetch_sub(TOKEN, Relaxed);
        }
        // A hot one backs off even without a token, or it would seem to have been away.
        if is_paid || !is_new {
            let count = if count < WHILE_NEW + MAX_DOUBLINGS { count + 1 } else { count };
            slot.store(u64::from(tag) << 40 | u64::from(count) << 32 | u64::from(now), Relaxed);
        }
        is_paid
    }

    #[inline]
    pub(super) fn earn(&self) {
        if self.credit.load(Relaxed) < MAX_CREDIT {
            self.credit.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn begin_burst(&self) {
        self.credit.store(BURST_CREDIT, Relaxed);
    }

    pub(super) fn end_burst(&self) {
        if self.credit.load(Relaxed) > MAX_CREDIT {
            self.credit.store(MAX_CREDIT, Relaxed);
        }
    }

    pub(super) fn forget(&self) {
        // A page that is only read takes no memory.
        for slot in self.rows.iter().flat_map(|row| &row.0).filter(|slot| slot.load(Relaxed) != 0) {
            slot.store(0, Relaxed);
        }
    }
}

impl Row {
    /// An empty slot, or else the one that is longest overdue.
    #[cold]
    fn stalest(&self, now: u32) -> &AtomicU64 {
        let (mut index, mut stalest, mut longest) = (0, 0, i64::MIN);
        while index < SLOTS_PER_ROW {
            let word = self.0[index].load(Relaxed);
            if word == 0 {
                return &self.0[index];
            }
            let overdue =
                i64::from(now.wrapping_sub(word as u32)) - i64::from(ticks_to_wait((word >> 32) as u8));
            if overdue > longest {
                (stalest, longest) = (index, overdue);
            }
            index += 1;
        }
        &self.0[stalest]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    /// The witnesses among `stops` that go round `kinds` fingerprints. One stop in 16 is a candidate and a tick.
    fn run(pool: &Pool, now: &mut u32, stops: u64, kinds: u64, is_burst: bool) -> usize {
        let is_admitted = |stop: &u64| {
            if stop.is_multiple_of(16) {
                *now = now.wrapping_add(1);
                pool.earn();
            }
            pool.admits(mix(mix(stop % kinds)), *now, is_burst)
        };
        (0..stops).filter(is_admitted).count()
    }

    #[test]
    fn a_hot_fingerprint_backs_off_and_is_new_again_after_a_long_absence() {
        let (pool, mut now) = (Pool::new(), u32::MAX - 1000);
        pool.begin_burst();
        assert_eq!(run(&pool, &mut now, 16 << MAX_DOUBLINGS, 1, true), 16);
        assert_eq!(run(&pool, &mut now, 48 << MAX_DOUBLINGS, 1, true), 3);
        now += LONG_ABSENCE;
        assert_eq!(run(&pool, &mut now, 16, 1, true), WHILE_NEW.into());
    }

    #[test]
    fn hot_fingerprints_leave_tokens_for_new_ones() {
        for (is_burst, kinds) in [(true, 1500), (false, 300)] {
            let (pool, mut now) = (Pool::new(), 0);
            pool.begin_burst();
            if !is_burst {
                pool.credit.store(MAX_CREDIT + kinds as i32 * TOKEN, Relaxed);
            }
            run(&pool, &mut now, 1 << 18, kinds, is_burst);
            assert!((1..=1000).all(|kind| pool.admits(mix(mix(kind << 32)), now, is_burst)));
        }
    }

    #[test]
    fn however_many_fingerprints_there_are_the_tokens_bound_the_witnesses() {
        let (pool, stops) = (Pool::new(), 320_000);
        pool.begin_burst();
        pool.end_burst();
        assert_eq!(run(&pool, &mut 0, stops, u64::MAX, false), 2048 + stops as usize / 16 / 20 - 1);
    }
}
