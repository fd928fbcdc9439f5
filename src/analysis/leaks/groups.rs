//! Sums groups of a history's stacks over time, and puts each to the test.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;

use super::evidence::{Test, deviations_for};
use super::series::{Curve, Series, Window};
use super::trend::{MIN_POINTS, Trend};
use crate::analysis::history::{History, PackedSnapshot};
use crate::profile::{LocationId, sampling};

/// Only this many of the largest groups are judged at once, which bounds the memory that takes.
const MAX_GROUPS: usize = 1_000;

/// Stacks that have a function in common, and their sum over time.
#[derive(Clone)]
pub(super) struct Group {
    pub(super) function: Arc<str>,
    /// In ascending order.
    pub(super) stacks: Vec<usize>,
    pub(super) curve: Curve,
    pub(super) trend: Trend,
}

pub(super) struct Stacks<'a> {
    pub(super) history: &'a History,
    pub(super) times: Vec<f64>,
    pub(super) test: Test,
    /// Each stack's bytes in the last snapshot.
    latest: Vec<u64>,
}

impl<'a> Stacks<'a> {
    pub(super) fn new(history: &'a History, test: Test) -> Self {
        let times = history.snapshots().iter().map(|snapshot| snapshot.time).collect();
        Self { history, times, test, latest: bytes_by_stack(history, history.snapshots().last()) }
    }

    pub(super) fn len(&self) -> usize {
        self.latest.len()
    }

    /// What is left under the limit, by the latest reading.
    pub(super) fn headroom(&self) -> f64 {
        let latest = self.history.snapshots().iter().rev().find_map(|snapshot| snapshot.parts);
        latest.and_then(|parts| parts.headroom).map_or(f64::INFINITY, |bytes| bytes as f64)
    }

    pub(super) fn locations(&self, stack: usize) -> &'a [LocationId] {
        self.history.stacks().samples.get(stack).stack
    }

    pub(super) fn series<'s>(&'s self, curve: &'s Curve) -> Series<'s> {
        Series::new(&self.times, curve)
    }

    /// What a curve has gained from the point `start` to now.
    pub(super) fn gain(&self, curve: &Curve, start: usize) -> f64 {
        self.window_since(curve, start).rise().bytes()
    }

    pub(super) fn window_since<'s>(&'s self, curve: &'s Curve, start: usize) -> Window<'s> {
        let last = self.times.len() - 1;
        self.series(curve).window(start.min(last + 1 - MIN_POINTS), last)
    }

    /// What each stack has gained since the point `start`.
    pub(super) fn gains(&self, start: usize) -> Vec<f64> {
        let before = bytes_by_stack(self.history, self.history.snapshots().get(start));
        self.latest.iter().zip(before).map(|(&now, before)| now as f64 - before as f64).collect()
    }

    /// Leaves out the groups that are too small to matter.
    pub(super) fn judge(&self, mut groups: Vec<(Arc<str>, Vec<usize>)>) -> Vec<Group> {
        let live_bytes =
            |stacks: &[usize]| stacks.iter().map(|&stack| self.latest[stack] as f64).sum::<f64>();
        groups.retain(|(_, stacks)| live_bytes(stacks) >= self.test.min_growth);
        groups.sort_by_cached_key(|(name, stacks)| {
            (Reverse(live_bytes(stacks) as u64), stacks[0], stacks.len(), name.clone())
        });
        groups.truncate(MAX_GROUPS);
        let curves = self.sum(&groups.iter().map(|(_, stacks)| &stacks[..]).collect::<Vec<_>>());
        let test = Test { deviations: deviations_for(groups.len()), ..self.test };
        let mut judged: Vec<Group> = Vec::new();
        for ((function, stacks), curve) in groups.into_iter().zip(curves) {
            // The functions of one chain of calls have the same stacks.
            let twin = judged.last().filter(|previous| previous.stacks == stacks);
            let trend = twin.map_or_else(|| test.judge(self.series(&curve)), |twin| twin.trend);
            judged.push(Group { function, stacks, curve, trend });
        }
        judged
    }

    pub(super) fn sum_one(&self, stacks: &[usize]) -> Curve {
        self.sum(&[stacks]).pop().unwrap_or_default()
    }

    /// All at once, since it passes over the whole history.
    fn sum(&self, groups: &[&[usize]]) -> Vec<Curve> {
        let empty = |stacks: &&[usize]| Curve {
            unseen_fall: stacks.iter().map(|&stack| self.history.largest_release(stack)).fold(0.0, f64::max),
            ..Curve::default()
        };
        let mut curves: Vec<Curve> = groups.iter().map(empty).collect();
        let mut by_stack = vec![(0.0, 0.0); self.len()];
        for snapshot in self.history.snapshots().iter().filter(|_| !groups.is_empty()) {
            by_stack.fill((0.0, 0.0));
            for entry in snapshot.entries() {
                let bytes = entry.bytes as f64;
                by_stack[entry.stack] =
                    (bytes, sampling::byte_variance(entry.objects as f64, bytes, snapshot.interval));
            }
            for (stacks, curve) in groups.iter().zip(&mut curves) {
                curve.bytes.push(stacks.iter().map(|&stack| by_stack[stack].0).sum());
                curve.variances.push(stacks.iter().map(|&stack| by_stack[stack].1).sum());
            }
        }
        curves
    }

    /// For each stack, whether it seldom gives memory back. Those that follow the load do so all the time.
    /// Stacks with the same `key` are judged by their sum.
    pub(super) fn calm<K: Hash + Eq>(&self, key: impl Fn(usize) -> K) -> Vec<bool> {
        const FEW_FALLS: u32 = 3;
        const SNAPSHOTS_PER_FALL: u32 = 5;
        let mut firsts = HashMap::new();
        let first_alike =
            Vec::from_iter((0..self.len()).map(|stack| *firsts.entry(key(stack)).or_insert(stack)));
        drop(firsts);
        let mut counts = vec![(0, 0); self.len()];
        let mut before = vec![0; self.len()];
        for snapshot in self.history.snapshots() {
            let mut now = vec![0_u64; self.len()];
            for entry in snapshot.entries() {
                let sum = &mut now[first_alike[entry.stack]];
                *sum = sum.saturating_add(entry.bytes);
            }
            for ((held, falls), (&before, &now)) in counts.iter_mut().zip(before.iter().zip(&now)) {
                *held += u32::from(before > 0);
                *falls += u32::from(now < before);
            }
            before = now;
        }
        let is_calm = |(held, falls): (u32, u32)| falls <= FEW_FALLS.max(held / SNAPSHOTS_PER_FALL);
        first_alike.into_iter().map(|first| is_calm(counts[first])).collect()
    }
}

fn bytes_by_stack(history: &History, snapshot: Option<&PackedSnapshot>) -> Vec<u64> {
    let mut bytes = vec![0; history.stacks().samples.len()];
    snapshot.into_iter().flat_map(PackedSnapshot::entries).for_each(|entry| bytes[entry.stack] = entry.bytes);
    bytes
}

/// A stack that comes twice in a row under one key, as in recursion, counts once.
pub(super) fn group_by<K: Hash + Eq>(members: impl Iterator<Item = (K, usize)>) -> Vec<(K, Vec<usize>)> {
    let mut groups: HashMap<K, Vec<usize>> = HashMap::new();
    for (key, stack) in members {
        let stacks = groups.entry(key).or_default();
        if stacks.last() != Some(&stack) {
            stacks.push(stack);
        }
    }
    groups.into_iter().collect()
}
