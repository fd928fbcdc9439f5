//! The one test that every series is put to, be it a site, a caller or a part of memory, and its parameters.
//!
//! A window shows a leak if its rise is beyond sampling noise and beyond what wandering load could give, and if
//! the rise goes on through each third of it. docs/verdict.md gives the method in words.

use super::noise::Noise;
use super::series::{Level, Rise, Window};

/// The chance that noise alone lifts one window of any series past the test.
const RISK: f64 = 1e-4;
/// Load may move a healthy series by this share of what it holds.
pub(super) const WANDER: f64 = 0.6;
/// Load cannot explain a rise of more than this many times the most that the series ever gave back.
const REACH: f64 = 20.0;
/// A rise must be this many times any earlier swing.
pub(super) const SWINGS: f64 = 2.0;
/// A rise that has lasted less than [`Test::sustained`] must be this many times the series' largest fall.
pub(super) const TIDES: f64 = 4.0;
/// A rise of this share of what a leak needs is reason not to say that there is none.
const DOUBT: f64 = 0.75;
/// Growth has died away once it is below this share of its earlier rate.
pub(super) const FADED: f64 = 0.2;
/// Growth in steps has stopped after this many times its longest pause. A doubling table needs two.
pub(super) const PAUSES: f64 = 2.5;
/// A share of a rise that is too small to say anything about its shape.
pub(super) const SLIVER: f64 = 0.04;
/// Standard deviations for the questions about the shape of a rise that is already beyond doubt.
const SHAPE_DEVIATIONS: f64 = 2.0;
/// A leak has stopped only once it should have gained this many standard deviations.
pub(super) const STOP_DEVIATIONS: f64 = 3.0;
/// A leak lasts a fifth of the history, though never longer than [`Test::sustained`].
pub(super) const LASTING_SHARE: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Test {
    /// How many standard deviations of noise a rise must be. See [`deviations_for`].
    pub(super) deviations: f64,
    /// A smaller rise is never reported, however exactly it is known.
    pub(super) min_growth: f64,
    /// A smaller rise is not called a leak.
    pub(super) min_leak: f64,
    /// The shortest time in which a leak is called.
    pub(super) min_span: f64,
    /// Growth that has lasted this long counts in a history of any length.
    pub(super) sustained: f64,
    /// What is left under the limit. A rise of more than that is not put down to load.
    pub(super) headroom: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    Rising,
    Leak,
}

pub(super) fn keeps_up(part: Rise, whole: Rise) -> bool {
    part.rate() >= FADED * whole.rate()
}

/// The standard deviations that the largest of `count` normal values exceeds with a chance below [`RISK`].
pub(super) fn deviations_for(count: usize) -> f64 {
    (2.0 * (count.max(1) as f64 / RISK).ln()).sqrt()
}

impl Test {
    /// How long growth must have lasted in a history of this `age`.
    pub(super) fn min_duration(&self, age: f64) -> f64 {
        (LASTING_SHARE * age).min(self.sustained).max(self.min_span)
    }

    /// Dumps without times have no age, so they never are.
    pub(super) fn is_young(&self, age: f64) -> bool {
        self.sustained.is_finite() && age < self.sustained
    }

