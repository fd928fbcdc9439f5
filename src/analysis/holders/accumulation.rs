//! Finds the points where reachable memory accumulates.
//!
//! A path goes on inwards for as long as its hop is one thing, or a few that each hold more than there are of them.
//! It ends before the many: 64 shards with 1,000 sessions each are a hop, and those sessions are its entries.

use hashbrown::HashMap;

use super::groups::{Forest, Group, Share};
use super::holder_report::Reason;
use super::sites::Kind;
use crate::scan::Label;

/// So many blocks are still single things.
const FEW: u64 = 3;
/// A few entries look unlike the rest because they were replaced during the scan. They stay with the rest.
const MIN_BESIDE_ENTRIES_ONE_IN: u64 = 20;
const MAX_HOPS: usize = 64;

/// Some memory, and what the scan says of it.
pub(super) struct Point<'a> {
    pub(super) path: Vec<Group>,
    pub(super) share: Share<'a>,
    pub(super) entries: u64,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Reachable,
    Lost,
    Cycle,
    Undecided(Reason),
    /// Too small for an entry.
    Other,
}

/// Adds the points at and below `root`. Only a part of `min_bytes` or more gets a point of its own.
pub(super) fn find<'a>(forest: &Forest<'a>, root: Group, min_bytes: u64, points: &mut Vec<Point<'a>>) {
    let mut paths = vec![vec![root]];
    while let Some(mut path) = paths.pop() {
        let Some(mut last) = path.pop() else { continue };
        let children = forest.split(&mut last);
        let is_hop = |child: &Group| {
            child.heads <= FEW
                || forest.spread(child) / child.heads >= child.heads
                || forest.bytes_under_singles(child) > child.total / 2
        };
        let of_entries: u64 = children.iter().filter(|child| !is_hop(child)).map(|child| child.total).sum();
        let min_bytes = min_bytes.max(of_entries / MIN_BESIDE_ENTRIES_ONE_IN);
        let goes_on = |child: &Group| {
            is_hop(child) && child.total >= min_bytes && child.label != Label::Rest && path.len() < MAX_HOPS
        };
        let (hops, mut held): (Vec<Group>, Vec<Group>) = children.into_iter().partition(goes_on);
        let tops: Vec<_> = held.iter().flat_map(|child| child.nodes.iter().copied()).collect();
        let share = forest.share(&[forest.below(&tops), last.nodes.clone()].concat());
        let is_task = matches!(last.label, Label::Task(_));
        let is_end = is_task || hops.iter().map(|hop| hop.total).sum::<u64>() < share.bytes / 10;
        let mut entries = if is_end { count_entries(&last, &held) } else { 0 };
        let is_unnamed = last.site.is_none() && !is_task;
        path.push(last);
        paths.extend(hops.into_iter().map(|hop| path.iter().cloned().chain([hop]).collect()));
        // The entries' own line is then the nearest that there is to the container's.
        if let Some(main) = held.first_mut().filter(|main| is_unnamed && main.site.is_some()) {
            if forest.kind(main) == Kind::Tree && path.last().is_some_and(|last| last.entries == 0) {
                let below = forest.split(main);
                entries = count_entries(&Group { heads: 1, ..main.clone() }, &below);
            }
            path.extend((main.total > share.bytes / 2).then(|| main.clone()));
        }
        points.push(Point { path, share, entries, state: State::Reachable });
    }
}

fn count_entries(container: &Group, held: &[Group]) -> u64 {
    match held.first() {
        _ if container.entries > 0 => container.entries,
        _ if matches!(container.label, Label::Task(_)) && container.blocks > 1 => container.blocks,
        Some(main) if main.total > container.bytes / 2 && main.label != Label::Rest => {
            let mut by_class = HashMap::<u16, (u64, u64)>::new();
            for child in held {
                let (heads, bytes) = by_class.entry(child.class).or_default();
                (*heads, *bytes) = (*heads + child.heads, *bytes + child.total);
            }
            // Where each entry has a block of each size, they all give the same count.
            let (count, bytes) = by_class[&main.class];
            let agrees = |&(heads, own): &(u64, u64)| own < bytes / 20 || heads.abs_diff(count) <= count / 20;
            if by_class.values().all(agrees) { count } else { 0 }
        }
        _ => 0,
    }
}
