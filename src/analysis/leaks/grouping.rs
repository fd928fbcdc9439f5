//! Groups a history's stacks into the sites that are judged.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;

use super::series::TimeSeries;
use super::trend::{self, MIN_GROWTH, Trend};
use crate::analysis::history::{History, PackedSnapshot};
use crate::profile::trace::TraceFrame;
use crate::profile::{Blame, Frame, LocationId, Pattern, REMAINDER, SPAN_LABEL, sampling};

/// Only this many of the largest sites are judged at once, which bounds the memory that takes.
const MAX_SITES: usize = 1_000;

/// Stacks that have a function in common, and their sum over time.
pub(super) struct SiteHistory {
    pub(super) function: Arc<str>,
    pub(super) stacks: Vec<usize>,
    pub(super) bytes: Vec<f64>,
    pub(super) trend: Trend,
}

/// The source location, span and stack at which a site grew most.
pub(super) struct SiteSource {
    pub(super) location: Option<String>,
    pub(super) span: Option<String>,
    /// Innermost first.
    pub(super) frames: Vec<TraceFrame>,
}

pub(super) struct SiteFinder<'a> {
    history: &'a History,
    pub(super) blame: Blame<'a>,
    pub(super) times: Vec<f64>,
    min_duration: f64,
    /// Each stack's bytes in the last snapshot.
    latest: Vec<u64>,
}

impl<'a> SiteFinder<'a> {
    pub(super) fn new(history: &'a History, min_duration: f64, skip: Option<&Pattern>) -> Self {
        let times = history.snapshots().iter().map(|snapshot| snapshot.time).collect();
        let blame = Blame::new(history.stacks(), skip);
        Self {
            history,
            blame,
            times,
            min_duration,
            latest: bytes_by_stack(history, history.snapshots().last()),
        }
    }

    pub(super) fn with_min_duration(self, min_duration: f64) -> Self {
        Self { min_duration, ..self }
    }

