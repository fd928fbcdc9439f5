//! Doubts about a history that is only minutes long, or whose samples began late.

use super::evidence::PAUSES;
use super::groups::{Group, Stacks};
use super::series::Curve;
use super::trend::{Growth, Trend};
use crate::units::{MIB, format_bytes};

/// How much more a site's samples may gain than a total that is known exactly, by noise and by reuse of free space.
const MAX_SHARE_OF_EXACT: f64 = 1.5;
/// The lows of a history's first and last thirds are less than all of it apart, so they show part of a leak.
const MIN_FLOOR_RISE: f64 = (4 * MIB) as f64;

/// A brief look can leave a leak within sampling noise, and RSS flat if it fills freed memory. But a site that has
/// freed none of its sampled blocks, and has lately added to them, is not cleared.
pub(super) fn doubt_what_is_all_kept(stacks: &Stacks<'_>, node: &mut Group) {
    let (bytes, series) = (&node.curve.bytes, stacks.series(&node.curve));
    // What only the last snapshot has may be in passing.
    let held = bytes[series.last() - 1];
    let arrival = bytes.iter().position(|&it| it >= held).unwrap_or(0);
    let age = series.age(series.last());
    let is_lately = series.age(arrival) >= age / (1.0 + PAUSES) || bytes[series.last()] > held;
    if node.trend.growth().is_none()
        && bytes.is_sorted()
        && held - bytes[0] >= stacks.test.min_growth
        && is_lately
    {
        let gain = bytes[series.last()] - bytes[0];
        let rate = gain / age;
        node.trend =
            Trend::Rising(Growth { start: 0, recent: 0, bytes: gain, rate, margin: rate, is_even: false });
    }
}

/// Where the samples began late, a full cache seems to grow for as long as it replaces its old entries. So a leak
/// must also show in an `exact` total. Gives a note if none does, or each of those that do, but not all together.
pub(super) fn doubt_turnover<'a>(
    stacks: &Stacks<'_>,
    exact: &Curve,
    sampled: impl Iterator<Item = (&'a Curve, &'a mut Trend)>,
) -> Option<String> {
    let (mut shares, mut count, mut has_doubt) = (0.0, 0, false);
    for (own, trend) in sampled {
        let Trend::Leak(growth) = *trend else { continue };
        let share = stacks.gain(own, growth.start) / stacks.gain(exact, growth.start).max(1.0);
        if share > MAX_SHARE_OF_EXACT {
            (*trend, has_doubt) = (Trend::Rising(growth), true);
        } else {
            (shares, count) = (shares + share, count + 1);
        }
    }
    if has_doubt && count == 0 {
        let note = "New blocks pile up, but the process's memory has not grown as much. A full cache does that while it \
                    replaces blocks from before the samples began, and so does a leak that still fills freed memory, \
                    or is never written to.";
        return Some(note.to_owned());
    }
    (count > 1 && shares > MAX_SHARE_OF_EXACT).then(|| {
        "The suspects have grown by more than memory has, so some only replace blocks from before the samples began, as \
         a full cache does. Those level off if you watch for longer."
            .to_owned()
    })
}

/// A brief look has too few points for levels that leave out a swing, but the lows still climb with a leak beneath
/// it. Gives the doubt if they rose from each third of the history to the next.
pub(super) fn doubt_a_rising_floor(curve: &Curve) -> Option<String> {
    let count = curve.bytes.len();
    let third = |nth: usize| &curve.bytes[nth * count / 3..(nth + 1) * count / 3];
    let [first, middle, last] = [0, 1, 2].map(|nth| third(nth).iter().copied().fold(f64::INFINITY, f64::min));
    let rise = last - first;
    (rise >= MIN_FLOOR_RISE && (middle - first).min(last - middle) >= rise / 8.0)
        .then(|| format!("memory swings, but its lows have risen by {}", format_bytes(rise as u64)))
}

/// One process that ends can give back all that another has leaked, and the leak goes on.
pub(super) fn doubt_a_single_fall(curve: &Curve) -> Option<String> {
    let steps = curve.bytes.windows(2).map(|pair| pair[1] - pair[0]);
    let (falls, mut others): (Vec<f64>, Vec<f64>) = steps.partition(|&step| step < -(MIB as f64));
    (falls.len() == 1).then_some(())?;
    let latest = others.iter().rev().take(2).sum::<f64>();
    others.sort_by(f64::total_cmp);
    let usual = *others.get(others.len() / 2)?;
    let gain = usual * others.len() as f64;
    (gain >= 2.0 * MIN_FLOOR_RISE && latest >= usual)
        .then(|| format!("memory fell once, but has otherwise gained about {}", format_bytes(gain as u64)))
}
