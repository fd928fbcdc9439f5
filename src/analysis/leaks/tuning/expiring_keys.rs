//! A store whose keys expire within a minute, under a load that idles, swells and bursts, as in
//! tests/verdict/healthy.py. Its heap goes between nothing and three times its mean, and its RSS lags behind.

use crate::analysis::history::{History, MemoryParts};
use crate::analysis::leaks::{Unit, Verdict, VerdictOptions, judge};
use crate::profile::{Period, Profile};
use crate::units::MIB;

const INTERVAL: u64 = MIB / 2;
const WARM_UP: usize = 300;
/// At a load of one.
const BYTES_A_SECOND: f64 = 420_000.0;

/// One for each second.
fn loads(random: &mut fastrand::Rng, seconds: usize) -> Vec<f64> {
    let mut loads = Vec::new();
    while loads.len() < seconds {
        let (level, length) = match random.f64() {
            ..0.15 => (0.0, random.usize(20..=60)),
            ..0.3 => (3.0, random.usize(8..=20)),
            _ => (0.2 + 1.1 * random.f64(), random.usize(20..=60)),
        };
        loads.extend(std::iter::repeat_n(level, length));
    }
    loads
}

/// The verdict every 15 s after the warm-up. The share `forgotten` of the keys never expires.
fn verdicts(seed: u64, seconds: usize, forgotten: f64) -> Vec<Verdict> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut exact, mut sampled) = (vec![0.0; seconds], vec![0; seconds]);
    let mut until_sample = 0.0;
    for (born, load) in loads(&mut random, seconds).into_iter().enumerate().take(seconds) {
        for (age, bytes) in exact[born..].iter_mut().enumerate() {
            let living = ((60.0 - age as f64) / 40.0).clamp(0.0, 1.0);
            *bytes += load * BYTES_A_SECOND * (forgotten + (1.0 - forgotten) * living);
        }
        until_sample -= load * BYTES_A_SECOND;
        while until_sample < 0.0 {
            until_sample -= (1.0 - random.f64()).ln() * INTERVAL as f64;
            let life = if random.f64() < forgotten { seconds } else { random.usize(20..=60) };
            sampled[born..].iter_mut().take(life).for_each(|bytes| *bytes += INTERVAL as i64);
        }
    }

    let options = VerdictOptions { unit: Unit::Seconds, min_span: 60.0, spacing: 15.0 };
    let (mut history, mut highest, mut verdicts) = (History::default(), 0, Vec::new());
    for second in (0..seconds).filter(|second| second % if *second < 60 { 5 } else { 15 } == 0) {
        let live_heap = exact[second] as u64 + MIB;
        highest = live_heap.max(highest);
        let fragmentation = (highest - live_heap) / 2;
        let parts = MemoryParts { allocated: live_heap, live_heap, fragmentation, ..MemoryParts::default() };
        let keys = sampled[second];
        let heap =
            Profile::of_stacks(&[("main;serve;read_value", keys), ("main;serve;grow_table", keys / 8)]);
        let heap = Profile { period: Some(Period::bytes(INTERVAL)), ..heap };
        history.record(second as f64, &heap, Some(parts.resident()));
        history.record_parts(parts);
        if second > WARM_UP {
            verdicts.push(judge(&history, options, None).verdict);
        }
    }
    verdicts
}

#[test]
fn a_tide_of_expiring_keys_is_no_leak() {
    let alarms = (0..30).filter(|&seed| verdicts(seed, 600, 0.0).contains(&Verdict::Leak));
    assert_eq!(Vec::from_iter(alarms), [0; 0]);
}

#[test]
fn keys_that_never_expire_are_found_beneath_the_tide() {
    for seed in 0..5 {
        let verdicts = verdicts(seed, 600, 0.5);
        assert!(verdicts.ends_with(&[Verdict::Leak]), "{seed}: {verdicts:?}");
    }
}