    pub(super) fn evidence(&self, window: &Window<'_>) -> Option<Evidence> {
        let (rise, [first, middle, last]) = (window.rise(), window.thirds());
        if rise.bytes() < self.min_growth || !keeps_up(middle, rise) || !keeps_up(last, rise) {
            return None;
        }
        let noise = Noise::of(window, self.deviations);
        let rises =
            |part: Rise| keeps_up(part, rise) && part.bytes() >= SHAPE_DEVIATIONS * noise.of_rise(part);
        let sampling = self.deviations * noise.of_rise(rise);
        if rise.bytes() < DOUBT * sampling
            || [middle, last]
                .iter()
                .any(|third| third.bytes() < DOUBT * SHAPE_DEVIATIONS * noise.of_rise(*third))
        {
            return None;
        }
        // A service that is minutes old may have spent the first third on starting.
        let (earlier, age) = (window.earlier_levels(), window.series.age(window.end));
        let is_young = self.is_young(age);
        let base = if is_young && first.rate() > 2.0 * middle.rate().min(last.rate()) {
            middle.from.bytes
        } else {
            rise.from.bytes
        };
        let margin = sampling.max(self.wander(window, base, &earlier));
        if rise.bytes() < DOUBT * margin {
            return None;
        }

        // Any short stretch of a curve looks straight, so after a faster time the rate must be seen to hold.
        let slowdown = Slowdown::before(rise, &earlier, &noise);
        let keeps_its_rate = |deviations: f64| {
            slowdown.is_none_or(|slowdown| {
                let expected = slowdown.kept_after(last.middle() - first.middle()).sqrt();
                let [late, early] = [last, first].map(|third| noise.of_rise(third) / third.duration());
                last.rate() - expected * first.rate() >= deviations * late.hypot(expected * early)
            })
        };
        let load = (WANDER * base).min(self.headroom);
        // Memory that never falls does not follow the load. But a service that is minutes old may not have seen
        // its load fall yet, and a few steps may be no more than records of it.
        let may_follow_load = is_young || rise.bytes() < self.random_walk(window);
        let load = if may_follow_load { load } else { load.min(REACH * window.largest_fall()) };
        // Of the thirds, since a gap between snapshots can make the last one most of the window.
        let mean_rate = (first.rate() + middle.rate() + last.rate()) / 3.0;
        let is_leak = window.duration() >= self.min_duration(age)
            && rise.bytes() >= margin.hypot(load).max(self.min_leak.min(self.headroom))
            && rise.to.bytes > window.earlier_high()
            && [first, middle, last].into_iter().all(rises)
            && last.bytes() - noise.of_rise(last) / 2.0 >= mean_rate / 2.0 * last.duration()
            && keeps_its_rate(SHAPE_DEVIATIONS);
        let fastest = slowdown.map_or(first.rate(), |slowdown| slowdown.from);
        let is_dying = last.rate() < (FADED * fastest).min(DOUBT * middle.rate())
            && (slowdown.is_none() || !keeps_its_rate(0.0));
        if is_leak { Some(Evidence::Leak) } else { (!is_dying).then_some(Evidence::Rising) }
    }

    /// How far a series may rise in a window because its load wanders, to judge by how it has moved.
    fn wander(&self, window: &Window<'_>, base: f64, earlier: &[Level]) -> f64 {
        let possible = (REACH * window.largest_fall()).min(SWINGS * base);
        self.random_walk(window).min(possible).max(SWINGS * window.largest_swing(earlier))
    }

    fn random_walk(&self, window: &Window<'_>) -> f64 {
        self.deviations * window.scatter_of_levels().sqrt()
    }
}

/// A series grew at least twice as fast before a window as in it, as a cache does while it fills.
#[derive(Clone, Copy)]
struct Slowdown {
    /// The earlier rate.
    from: f64,
    /// The constant of the exponential decay that leads from there to the window's rate.
    decay: f64,
}

impl Slowdown {
    fn before(rise: Rise, earlier: &[Level], noise: &Noise) -> Option<Self> {
        let rises = earlier.iter().map(|&from| Rise { from, to: rise.from });
        // What is small beside the window's rise is no warm-up.
        let large = rises.filter(|before| {
            before.bytes() >= (rise.bytes() / 2.0).max(SHAPE_DEVIATIONS * noise.of_rise(*before))
        });
        let fastest = large.max_by(|a, b| a.rate().total_cmp(&b.rate()))?;
        let ratio = fastest.rate() / rise.rate();
        (ratio >= 2.0)
            .then(|| Self { from: fastest.rate(), decay: ratio.ln() / (rise.middle() - fastest.middle()) })
    }

    /// The share of a rate that is left after `time`, if the decay goes on.
    fn kept_after(self, time: f64) -> f64 {
        (-self.decay * time).exp()
    }
}
