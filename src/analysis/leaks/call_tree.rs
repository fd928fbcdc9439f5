//! Finds the deepest nodes of the call tree that explain growth.
//!
//! Every node is judged by itself, so a parent that is flat or noisy clears nothing beneath it. A caller is the
//! suspect only where it grows and the sites beneath it do not say why.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;

use super::groups::{Group, Stacks, group_by};
use super::leak_report::{GrowingSite, MAX_LISTED, Process};
use super::trend::Growth;
use crate::profile::{Blame, Frame, LocationId, PROCESS_LABEL, Pattern, REMAINDER, SPAN_LABEL};

/// Each search for a common caller passes over the whole history.
const MAX_COMMON_CALLERS: usize = 3;
/// A deeper node explains a caller's growth if it has this share of it.
const MOST: f64 = 0.75;

pub(super) struct CallTree<'a> {
    pub(super) stacks: Stacks<'a>,
    pub(super) blame: Blame<'a>,
    /// The stacks of each function that is blamed for any.
    sites: Vec<(Arc<str>, Vec<usize>)>,
}

impl<'a> CallTree<'a> {
    pub(super) fn new(stacks: Stacks<'a>, skip: Option<&Pattern>) -> Self {
        let blame = Blame::new(stacks.history.stacks(), skip);
        let owner = |stack: usize| {
            let frame = blame.frame(stacks.locations(stack));
            (frame.function.clone(), frame.own_file().to_owned(), frame.may_share_its_name().then_some(frame))
        };
        let groups = group_by((0..stacks.len()).map(|stack| (owner(stack), stack)));
        let sites = groups.into_iter().map(|((function, ..), stacks)| (function, stacks));
        // The remainder grows whenever more stacks are merged to save memory, which is no leak.
        let sites = sites.filter(|(function, _)| &**function != REMAINDER).collect();
        Self { stacks, blame, sites }
    }

    /// The sites, and the callers that stand in for some of them. No stack is in two that leak.
    pub(super) fn judge(&self) -> Vec<Group> {
        let mut nodes = self.split_by_caller(self.split_by_line(self.stacks.judge(self.sites.clone())));
        let mut is_taken = vec![false; self.stacks.len()];
        let total: f64 = nodes.iter().filter_map(|node| node.trend.leak()).map(|growth| growth.bytes).sum();
        for node in &nodes {
            if node.trend.leak().is_some_and(|growth| self.stands_alone(node, growth, total)) {
                node.stacks.iter().for_each(|&stack| is_taken[stack] = true);
            }
        }
        // A scheduler enters a task in several ways. Those that happened to gain would pass for a leak.
        let is_calm = self.stacks.calm(|stack| {
            let sample = self.stacks.history.stacks().samples.get(stack);
            (self.blame.within_own_callers(sample.stack), sample.labels)
        });
        for _ in 0..MAX_COMMON_CALLERS {
            let Some(caller) = self.common_caller(&is_taken, &is_calm, &nodes) else { break };
            let is_leak = caller.trend.leak().is_some();
            caller.stacks.iter().for_each(|&stack| is_taken[stack] = true);
            nodes.retain(|node| !is_leak || !overlaps(node, &caller));
            nodes.push(caller);
            if !is_leak {
                break;
            }
        }
        nodes.into_iter().flat_map(|node| self.split_by_span(node)).collect()
    }

    /// It has leaked evenly for most of the history, and is not one of more than a report could list.
    fn stands_alone(&self, node: &Group, growth: Growth, total: f64) -> bool {
        let times = &self.stacks.times;
        growth.is_even
            && 2.0 * growth.bytes >= self.stacks.gain(&node.curve, 0)
            && times[growth.start] <= times[0].midpoint(times[times.len() - 1])
            && growth.bytes * MAX_LISTED as f64 >= total
    }

    /// One line's cache or churn may hide a leak on another line of the same function.
    fn split_by_line(&self, sites: Vec<Group>) -> Vec<Group> {
        self.split(sites, |site| site.trend.leak().is_none(), |stack| self.blame.frame(stack))
    }

