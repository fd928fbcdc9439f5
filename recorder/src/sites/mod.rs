//! Sites: each distinct stack, thread name and span path, with its totals.
//!
//! # Invariants
//!
//! - A site is idle while nothing holds it. Only idle sites are evicted, so a block's site keeps its number.
//! - Idle sites are kept for their cumulative totals, within a count and a size of their own. However many
//!   have come and gone, they leave room for a new one.
//! - The sum of the cumulative totals never falls: those of an evicted site go to [`SiteId::EVICTED`].
//! - An idle site with a share of the peak is outside that count and size, until there is a higher peak. It gives
//!   way only in a full table, and its share then goes to [`SiteId::EVICTED`] too.

use crate::chunks::{Chunks, List};
use crate::origin::{Caller, Origin};
use crate::peak::{Peaks, Shares};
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
    shares: Shares,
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
    /// The idle sites that have a share of the peak. They are not in `idle_count` and `idle_bytes`.
    kept_count: usize,
    kept_bytes: usize,
    pub(crate) peaks: Peaks,
    /// Of all sites, idle or not.
    bytes: usize,
    pub(crate) max_bytes: usize,
    /// Goes round the table in search of sites to evict.
    hand: u32,
    /// Goes round it in search of idle sites that only had witnesses.
    broom: u32,
}

impl SiteId {
    /// Stands for every site that found the table full of others that hold memory.
    pub const OVERFLOW: Self = Self(0);
    /// Stands for the past of the sites that gave way.
    pub const EVICTED: Self = Self(u32::MAX);
}

impl Sites {
    pub(crate) const fn new() -> Self {
        let none = Totals { ever: [0; 2], live: [0; 2], reported: 0, shares: Shares::NONE };
        Self {
            table: Table::new(),
            origins: Chunks::new(),
            overflow: none,
            evicted: none,
            idle_count: 0,
            idle_bytes: 0,
            max_idle_bytes: MAX_IDLE_BYTES,
            kept_count: 0,
            kept_bytes: 0,
            peaks: Peaks::new(),
            bytes: 0,
            max_bytes: usize::MAX,
            hand: 0,
            broom: 0,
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
            if self.table[site.0].holders == 0 {
                self.count_idle(site.0, -1);
            }
            self.table[site.0].holders += 1;
        }
    }

    #[inline]
    pub(crate) fn release(&mut self, site: SiteId) {
        if site != SiteId::OVERFLOW {
            self.table[site.0].holders -= 1;
            if self.table[site.0].holders == 0 {
                self.count_idle(site.0, 1);
            }
        }
    }

    /// Of the site's origin. Its number would spread sites badly, since the last to be freed is the next to be used.
    pub(crate) fn hash(&self, site: SiteId) -> usize {
        self.table.get(site.0).map_or(0, |site| site.key as usize)
    }

    /// Removes `site` if it is idle, and is in no total: it only ever had witnesses.
    pub(crate) fn remove_if_unsampled(&mut self, site: SiteId) {
        let is_unsampled = |site: &Site| site.totals.ever == [0; 2] && self.share_of_peak(site) == [0; 2];
        if self.table.get(site.0).is_some_and(|site| site.holders == 0 && is_unsampled(site)) {
            self.remove(site.0);
        }
    }

    /// Does so for the next few sites. Each witness can leave one behind, so they go faster than they come.
    pub(crate) fn sweep_unsampled(&mut self) {
        for _ in 0..4 {
            self.broom = self.broom % self.table.last_id().max(1) + 1;
            self.remove_if_unsampled(SiteId(self.broom));
        }
    }

    /// Counts a site among the idle ones, or with a `step` of -1 no longer.
    #[inline]
    fn count_idle(&mut self, id: u32, step: isize) {
        let site = &self.table[id];
        let (count, bytes) = if self.share_of_peak(site)[1] > 0 {
            (&mut self.kept_count, &mut self.kept_bytes)
        } else {
            (&mut self.idle_count, &mut self.idle_bytes)
        };
        *count = count.wrapping_add_signed(step);
        *bytes = bytes.wrapping_add_signed(step * site.bytes() as isize);
    }

    #[inline]
    fn share_of_peak(&self, site: &Site) -> [u64; 2] {
        self.peaks.share(site.totals.live, &site.totals.shares)
    }

    /// Adds to the live totals of `site`, which is held, and follows the peak. `change` wraps to subtract.
    #[inline]
    pub(crate) fn change_live(&mut self, site: SiteId, change: [u64; 2]) {
        let totals =
            if site == SiteId::OVERFLOW { &mut self.overflow } else { &mut self.table[site.0].totals };
        if self.peaks.change(&mut totals.live, &mut totals.shares, change) {
            self.let_old_peak_go();
        }
    }

    /// `site` is held.
    #[inline]
    pub(crate) fn add_ever(&mut self, site: SiteId, amounts: [u64; 2]) {
        let ever = &mut self.totals_mut(site).ever;
        *ever = [ever[0].wrapping_add(amounts[0]), ever[1].wrapping_add(amounts[1])];
    }

    /// Makes the present the peak.
    pub(crate) fn restart_peak(&mut self) {
        self.peaks.restart();
        self.let_old_peak_go();
    }

    /// No idle site has a share of a peak that has just been reached.
    #[inline]
    fn let_old_peak_go(&mut self) {
        self.idle_count += std::mem::take(&mut self.kept_count);
        self.idle_bytes += std::mem::take(&mut self.kept_bytes);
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

    /// What the site at `place` held at the peak that is pinned.
    pub(crate) fn pinned_share_at(&self, place: u32) -> Option<(SiteId, [u64; 2])> {
        self.at(place).map(|(site, totals)| (site, self.peaks.pinned_share(totals.live, &totals.shares)))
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
        if self.table.len() - self.idle_count - self.kept_count > MAX_SITES / 2 {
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
            (may_evict && self.idle_count + self.kept_count > 0).then(|| self.evict())?;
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
        self.count_idle(id, 1);
        self.bytes += site.bytes();
        Some(id)
    }

    /// There is an idle site.
    fn evict(&mut self) {
        let (mut smallest, mut seen) = ((u64::MAX, u64::MAX, u32::MAX), 0);
        let spares_peak = self.idle_count > 0;
        while seen < CANDIDATES.min(if spares_peak { self.idle_count } else { self.kept_count }) {
            self.hand = self.hand % self.table.last_id() + 1;
            if let Some(site) = self.table.get(self.hand).filter(|site| site.holders == 0) {
                let [_, share] = self.share_of_peak(site);
                if share == 0 || !spares_peak {
                    (smallest, seen) = (smallest.min((share, site.totals.ever[1], self.hand)), seen + 1);
                }
            }
        }
        self.remove(smallest.2);
    }

    /// The site is idle.
    fn remove(&mut self, id: u32) {
        self.count_idle(id, -1);
        let site = self.table.remove(id);
        self.origins.free(site.origin);
        self.bytes -= site.bytes();
        let share = self.share_of_peak(&site);
        self.peaks.inherit(&mut self.evicted.shares, share);
        for (sum, amount) in self.evicted.ever.iter_mut().zip(site.totals.ever) {
            *sum = sum.wrapping_add(amount);
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests;
