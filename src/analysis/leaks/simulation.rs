//! Checks the verdict's error rates on seeded histories, sampled as jemalloc samples.
//!
//! `HEAPLENS_HISTORIES=2000 cargo test --lib simulation -- --nocapture` runs more, and prints the rates.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use fastrand::Rng;

use super::{LeakReport, Unit, Verdict, VerdictOptions, judge};
use crate::analysis::history::{History, thin};
use crate::profile::{Frame, Location, Metric, Period, ProcessAddress, Profile, sampling};

const MIB: f64 = 1024.0 * 1024.0;
const INTERVAL: u64 = 512 * 1024;
const LEAKS: [&str; 5] = ["steady", "late", "stepped", "doubling", "thin"];
/// A steady leak on a line that also holds healthy memory of this kind.
const COVERS: [&str; 3] = ["plateau", "sawtooth", "churn"];
const HEALTHY: [&str; 8] =
    ["plateau", "saturating", "stepped plateau", "doubled plateau", "sawtooth", "daily", "bursts", "churn"];

/// True live bytes, from the share of the history that has passed.
type Shape = Box<dyn Fn(f64) -> f64>;

struct SimulatedSite {
    function: String,
    line: u32,
    shape: Shape,
    /// Zero for a `Vec`, which is one block however large.
    block: f64,
    /// The mean lifetime of a block, as a share of the history.
    lifetime: f64,
    /// For each stack, its sampled blocks.
    sampled: Vec<u64>,
    live_bytes: f64,
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + random.f64() * (high - low)
}

/// Uniform in the logarithm.
fn spread(random: &mut Rng, low: f64, high: f64) -> f64 {
    between(random, low.ln(), high.ln()).exp()
}

/// Counts successes by skipping from one to the next.
fn binomial(random: &mut Rng, trials: u64, chance: f64) -> u64 {
    if chance > 0.5 {
        return trials - binomial(random, trials, 1.0 - chance);
    }
    if chance <= 0.0 {
        return 0;
    }
    let (mut successes, mut position) = (0, 0.0);
    loop {
        position += ((1.0 - random.f64()).ln() / (-chance).ln_1p()).floor() + 1.0;
        if position > trials as f64 {
            break;
        }
        successes += 1;
    }
    successes
}

fn shape(kind: &str, size: f64, random: &mut Rng) -> Shape {
    let (phase, periods) = (random.f64(), spread(random, 3.0, 60.0));
    let (onset, full) = (between(random, 0.2, 0.7), between(random, 0.02, 0.6));
    let steps = between(random, 4.0, 20.0);
    let doubled = move |bytes: f64| bytes.max(4_096.0).log2().ceil().exp2();
    match kind {
        "steady" | "thin" => Box::new(move |at| size * at),
        "late" => Box::new(move |at| size * (at - onset).max(0.0) / (1.0 - onset)),
        "stepped" => Box::new(move |at| size * (at * steps + phase).floor() / steps.floor()),
        "doubling" => Box::new(move |at| doubled(size * at)),
        "plateau" => Box::new(move |at| size * (at / full).min(1.0)),
        "saturating" => Box::new(move |at| size * (1.0 - (-at * 2.4 / full).exp())),
        "stepped plateau" => Box::new(move |at| size * ((at / full).min(1.0) * steps).floor() / steps),
        "doubled plateau" => Box::new(move |at| doubled(size * at.min(0.6 * full))),
        "sawtooth" => Box::new(move |at| size * (at * periods + phase).fract()),
        "daily" => {
            Box::new(move |at| size * (1.0 + 0.6 * (TAU * (at * (2.0 + 5.0 * onset) + phase)).sin()) / 1.6)
        }
        "bursts" => {
            let bursts: Vec<[f64; 3]> = (0..random.u32(4..12))
                .map(|_| [between(random, 0.0, 1.02), between(random, 0.02, 0.08), between(random, 0.3, 1.0)])
                .collect();
            let height = |at: f64, [start, length, height]: [f64; 3]| {
                if (start..start + length).contains(&at) {
                    height * (2.0 * (at - start) / length).min(1.0)
                } else {
                    0.0
                }
            };
            Box::new(move |at| size * bursts.iter().map(|burst| height(at, *burst)).fold(0.05, f64::max))
        }
        _ => Box::new(move |_| size),
    }
}

