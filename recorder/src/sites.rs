//! Sites: each distinct stack, thread name and span path, with its totals.
//!
//! # Invariants
//!
//! - A site is idle while nothing holds it. Only idle sites are evicted, so a block's site keeps its number.
//! - Idle sites are kept for their cumulative totals, within a count and a size of their own. However many
//!   have come and gone, they leave room for a new one.
//! - The sum of the cumulative totals never falls: those of an evicted site go to [`SiteId::EVICTED`].

use crate::chunks::{Chunks, List};
use crate::origin::{Caller, Origin};
use crate::region::Plain;
use crate::table::Table;
use crate::tags::ThreadName;

/// At one sample in 512 KiB, only a heap of over 100 GiB can hold this many.
const MAX_SITES: usize = 1 << 18;
const MAX_IDLE_SITES: usize = 1 << 15;
const MIN_IDLE_BYTES: usize = 256 << 10;
const MAX_IDLE_BYTES: usize = 8 << 20;
/// Of this many idle sites, the one that has allocated least is evicted.
const CANDIDATES: usize = 8;

/// Stands for one stack, on threads of one name, in one span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(u32);

/// What the table's owner counts for a site.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    /// Objects and bytes ever allocated.
    pub(crate) ever: [u64; 2],
    /// Objects and bytes that are live.
    pub(crate) live: [u64; 2],
    /// The live bytes at the tracker's last report.
    pub(crate) reported: u64,
}

#[derive(Clone, Copy)]
struct Site {
    key: u64,
    totals: Totals,
    origin: List,
    holders: u32,
}

// SAFETY: a site holds only integers.
unsafe impl Plain for Site {}

impl Site {
    fn bytes(&self) -> usize {
        Table::<Self, MAX_SITES>::BYTES_PER_MEMBER + self.origin.bytes()
    }
}

pub(crate) struct Sites {
    table: Table<Site, MAX_SITES>,
    origins: Chunks,
    overflow: Totals,
    evicted: Totals,
    idle_count: usize,
    idle_bytes: usize,
    max_idle_bytes: usize,
    /// Of all sites, idle or not.
    bytes: usize,
    pub(crate) max_bytes: usize,
    /// Goes round the table in search of sites to evict.
    hand: u32,
}

impl SiteId {
    /// Stands for every site that found the table full of others that hold memory.
    pub const OVERFLOW: Self = Self(0);
    /// Stands for the past of the sites that gave way.
    pub const EVICTED: Self = Self(u32::MAX);
}

impl Sites {
    pub(crate) const fn new() -> Self {
        let none = Totals { ever: [0; 2], live: [0; 2], reported: 0 };
        Self {
            table: Table::new(),
            origins: Chunks::new(),
            overflow: none,
            evicted: none,
            idle_count: 0,
            idle_bytes: 0,
            max_idle_bytes: MAX_IDLE_BYTES,
            bytes: 0,
            max_bytes: usize::MAX,
            hand: 0,
        }
    }

    /// From now on, idle sites give way once they have grown by `bytes`, or have reached their usual size.
    pub(crate) fn limit_growth(&mut self, bytes: usize) {
        self.max_idle_bytes = self.idle_bytes.saturating_add(bytes).clamp(MIN_IDLE_BYTES, MAX_IDLE_BYTES);
    }

    /// The caller's site, which stays until [`Self::release`].
    #[inline]
    pub(crate) fn find_and_hold(&mut self, caller: &mut Caller<'_>, may_evict: bool) -> SiteId {
        let site =
            self.find(caller.key()).or_else(|| self.add(caller, may_evict)).map_or(SiteId::OVERFLOW, SiteId);
        self.hold(site);
        site
    }

    #[inline]
    pub(crate) fn hold(&mut self, site: SiteId) {
        if site != SiteId::OVERFLOW {
            let site = &mut self.table[site.0];
            if site.holders == 0 {
                (self.idle_count, self.idle_bytes) = (self.idle_count - 1, self.idle_bytes - site.bytes());
            }
            site.holders += 1;
        }
    }

    #[inline]
    pub(crate) fn release(&mut self, site: SiteId) {
        if site != SiteId::OVERFLOW {
            let site = &mut self.table[site.0];
            site.holders -= 1;
            if site.holders == 0 {
                (self.idle_count, self.idle_bytes) = (self.idle_count + 1, self.idle_bytes + site.bytes());
            }
        }
    }

    /// `site` is held.
    #[inline]
    pub(crate) fn totals_mut(&mut self, site: SiteId) -> &mut Totals {
        if site == SiteId::OVERFLOW { &mut self.overflow } else { &mut self.table[site.0].totals }
    }

    /// The site at `place`, if there is one. Places count from zero up to [`Self::places`].
    pub(crate) fn at(&self, place: u32) -> Option<(SiteId, Totals)> {
        match place {
            0 => Some((SiteId::OVERFLOW, self.overflow)),
            1 => Some((SiteId::EVICTED, self.evicted)),
            _ => self.table.get(place - 1).map(|site| (SiteId(place - 1), site.totals)),
        }
    }

    pub(crate) fn places(&self) -> u32 {
        self.table.last_id() + 2
    }

    pub(crate) fn read(&self, site: SiteId, into: &mut Origin) {
        into.read(&self.origins, self.table.get(site.0).map(|site| site.origin).unwrap_or_default());
    }

