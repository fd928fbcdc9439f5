//! Makes entries of the memory that no trusted pointer leads to.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use super::accumulation::{Point, State};
use super::groups::{Forest, Group, Share};
use super::holder_report::Reason;
use super::pieces::{self, Leak};
use super::sites::SiteId;
use crate::scan::{Label, Node, NodeId};

/// If more than this part of a site's memory turned up again, the rest may only have been missed.
const MAX_MOVED_ONE_IN: u64 = 4;
/// More separate pieces than this cannot all be in registers.
const MAX_IN_REGISTERS: u64 = 100;

/// Also takes out of `forest` what only seems to be reachable.
pub(super) fn find<'a>(forest: &mut Forest<'a>, has_registers: bool) -> Vec<Point<'a>> {
    let tops = |label: Label| {
        let root = forest.children_of(Node::TOP).iter().find(|&&id| forest.node(id).label == label);
        root.map_or(Vec::new(), |&id| forest.children_of(id).to_vec())
    };
    let (lost, moved, spare) = (tops(Label::Lost), tops(Label::Moved), tops(Label::Spare));
    let stale = stale_tops(forest, &lost);
    stale.iter().for_each(|&id| forest.detach(id));

    let mut points = Vec::new();
    let (mut moved_bytes, stale_by_site) = (HashMap::new(), by_site(forest, stale.clone()));
    for (tops, reason) in [(moved, Reason::Moved), (spare, Reason::Spare), (stale, Reason::Stale)] {
        for (site, tops) in by_site(forest, tops) {
            let share = forest.share(&forest.below(&tops));
            if reason == Reason::Moved {
                moved_bytes.insert(site, share.bytes);
            }
            let state = if site.is_some() { State::Undecided(reason) } else { State::Other };
            points.push(Point { path: Vec::new(), share, entries: 0, state });
        }
    }
    let (cycles, trees): (Vec<_>, Vec<_>) =
        lost.into_iter().partition(|&id| forest.node(id).cycle_end.is_some());
    for (tops, state) in [(cycles, State::Cycle), (trees, State::Lost)] {
        for Leak { site, tops, .. } in pieces::sort(forest, tops) {
            let share = forest.share(&forest.below(&tops));
            let disturbed = tops.iter().map(|&id| forest.node(id).disturbed_bytes).sum();
            let moved = moved_bytes.get(&site).copied().unwrap_or(0).max(disturbed);
            let entries = tops.iter().map(|&id| forest.node(id).heads).sum();
            let state = match site {
                // It may be the allocator's, heaplens' own, or long since freed.
                None => State::Other,
                Some(_) if moved > (moved + share.bytes) / MAX_MOVED_ONE_IN => {
                    State::Undecided(Reason::Moved)
                }
                Some(_) if !has_registers && entries <= MAX_IN_REGISTERS => {
                    State::Undecided(Reason::Registers)
                }
                Some(_) => state,
            };
            let stale = forest.below(stale_by_site.get(&site).map_or(&[], Vec::as_slice));
            let point = Point { path: pieces::path(forest, &tops, &stale), share, entries, state };
            points.extend(part_by_site(forest, point));
        }
    }
    points
}

/// In order of site, so that the result does not depend on a hash.
fn by_site(forest: &Forest<'_>, tops: Vec<NodeId>) -> BTreeMap<Option<SiteId>, Vec<NodeId>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for top in tops {
        groups.entry(forest.site_of(&forest.below(&[top]))).or_default().push(top);
    }
    // A piece with few records may have none from the line that allocated most of it.
    let bytes = |tops: &[NodeId]| tops.iter().map(|&top| forest.group(top).total).sum::<u64>();
    let Some((&main, tops)) =
        groups.iter().filter(|(site, _)| site.is_some()).max_by_key(|(_, tops)| bytes(tops))
    else {
        return groups;
    };
    let (sites, max_bytes) = (forest.share(&forest.below(tops)).sites(forest.sites), bytes(tops) / 3);
    let is_part = |site: &SiteId| sites.contains_key(site) && bytes(&groups[&Some(*site)]) < max_bytes;
    for site in Vec::from_iter(groups.keys().flatten().copied().filter(is_part)) {
        let part = groups.remove(&Some(site)).unwrap_or_default();
        groups.entry(main).or_default().extend(part);
    }
    groups
}

/// Lone blocks of one size look alike to the scan, so only their samples tell two such leaks apart.
fn part_by_site<'a>(forest: &Forest<'a>, point: Point<'a>) -> Vec<Point<'a>> {
    let mut sites = point.share.sites(forest.sites);
    sites.retain(|_, bytes| *bytes > 0);
    let ([top], true) = (&point.path[..], point.entries == point.share.blocks && sites.len() > 1) else {
        return vec![point];
    };
    let (mut left, mut left_weight) = ((point.share.blocks, point.share.bytes), sites.values().sum::<u64>());
    let part = |(site, weight): (SiteId, u64)| {
        let of = |whole: u64| (u128::from(whole) * u128::from(weight) / u128::from(left_weight)) as u64;
        let (blocks, bytes) = (of(left.0), of(left.1));
        (left, left_weight) = ((left.0 - blocks, left.1 - bytes), left_weight - weight);
        let mut records = point.share.records.clone();
        records.retain(|(record, _)| forest.sites.of_stack[record.stack] == site);
        let path = vec![Group { site: Some(site), ..top.clone() }];
        Point { path, share: Share { blocks, bytes, records }, entries: 0, state: point.state }
    };
    sites.into_iter().map(part).collect()
}

/// A doubtful pointer is the true one if it is all that holds a ring. It is stale if others like its block are lost.
fn stale_tops(forest: &Forest<'_>, lost: &[NodeId]) -> Vec<NodeId> {
    let recorded = lost.iter().filter_map(|&top| Some((forest.site_of(&forest.below(&[top]))?, top)));
    let (_, tops): (Vec<_>, Vec<_>) = recorded.unzip();
    let nodes = forest.below(&tops);
    let sites: HashSet<SiteId> = nodes.iter().filter_map(|&id| forest.site_of(&[id])).collect();
    let classes: HashSet<u16> = nodes.iter().map(|&id| forest.node(id).class).collect();
    let is_reachable =
        |id: &&NodeId| !matches!(forest.node(**id).label, Label::Lost | Label::Moved | Label::Spare);
    let (mut stale, mut next) =
        (Vec::new(), Vec::from_iter(forest.children_of(Node::TOP).iter().filter(is_reachable)));
    while let Some(&id) = next.pop() {
        let is_like_lost = || match forest.site_of(&forest.below(&[id])) {
            Some(site) => sites.contains(&site),
            None => classes.contains(&forest.node(id).class),
        };
        if forest.node(id).label == Label::Doubtful && is_like_lost() {
            stale.push(id);
        } else {
            next.extend(forest.children_of(id));
        }
    }
    stale
}