    fn stack(&self, index: usize) -> &'a [LocationId] {
        self.history.stacks().samples.get(index).stack
    }

    /// Judges the stacks, each credited to the function that is blamed for it.
    pub(super) fn sites(&self) -> Vec<SiteHistory> {
        let owner = |stack: usize| {
            let frame = self.blame.frame(self.stack(stack));
            (frame.function.clone(), frame.own_file().to_owned(), frame.may_share_its_name().then_some(frame))
        };
        let groups = group((0..self.latest.len()).map(|stack| (owner(stack), stack)));
        let owned = groups.into_iter().map(|((function, ..), stacks)| (function, stacks));
        // The remainder grows whenever more stacks are merged to save memory, which is no leak.
        let sites = self.judge(owned.filter(|(function, _)| &**function != REMAINDER).collect());
        let mut sites = self.split_by_caller(self.split_by_line(sites));

        let mut is_explained = vec![false; self.latest.len()];
        for site in sites.iter().filter(|site| site.trend != Trend::Neither || !self.has_few_samples(site)) {
            site.stacks.iter().for_each(|&stack| is_explained[stack] = true);
        }
        sites.extend(self.common_caller((0..self.latest.len()).filter(|&stack| !is_explained[stack])));
        sites.into_iter().flat_map(|site| self.split_by_span(site)).collect()
    }

    /// One line's cache or churn may hide a leak on another line of the same function.
    fn split_by_line(&self, sites: Vec<SiteHistory>) -> Vec<SiteHistory> {
        let line = |stack: &'a [LocationId]| self.blame.frame(stack);
        self.split(sites, |site| site.leaked() == 0.0, line, |_, part| part.leaked() > 0.0)
    }

    /// An allocation wrapper may not be known by its name, and then one caller's cache or churn can hide
    /// another caller's leak. In a stripped program the blamed address may be deep in the allocator, so there
    /// each stack is judged separately.
    fn split_by_caller(&self, sites: Vec<SiteHistory>) -> Vec<SiteHistory> {
        let caller = |stack: &'a [LocationId]| {
            let is_unnamed = self.blame.frame(stack).is_unnamed();
            (is_unnamed.then_some(stack), self.blame.caller(stack).function)
        };
        // A cache's entries may only be moving from one caller to another, and then the whole does not rise.
        let raises_the_total = |whole: &SiteHistory, part: &SiteHistory| {
            let Trend::Leak(growth) = part.trend else { return false };
            let (early, late) = whole.bytes[growth.start..].split_at((whole.bytes.len() - growth.start) / 2);
            let trough = |points: &[f64]| points.iter().copied().fold(f64::INFINITY, f64::min);
            trough(late) - trough(early) >= growth.bytes / 5.0
        };
        let may_hide = |site: &SiteHistory| site.leaked() == 0.0 || Frame::named(&site.function).is_unnamed();
        self.split(sites, may_hide, caller, raises_the_total)
    }

    /// Splits each site that `may_hide` a leak by `key`. Its parts take its place if one of them `is_found`.
    fn split<K: Hash + Eq>(
        &self,
        sites: Vec<SiteHistory>,
        may_hide: impl Fn(&SiteHistory) -> bool,
        key: impl Fn(&'a [LocationId]) -> K,
        is_found: impl Fn(&SiteHistory, &SiteHistory) -> bool,
    ) -> Vec<SiteHistory> {
        let (mut whole_of, mut groups) = (HashMap::new(), Vec::new());
        for (index, site) in sites.iter().enumerate().filter(|(_, site)| may_hide(site)) {
            let parts = group(site.stacks.iter().map(|&stack| (key(self.stack(stack)), stack)));
            if parts.len() > 1 {
                whole_of.extend(parts.iter().map(|(_, stacks)| (stacks[0], index)));
                groups.extend(parts.into_iter().map(|(_, stacks)| (site.function.clone(), stacks)));
            }
        }
        // All at once, since judging passes over the whole history.
        let mut parts = self.judge(groups);
        let mut is_split = vec![false; sites.len()];
        for part in &parts {
            let whole = whole_of[&part.stacks[0]];
            is_split[whole] |= is_found(&sites[whole], part);
        }
        parts.retain(|part| is_split[whole_of[&part.stacks[0]]]);
        sites
            .into_iter()
            .zip(is_split)
            .filter(|(_, is_split)| !is_split)
            .map(|(site, _)| site)
            .chain(parts)
            .collect()
    }

    /// Too few samples to show a trend by itself.
    fn has_few_samples(&self, site: &SiteHistory) -> bool {
        let interval = self.history.snapshots().last().map_or(1, |snapshot| snapshot.interval) as f64;
        site.bytes.iter().all(|bytes| *bytes < (32.0 * interval).max(2.0 * MIN_GROWTH))
    }

    /// Finds a function that leaks through many callees, each too small to be judged alone.
    fn common_caller(&self, small: impl Iterator<Item = usize>) -> Option<SiteHistory> {
        let callers = |stack: usize| self.blame.own_callers(self.stack(stack)).map(|frame| &frame.function);
        let groups = group(small.flat_map(|stack| callers(stack).map(move |name| (Arc::clone(name), stack))));
        let sites = self.judge(groups);
        let most = sites.iter().map(SiteHistory::leaked).fold(0.0, f64::max);
        // Every caller of the culprit grows with it, so take the one with the fewest frames below it.
        let depth = |site: &SiteHistory| {
            let below = |&stack: &usize| callers(stack).position(|name| *name == site.function).unwrap_or(0);
            site.stacks.iter().map(below).sum::<usize>() as f64 / site.stacks.len() as f64
        };
        let culprits = sites.into_iter().filter(|site| most > 0.0 && site.leaked() >= 0.75 * most);
        culprits.min_by(|a, b| depth(a).total_cmp(&depth(b)))
    }

    /// Tasks that leak through one function are told apart, if they account for its growth one by one.
    fn split_by_span(&self, site: SiteHistory) -> Vec<SiteHistory> {
        let samples = &self.history.stacks().samples;
        let spans = group(site.stacks.iter().map(|&stack| (samples.get(stack).label(SPAN_LABEL), stack)));
        if site.leaked() == 0.0 || spans.len() < 2 {
            return vec![site];
        }
        let mut parts =
            self.judge(spans.into_iter().map(|(_, stacks)| (site.function.clone(), stacks)).collect());
        parts.retain(|part| part.leaked() > 0.0);
        if parts.iter().map(SiteHistory::leaked).sum::<f64>() >= 0.8 * site.leaked() {
            parts
        } else {
            vec![site]
        }
    }

    fn judge(&self, mut groups: Vec<(Arc<str>, Vec<usize>)>) -> Vec<SiteHistory> {
        let live_bytes =
            |stacks: &[usize]| stacks.iter().map(|&stack| self.latest[stack] as f64).sum::<f64>();
        groups.retain(|(_, stacks)| live_bytes(stacks) >= MIN_GROWTH);
        groups.sort_by_cached_key(|(name, stacks)| {
            (std::cmp::Reverse(live_bytes(stacks) as u64), name.clone())
        });
        groups.truncate(MAX_SITES);

        let mut sums = vec![(Vec::new(), Vec::new()); groups.len()];
        let mut by_stack = vec![(0.0, 0.0); self.latest.len()];
        for snapshot in self.history.snapshots() {
            by_stack.fill((0.0, 0.0));
            for entry in snapshot.entries() {
                let bytes = entry.bytes as f64;
                by_stack[entry.stack] =
                    (bytes, sampling::byte_variance(entry.objects as f64, bytes, snapshot.interval));
            }
            for ((_, stacks), (bytes, variances)) in groups.iter().zip(&mut sums) {
                bytes.push(stacks.iter().map(|&stack| by_stack[stack].0).sum::<f64>());
                variances.push(stacks.iter().map(|&stack| by_stack[stack].1).sum::<f64>());
            }
        }
        let sites = groups.into_iter().zip(sums).map(|((function, stacks), (bytes, variances))| {
            let release = stacks.iter().map(|&stack| self.history.largest_release(stack)).fold(0.0, f64::max);
            let trend =
                trend::judge(&TimeSeries::new(&self.times, &bytes, &variances, release), self.min_duration);
            SiteHistory { function, stacks, bytes, trend }
        });
        sites.collect()
    }

    /// The stack of `site` that has gained most since snapshot `start`.
    pub(super) fn source(&self, site: &SiteHistory, start: usize) -> SiteSource {
        let stacks = self.history.stacks();
        let before = bytes_by_stack(self.history, self.history.snapshots().get(start));
        let gain = |stack: usize| self.latest[stack] as f64 - before[stack] as f64;
        let top = site.stacks.iter().copied().max_by(|&a, &b| gain(a).total_cmp(&gain(b))).unwrap_or(0);
        let sample = stacks.samples.get(top);

        let span = sample.label(SPAN_LABEL);
        let in_span =
            site.stacks.iter().filter(|&&stack| stacks.samples.get(stack).label(SPAN_LABEL) == span);
        let is_mostly_in_span = in_span.map(|&stack| gain(stack)).sum::<f64>()
            > 0.5 * site.stacks.iter().map(|&stack| gain(stack)).sum::<f64>();

        // A common caller takes the blame from the frame that the stack alone would give it to.
        let mut frames = self.blame.trace(sample.stack);
        let inner = frames.iter().position(|frame| frame.blamed).unwrap_or(0);
        let blamed = (inner..frames.len()).find(|&at| frames[at].function == *site.function).unwrap_or(inner);
        frames.iter_mut().enumerate().for_each(|(at, frame)| frame.blamed = at == blamed);
        SiteSource {
            location: frames[blamed].location.clone(),
            span: span.filter(|_| is_mostly_in_span).map(str::to_owned),
            frames,
        }
    }
}

impl SiteHistory {
    fn leaked(&self) -> f64 {
        if let Trend::Leak(growth) = self.trend { growth.bytes } else { 0.0 }
    }
}

fn bytes_by_stack(history: &History, snapshot: Option<&PackedSnapshot>) -> Vec<u64> {
    let mut bytes = vec![0; history.stacks().samples.len()];
    snapshot.into_iter().flat_map(PackedSnapshot::entries).for_each(|entry| bytes[entry.stack] = entry.bytes);
    bytes
}

/// A stack that comes twice in a row under one key, as in recursion, counts once.
fn group<K: Hash + Eq>(members: impl Iterator<Item = (K, usize)>) -> Vec<(K, Vec<usize>)> {
    let mut groups: HashMap<K, Vec<usize>> = HashMap::new();
    for (key, stack) in members {
        let stacks = groups.entry(key).or_default();
        if stacks.last() != Some(&stack) {
            stacks.push(stack);
        }
    }
    groups.into_iter().collect()
}