impl SimulatedSite {
    fn new(function: &str, kind: &str, size: f64, random: &mut Rng) -> Self {
        let is_vec = kind.starts_with("doubl");
        let turns_over = kind == "churn" || (HEALTHY.contains(&kind) && random.bool());
        Self {
            function: format!("app::{function}"),
            line: 1,
            shape: shape(kind, size, random),
            block: if is_vec { 0.0 } else { spread(random, 32.0, MIB).round() },
            lifetime: if turns_over { spread(random, 0.001, 3.0) } else { f64::INFINITY },
            sampled: vec![0; if kind == "thin" { 100 } else { 1 }],
            live_bytes: 0.0,
        }
    }

    /// Frees and allocates blocks until the site holds what its shape says. Survivors keep their samples.
    fn advance(&mut self, at: f64, elapsed: f64, random: &mut Rng) {
        let target = (self.shape)(at);
        if self.block == 0.0 {
            if target != self.live_bytes {
                self.sampled[0] = u64::from(random.f64() < sampling::chance(target, INTERVAL));
            }
        } else {
            let survival = (-elapsed / self.lifetime).exp().min(target / self.live_bytes.max(1.0));
            let fresh =
                (target - survival * self.live_bytes).max(0.0) / self.block / self.sampled.len() as f64;
            for sampled in &mut self.sampled {
                let blocks = (fresh + random.f64()) as u64;
                *sampled = binomial(random, *sampled, survival)
                    + binomial(random, blocks, sampling::chance(self.block, INTERVAL));
            }
        }
        self.live_bytes = target;
    }

    fn add_to(&self, heap: &mut Profile) {
        let frames = [Frame { line: self.line, ..Frame::named(&self.function) }].into();
        let leaf = heap.add_location(Location { frames, ..Location::default() });
        let block = if self.block == 0.0 { self.live_bytes } else { self.block } as u64;
        for (caller, &sampled) in self.sampled.iter().enumerate().filter(|(_, sampled)| **sampled > 0) {
            let caller = heap
                .add_location(Location { address: ProcessAddress(1 + caller as u64), ..Location::default() });
            let (objects, bytes) = sampling::scale(sampled, sampled * block, INTERVAL);
            heap.samples.add(&[leaf, caller], &[], &[objects, bytes]);
        }
    }
}

/// A service's snapshots, thinned, over ten minutes to a week; or a directory of a few dozen dumps.
fn times(random: &mut Rng) -> (Vec<f64>, VerdictOptions) {
    if random.u8(..3) == 0 {
        let dumps = (0..random.u32(24..60)).map(f64::from).collect();
        return (dumps, VerdictOptions { unit: Unit::Dumps, min_span: 0.0, spacing: 1.0 });
    }
    let span = spread(random, 600.0, 7.0 * 86_400.0);
    let mut times = vec![0.0_f64];
    while let Some(&now) = times.last().filter(|now| **now < span) {
        let spacing = (now / 12.0).clamp(5.0, 30.0).max((span - now) / 60.0);
        times.push(now + spacing * between(random, 0.8, 1.2));
        if times.len() > 128 {
            thin(&mut times, |time| *time);
        }
    }
    (times, VerdictOptions { unit: Unit::Seconds, min_span: 60.0, spacing: 30.0 })
}