    /// An allocation wrapper may not be known by its name, and then one caller's cache or churn can hide
    /// another caller's leak. In a stripped program the blamed address may be deep in the allocator, so there
    /// each stack is judged separately.
    fn split_by_caller(&self, sites: Vec<Group>) -> Vec<Group> {
        let caller = |stack: &'a [LocationId]| {
            let is_unnamed = self.blame.frame(stack).is_unnamed();
            (is_unnamed.then_some(stack), self.blame.caller(stack).function)
        };
        self.split(
            sites,
            |site| site.trend.leak().is_none() || Frame::named(&site.function).is_unnamed(),
            caller,
        )
    }

    /// Splits each site that `may_hide` a leak by `key`. Its parts take its place if one of them shows as much.
    fn split<K: Hash + Eq>(
        &self,
        sites: Vec<Group>,
        may_hide: impl Fn(&Group) -> bool,
        key: impl Fn(&'a [LocationId]) -> K,
    ) -> Vec<Group> {
        let (mut whole_of, mut groups) = (HashMap::new(), Vec::new());
        for (index, site) in sites.iter().enumerate().filter(|(_, site)| may_hide(site)) {
            let parts = group_by(site.stacks.iter().map(|&stack| (key(self.stacks.locations(stack)), stack)));
            if parts.len() > 1 {
                whole_of.extend(parts.iter().map(|(_, stacks)| (stacks[0], index)));
                groups.extend(parts.into_iter().map(|(_, stacks)| (site.function.clone(), stacks)));
            }
        }
        let mut parts = self.stacks.judge(groups);
        let mut is_split = vec![false; sites.len()];
        for part in parts.iter().filter(|part| part.trend.evidence().is_some()) {
            let whole = whole_of[&part.stacks[0]];
            is_split[whole] = is_split[whole]
                || (part.trend.evidence() >= sites[whole].trend.evidence() && !self.is_a_move(part));
        }
        parts.retain(|part| is_split[whole_of[&part.stacks[0]]]);
        let unsplit = sites.into_iter().zip(is_split).filter(|(_, is_split)| !is_split);
        unsplit.map(|(site, _)| site).chain(parts).collect()
    }

    /// The same functions have steadily lost, by other ways, what the group has gained: a cache that was filled
    /// at the start is being refreshed.
    fn is_a_move(&self, group: &Group) -> bool {
        let Some(growth) = group.trend.growth() else { return false };
        let is_member = |stack: &usize| group.stacks.binary_search(stack).is_ok();
        let shared = self.sites.iter().filter(|(_, stacks)| stacks.iter().any(is_member));
        let others: Vec<usize> =
            shared.flat_map(|(_, stacks)| stacks.iter().copied().filter(|stack| !is_member(stack))).collect();
        let curve = self.stacks.sum_one(&others);
        let has_moved_since = |start: usize| {
            let (window, gain) =
                (self.stacks.window_since(&curve, start), self.stacks.gain(&group.curve, start));
            window.thirds().iter().all(|third| third.bytes() <= gain / 6.0)
                && (gain / 5.0..=2.0 * gain).contains(&-window.rise().bytes())
        };
        // The refreshing may have begun while the cache was still being filled.
        let fullest =
            (growth.start..growth.recent).max_by(|&a, &b| curve.bytes[a].total_cmp(&curve.bytes[b]));
        [growth.start].into_iter().chain(fullest).any(has_moved_since)
    }

    /// Finds a function whose growth moves between its callees, or is spread too thinly over them.
    fn common_caller(&self, is_taken: &[bool], is_calm: &[bool], sites: &[Group]) -> Option<Group> {
        let callers =
            |stack: usize| self.blame.own_callers(self.stacks.locations(stack)).map(|frame| &frame.function);
        let free = (0..self.stacks.len()).filter(|&stack| !is_taken[stack]);
        let mut groups =
            group_by(free.flat_map(|stack| callers(stack).map(move |name| (Arc::clone(name), stack))));
        // Each also without the stacks that follow the load, whose noise could hide the rest.
        let calm_part = |(name, stacks): &(Arc<str>, Vec<usize>)| {
            let calm: Vec<usize> = stacks.iter().copied().filter(|&stack| is_calm[stack]).collect();
            (1..stacks.len()).contains(&calm.len()).then(|| (name.clone(), calm))
        };
        groups.extend(groups.iter().filter_map(calm_part).collect::<Vec<_>>());
        // One stack alone has been judged as a site.
        groups.retain(|(_, stacks)| stacks.len() > 1);

        let mut growing = self.stacks.judge(groups);
        growing.retain(|caller| caller.trend.evidence().is_some());
        let depth = |caller: &Group| {
            let below =
                |&stack: &usize| callers(stack).position(|name| *name == caller.function).unwrap_or(0);
            (100 * caller.stacks.iter().map(below).sum::<usize>() / caller.stacks.len(), caller.stacks.len())
        };
        let is_new = |caller: &Group| !self.is_explained(caller, sites) && !self.is_a_move(caller);
        growing.sort_by_cached_key(|caller| std::cmp::Reverse(caller.trend.evidence()));
        let rate = |caller: &Group| caller.trend.growth().map_or(0.0, |growth| growth.rate);
        let strongest = growing.first()?.trend.evidence();
        growing.retain(|caller| caller.trend.evidence() == strongest);
        growing.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
        let fastest = growing.iter().find(|caller| is_new(caller))?.clone();
        // Every caller of the culprit grows with it, so take the one with the fewest frames below it.
        let recent = fastest.trend.growth()?.recent;
        let least = self.stacks.gain(&fastest.curve, recent) / 2.0;
        growing
            .retain(|caller| overlaps(caller, &fastest) && self.stacks.gain(&caller.curve, recent) > least);
        growing.sort_by_cached_key(depth);
        Some(growing.into_iter().find(is_new).unwrap_or(fastest))
    }

    /// Whether the sites beneath a caller already say why it grows.
    fn is_explained(&self, caller: &Group, sites: &[Group]) -> bool {
        let Some(growth) = caller.trend.growth() else { return true };
        let gains = |group: &Group| {
            let [first, middle, last] = self.stacks.window_since(&group.curve, growth.start).thirds();
            let recent = self.stacks.gain(&group.curve, growth.recent);
            [last.to.bytes - first.from.bytes, first.bytes(), middle.bytes(), recent]
        };
        let whole = gains(caller).map(|gain| gain.max(1.0));
        let (mut even, mut largest, mut has_suspect) = (0.0, 0.0_f64, false);
        for site in sites.iter().filter(|site| overlaps(site, caller)) {
            let own = gains(site);
            let [share, early_share, middle_share, recent_share] =
                [0, 1, 2, 3].map(|nth| own[nth] / whole[nth]);
            let suspect = site.trend.growth().filter(|_| site.trend.evidence() >= caller.trend.evidence());
            // A table may have moved to a site whose own growth is far slower.
            let rate_share = suspect.map_or(0.0, |own| (own.rate + own.margin) / growth.rate);
            // One site that has made the whole curve is judged better without its neighbours' noise.
            if (growth.is_even && share.min(early_share).min(middle_share) >= MOST)
                || recent_share.min(2.0 * rate_share) >= MOST
            {
                return true;
            }
            if suspect.is_some_and(|own| own.is_even) && share * MAX_LISTED as f64 >= 1.0 {
                even += share.min(rate_share);
            }
            (largest, has_suspect) = (largest.max(early_share), has_suspect || suspect.is_some());
        }
        // A cache that filled, and then a leak beside it, are two things and not one that moves.
        even >= 0.5 || (growth.is_even && has_suspect && largest >= MOST)
    }

    /// Tasks that leak through one function are told apart, if they account for its growth one by one.
    fn split_by_span(&self, node: Group) -> Vec<Group> {
        let samples = &self.stacks.history.stacks().samples;
        let spans = group_by(node.stacks.iter().map(|&stack| (samples.get(stack).label(SPAN_LABEL), stack)));
        let Some(whole) = node.trend.leak().filter(|_| spans.len() > 1) else { return vec![node] };
        let mut parts =
            self.stacks.judge(spans.into_iter().map(|(_, stacks)| (node.function.clone(), stacks)).collect());
        parts.retain(|part| part.trend.leak().is_some());
        let explained: f64 = parts.iter().filter_map(|part| part.trend.leak()).map(|part| part.bytes).sum();
        if explained >= MOST * whole.bytes { parts } else { vec![node] }
    }

    /// With the location, span and stack at which `node` has gained most since the point `start`.
    pub(super) fn describe(&self, node: &Group, start: usize, growth: f64) -> GrowingSite {
        let (samples, gains) = (&self.stacks.history.stacks().samples, self.stacks.gains(start));
        let top = node.stacks.iter().copied().max_by(|&a, &b| gains[a].total_cmp(&gains[b])).unwrap_or(0);
        let sample = samples.get(top);

        let span = sample.label(SPAN_LABEL);
        let in_span = node.stacks.iter().filter(|&&stack| samples.get(stack).label(SPAN_LABEL) == span);
        let is_mostly_in_span = in_span.map(|&stack| gains[stack]).sum::<f64>()
            > 0.5 * node.stacks.iter().map(|&stack| gains[stack]).sum::<f64>();

        // A common caller takes the blame from the frame that the stack alone would give it to.
        let mut frames = self.blame.trace(sample.stack);
        let inner = frames.iter().position(|frame| frame.blamed).unwrap_or(0);
        let blamed = (inner..frames.len()).find(|&at| frames[at].function == *node.function).unwrap_or(inner);
        frames.iter_mut().enumerate().for_each(|(at, frame)| frame.blamed = at == blamed);
        GrowingSite {
            location: frames[blamed].location.clone(),
            span: span.filter(|_| is_mostly_in_span).map(str::to_owned),
            processes: self.growing_processes(node, &gains),
            stack: frames.iter().map(|frame| frame.function.clone()).collect(),
            frames,
            ..GrowingSite::new(&node.function, &node.curve.bytes, growth)
        }
    }

    /// Those that have gained at least a tenth as much as the first.
    fn growing_processes(&self, node: &Group, gains: &[f64]) -> Vec<Process> {
        let samples = &self.stacks.history.stacks().samples;
        let labelled =
            node.stacks.iter().filter_map(|&stack| Some((samples.get(stack).label(PROCESS_LABEL)?, stack)));
        let gain = |stacks: Vec<usize>| stacks.into_iter().map(|stack| gains[stack]).sum::<f64>();
        let mut all =
            Vec::from_iter(group_by(labelled).into_iter().map(|(name, stacks)| (name, gain(stacks))));
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        let is_notable = |(_, gain): &&(&str, f64)| *gain > 0.0 && *gain >= all[0].1 / 10.0;
        all.iter().take(MAX_LISTED).filter(is_notable).map(|(label, _)| Process::of(label)).collect()
    }
}

fn overlaps(site: &Group, caller: &Group) -> bool {
    site.stacks.iter().any(|stack| caller.stacks.binary_search(stack).is_ok())
}
