//! The heap's highest point, and what each site held then.
//!
//! A new peak touches no site: it only takes the next number. A site saves its live totals at its first change
//! after that, and until then they are still those of the peak. So a sample costs the same however many sites
//! there are.
//!
//! # Invariants
//!
//! - The sites' shares add up to [`Peak::bytes`], which is the highest that their live bytes have been in sum.
//! - A reader copies a few sites at a time, and a growing heap has new peaks meanwhile. So the reader pins the
//!   peak, and each site saves its share of that one in the same lazy way.

use std::time::Duration;

use crate::clock;

/// The heap's highest point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    /// Estimated, like the live bytes.
    pub bytes: u64,
    /// When it was first reached, by [`clock::now`].
    pub time: Duration,
}

/// A site's objects and bytes at the peak, or the pin, that has this number.
#[derive(Clone, Copy, Debug, Default)]
struct Saved {
    number: u64,
    live: [u64; 2],
}

/// What a site keeps for [`Peaks`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shares {
    latest: Saved,
    pinned: Saved,
}

pub(crate) struct Peaks {
    live_bytes: u64,
    latest: Peak,
    number: u64,
    /// The number of the latest pin, and that of the peak which it pinned.
    pin: u64,
    pinned_number: u64,
}

impl Saved {
    #[inline]
    fn of(&self, number: u64) -> Option<[u64; 2]> {
        (self.number == number).then_some(self.live)
    }
}

impl Shares {
    pub(crate) const NONE: Self = {
        let none = Saved { number: 0, live: [0; 2] };
        Self { latest: none, pinned: none }
    };
}

impl Peaks {
    pub(crate) const fn new() -> Self {
        let latest = Peak { bytes: 0, time: Duration::ZERO };
        Self { live_bytes: 0, latest, number: 0, pin: 0, pinned_number: 0 }
    }

    pub(crate) fn latest(&self) -> Peak {
        self.latest
    }

    /// Adds `change`, which wraps to subtract, to a site's `live` totals. Says if that made a new peak.
    #[inline]
    pub(crate) fn change(&mut self, live: &mut [u64; 2], shares: &mut Shares, change: [u64; 2]) -> bool {
        shares.pinned = Saved { number: self.pin, live: self.pinned_share(*live, shares) };
        shares.latest = Saved { number: self.number, live: self.share(*live, shares) };
        *live = [live[0].wrapping_add(change[0]), live[1].wrapping_add(change[1])];
        self.live_bytes = self.live_bytes.wrapping_add(change[1]);
        let is_higher = self.live_bytes > self.latest.bytes;
        if is_higher {
            self.restart();
        }
        is_higher
    }

    /// Makes the present the peak.
    #[inline]
    pub(crate) fn restart(&mut self) {
        self.latest = Peak { bytes: self.live_bytes, time: clock::coarse_now() };
        self.number += 1;
    }

    #[inline]
    pub(crate) fn share(&self, live: [u64; 2], shares: &Shares) -> [u64; 2] {
        shares.latest.of(self.number).unwrap_or(live)
    }

    /// Gives `shares`, whose site holds nothing, the share of a site that is going away.
    pub(crate) fn inherit(&self, shares: &mut Shares, share: [u64; 2]) {
        let own = self.share([0; 2], shares);
        let live = [own[0].wrapping_add(share[0]), own[1].wrapping_add(share[1])];
        shares.latest = Saved { number: self.number, live };
    }

    /// Keeps the latest peak readable until the next call. Gives the pin's number.
    pub(crate) fn pin(&mut self) -> u64 {
        (self.pin, self.pinned_number) = (self.pin + 1, self.number);
        self.pin
    }

    pub(crate) fn is_pinned(&self, pin: u64) -> bool {
        self.pin == pin
    }

    #[inline]
    pub(crate) fn pinned_share(&self, live: [u64; 2], shares: &Shares) -> [u64; 2] {
        shares.pinned.of(self.pin).or(shares.latest.of(self.pinned_number)).unwrap_or(live)
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests {
    use super::*;

    #[test]
    fn shares_agree_with_a_model_that_copies_every_site_at_each_peak() {
        const SITES: usize = 12;
        for seed in 0..40 {
            let (mut random, mut peaks) = (fastrand::Rng::with_seed(seed), Peaks::new());
            let (mut live, mut shares) = ([[0_u64; 2]; SITES], [Shares::NONE; SITES]);
            let (mut blocks, mut at_peak, mut at_pin) = (Vec::new(), live, live);
            let total = |sites: &[[u64; 2]; SITES]| sites.iter().map(|site| site[1]).sum::<u64>();
            for step in 0..1_500 {
                // The heap grows and shrinks in waves, so that some peaks stand for long.
                let is_growing = random.u8(..10) < if step / 100 % 2 == 0 { 7 } else { 3 };
                let (site, change) = if is_growing || blocks.is_empty() {
                    let (site, bytes) = (random.usize(..SITES), random.u64(1..1_000));
                    blocks.push((site, bytes));
                    (site, [1, bytes])
                } else {
                    let (site, bytes) = blocks.swap_remove(random.usize(..blocks.len()));
                    (site, [1, bytes].map(u64::wrapping_neg))
                };
                let is_new = peaks.change(&mut live[site], &mut shares[site], change);
                assert_eq!(is_new, total(&live) > total(&at_peak));
                let is_forked = random.u16(..500) == 0;
                if is_forked {
                    peaks.restart();
                }
                if is_new || is_forked {
                    at_peak = live;
                }
                if random.u8(..40) == 0 {
                    peaks.pin();
                    at_pin = at_peak;
                }
                assert_eq!(peaks.latest().bytes, total(&at_peak));
                for site in 0..SITES {
                    assert_eq!(peaks.share(live[site], &shares[site]), at_peak[site]);
                    assert_eq!(peaks.pinned_share(live[site], &shares[site]), at_pin[site]);
                }
            }
        }
    }
}