/// Six healthy sites of up to 1 GiB, and perhaps a leak that gains 32 MiB or more.
fn simulate(leak: Option<&str>, random: &mut Rng) -> (LeakReport, f64) {
    let mut sites: Vec<SimulatedSite> = (0..6)
        .map(|index| {
            let kind = HEALTHY[random.usize(..HEALTHY.len())];
            SimulatedSite::new(&format!("{kind} {index}"), kind, spread(random, 2.0, 1_024.0) * MIB, random)
        })
        .collect();
    let size = spread(random, 32.0, 512.0) * MIB;
    match leak {
        Some(cover) if COVERS.contains(&cover) => sites.extend([
            SimulatedSite::new("leak", "steady", size, random),
            SimulatedSite::new("leak", cover, size * between(random, 0.2, 1.0), random),
        ]),
        Some("neighbour") => {
            let kind = HEALTHY[random.usize(..HEALTHY.len())];
            let neighbour = SimulatedSite::new("leak", kind, spread(random, 2.0, 1_024.0) * MIB, random);
            sites.extend([
                SimulatedSite::new("leak", "steady", size, random),
                SimulatedSite { line: 2, ..neighbour },
            ]);
        }
        _ => sites.extend(leak.map(|kind| SimulatedSite::new("leak", kind, size, random))),
    }

    let (times, options) = times(random);
    let (span, mut history, mut before) = (times[times.len() - 1], History::default(), 0.0);
    for time in times {
        let mut heap = Profile { period: Some(Period::bytes(INTERVAL)), ..Profile::new(Metric::live_heap()) };
        for site in &mut sites {
            site.advance(time / span, (time - before) / span, random);
            site.add_to(&mut heap);
        }
        history.record(time, &heap, None);
        before = time;
    }
    (judge(&history, options, None), size / span)
}

fn histories() -> u64 {
    std::env::var("HEAPLENS_HISTORIES").map_or(200, |count| count.parse().unwrap())
}

/// The share of leaks that are ranked first, and the share of even ones whose true rate is within the margin.
fn found(kinds: &[&str], histories: u64) -> (f64, f64) {
    let mut missed: BTreeMap<&str, u64> = BTreeMap::new();
    let (mut steady, mut within_margin) = (0, 0);
    for seed in 0..histories {
        let kind = kinds[seed as usize % kinds.len()];
        let (report, rate) = simulate(Some(kind), &mut Rng::with_seed(seed));
        match report.suspects.first().filter(|suspect| suspect.site.function == "app::leak") {
            None => *missed.entry(kind).or_default() += 1,
            Some(_) if kind == "late" || kind == "doubling" => {}
            Some(suspect) => {
                let found = suspect.bytes_per_second.or(suspect.bytes_per_dump).unwrap();
                steady += 1;
                within_margin += u32::from((found - rate).abs() <= suspect.margin);
            }
        }
    }
    println!(
        "of {histories} leaks, missed: {missed:?}; {within_margin} of {steady} rates within their margin"
    );
    (
        1.0 - missed.values().sum::<u64>() as f64 / histories as f64,
        f64::from(within_margin) / f64::from(steady),
    )
}

#[test]
fn nineteen_leaks_in_twenty_are_ranked_first() {
    let (first, within_margin) = found(&LEAKS, histories());
    assert!(first >= 0.95 && within_margin >= 0.9, "{first}, {within_margin}");
}

#[test]
fn healthy_memory_on_another_line_of_the_function_does_not_hide_a_leak() {
    let (first, _) = found(&["neighbour"], histories() / 4);
    assert!(first >= 0.95, "{first}");
}

#[test]
fn most_leaks_are_found_even_on_a_line_that_also_holds_healthy_memory() {
    let (first, _) = found(&COVERS, histories() / 2);
    assert!(first >= 0.8, "{first}");
}

#[test]
fn at_most_one_healthy_history_in_a_hundred_raises_an_alarm() {
    let mut alarms: BTreeMap<String, u64> = BTreeMap::new();
    let mut undecided = 0;
    for seed in 0..histories() {
        let (report, _) = simulate(None, &mut Rng::with_seed(!seed));
        undecided += u64::from(report.verdict == Verdict::TooEarly);
        if let Some(suspect) = report.suspects.first() {
            *alarms
                .entry(suspect.site.function.trim_end_matches(char::is_numeric).to_owned())
                .or_default() += 1;
        }
    }
    println!("of {} healthy histories, alarms: {alarms:?}; too early: {undecided}", histories());
    assert!(undecided * 50 <= histories(), "{undecided}");
    assert!(alarms.values().sum::<u64>() * 100 <= histories(), "{alarms:?}");
}