    #[inline]
    fn find(&self, key: u64) -> Option<u32> {
        self.table.find(key as u32, |site| site.key == key)
    }

    #[cold]
    fn add(&mut self, caller: &mut Caller<'_>, may_evict: bool) -> Option<u32> {
        // Many threads multiply the sites. When the table runs short, stacks matter more than thread names.
        if self.table.len() - self.idle_count > MAX_SITES / 2 {
            caller.tags.thread = ThreadName::OTHER;
            if let Some(id) = self.find(caller.key()) {
                return Some(id);
            }
        }
        // Two for one, so that an excess goes away.
        for _ in 0..2 {
            if may_evict && (self.idle_count >= MAX_IDLE_SITES || self.idle_bytes > self.max_idle_bytes) {
                self.evict();
            }
        }
        loop {
            if let Some(id) = self.insert(caller) {
                return Some(id);
            }
            (may_evict && self.idle_count > 0).then(|| self.evict())?;
        }
    }

    fn insert(&mut self, caller: &Caller<'_>) -> Option<u32> {
        let (key, mut origin) = (caller.key(), List::default());
        let written = caller.write(|word| self.origins.push(&mut origin, word));
        let site = Site { key, totals: Totals::default(), origin, holders: 0 };
        let fitting = written.filter(|()| self.bytes + site.bytes() <= self.max_bytes);
        let Some(id) = fitting.and_then(|()| self.table.insert(key as u32, site)) else {
            self.origins.free(origin);
            return None;
        };
        (self.idle_count, self.idle_bytes) = (self.idle_count + 1, self.idle_bytes + site.bytes());
        self.bytes += site.bytes();
        Some(id)
    }

    /// There is an idle site.
    fn evict(&mut self) {
        let (mut smallest, mut seen) = ((u64::MAX, u32::MAX), 0);
        while seen < CANDIDATES.min(self.idle_count) {
            self.hand = self.hand % self.table.last_id() + 1;
            if let Some(site) = self.table.get(self.hand).filter(|site| site.holders == 0) {
                (smallest, seen) = (smallest.min((site.totals.ever[1], self.hand)), seen + 1);
            }
        }
        let site = self.table.remove(smallest.1);
        self.origins.free(site.origin);
        self.bytes -= site.bytes();
        (self.idle_count, self.idle_bytes) = (self.idle_count - 1, self.idle_bytes - site.bytes());
        for (sum, amount) in self.evicted.ever.iter_mut().zip(site.totals.ever) {
            *sum = sum.wrapping_add(amount);
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests {
    use super::*;

    fn stack(seed: u64, depth: u64) -> Vec<u64> {
        (1..=depth).map(|frame| 0x1000 + seed * frame).collect()
    }

    fn allocate(sites: &mut Sites, mut stack: Vec<u64>, bytes: u64) -> SiteId {
        crate::unwind::modules::prepare(false);
        let site = sites.find_and_hold(&mut Caller::here(&mut stack), true);
        sites.totals_mut(site).ever[1] += bytes;
        site
    }

    #[test]
    fn idle_sites_give_way_while_held_and_large_ones_stay_and_the_total_is_kept() {
        for (count, depth) in [(40_000, 3), (12_000, 120)] {
            let mut sites = Sites::new();
            let [held, large] =
                [(1, 1), (2, 1000)].map(|(seed, bytes)| allocate(&mut sites, stack(seed, depth), bytes));
            sites.release(large);
            for seed in 3..count {
                let site = allocate(&mut sites, stack(seed, depth), 1);
                sites.release(site);
            }
            let late = allocate(&mut sites, stack(count, depth), 1);
            assert!(sites.evicted.ever[1] > 0 && sites.overflow.ever[1] == 0);
            assert!(sites.idle_count <= MAX_IDLE_SITES && sites.idle_bytes <= MAX_IDLE_BYTES + 2000);
            let all = (0..sites.places()).filter_map(|place| sites.at(place));
            assert_eq!(all.map(|(_, totals)| totals.ever[1]).sum::<u64>(), count + 999);
            for (site, seed) in [(held, 1), (large, 2), (late, count)] {
                let mut origin = Origin::default();
                sites.read(site, &mut origin);
                assert_eq!(Vec::from_iter(origin.stack()), stack(seed, depth));
            }
        }
    }

    #[test]
    fn near_the_limit_idle_sites_give_way_sooner() {
        let mut sites = Sites::new();
        sites.limit_growth(1 << 20);
        for seed in 0..10_000 {
            let site = allocate(&mut sites, stack(seed, 30), 1);
            sites.release(site);
        }
        assert_eq!((sites.bytes >> 16, sites.overflow.ever[1]), (16, 0));
    }

    #[test]
    fn a_table_full_of_held_sites_overflows_until_one_is_released() {
        let mut sites = Sites::new();
        let held: Vec<SiteId> =
            (0..MAX_SITES as u64).map(|seed| allocate(&mut sites, stack(seed, 1), 1)).collect();
        assert_eq!(held.iter().position(|&site| site == SiteId::OVERFLOW), Some(MAX_SITES - 1));
        sites.release(held[7]);
        assert_eq!(allocate(&mut sites, stack(1, 2), 1), held[7]);
    }
}
