//! Sorts the pieces of unreachable memory into leaks, and finds the hops that show each leak.
//!
//! A piece is a child of [`Label::Lost`](crate::scan::Label::Lost). Two leaks may well be allocated by one helper, so
//! pieces are told apart by their own blocks: those of the cycle, or the topmost.

use std::cmp::Reverse;

use super::groups::{Forest, Group};
use super::sites::SiteId;
use crate::scan::{Node, NodeId};

pub(super) struct Leak {
    /// Largest first.
    pub(super) tops: Vec<NodeId>,
    /// What allocated most of its largest piece. `None` if nothing in it was recorded.
    pub(super) site: Option<SiteId>,
    hop_sites: Vec<SiteId>,
    hop_classes: Vec<u16>,
}

pub(super) fn sort(forest: &Forest<'_>, mut tops: Vec<NodeId>) -> Vec<Leak> {
    tops.sort_by_cached_key(|&top| Reverse(forest.group(top).total));
    let mut leaks = Vec::<Leak>::new();
    for top in tops {
        let hops = hops(forest, top);
        let piece = Leak {
            tops: vec![top],
            site: forest.site_of(&forest.below(&[top])),
            hop_sites: hops
                .iter()
                .flat_map(|&id| forest.share(&[id]).sites(forest.sites).into_keys())
                .collect(),
            hop_classes: hops.iter().map(|&id| forest.node(id).class).collect(),
        };
        let Some(leak) = leaks.iter_mut().find(|leak| leak.takes(&piece)) else {
            leaks.push(piece);
            continue;
        };
        leak.tops.push(top);
        leak.hop_sites.extend(piece.hop_sites);
        leak.hop_classes.extend(piece.hop_classes);
    }
    leaks
}

impl Leak {
    fn takes(&self, piece: &Self) -> bool {
        let shares_a_site = piece.hop_sites.iter().any(|site| self.hop_sites.contains(site));
        let shares_a_size = piece.hop_classes.iter().any(|class| self.hop_classes.contains(class));
        let is_unnamed = self.hop_sites.is_empty() || piece.hop_sites.is_empty();
        let has_gaps = piece.hop_sites.len() < piece.hop_classes.len();
        let has_its_sizes = piece.hop_classes.iter().all(|class| self.hop_classes.contains(class));
        let is_alike = is_unnamed && shares_a_size || has_gaps && has_its_sizes;
        shares_a_site || self.site == piece.site && (self.site.is_none() || is_alike)
    }
}

/// Round the cycle, or the top alone.
fn hops(forest: &Forest<'_>, top: NodeId) -> Vec<NodeId> {
    let up = |&id: &NodeId| (id != top && id != Node::TOP).then(|| forest.node(id).parent);
    let mut hops = Vec::from_iter(std::iter::successors(forest.node(top).cycle_end.or(Some(top)), up));
    hops.reverse();
    hops
}

/// The largest of the cycles, or the topmost block. A cycle may have been entered at any of its blocks, so each hop is
/// named from the blocks of its size in all of them. The newest are the likeliest to have a witness, and also to
/// be among the `stale`.
pub(super) fn path(forest: &Forest<'_>, tops: &[NodeId], stale: &[NodeId]) -> Vec<Group> {
    let hops = |&top: &NodeId| hops(forest, top);
    let all: Vec<NodeId> = tops.iter().flat_map(hops).collect();
    let largest = tops.first();
    let named = |id: NodeId| {
        let is_alike = |&other: &NodeId| forest.node(other).class == forest.node(id).class;
        let alike = |nodes: &[NodeId]| Vec::from_iter(nodes.iter().copied().filter(is_alike));
        let mut sources = [vec![id], alike(&all), alike(stale)].into_iter();
        let (site, nodes) = sources.find_map(|nodes| Some((forest.site_of(&nodes)?, nodes))).unzip();
        let group = forest.group(id);
        let (bytes, nodes) = (group.bytes / group.blocks.max(1), nodes.unwrap_or_default());
        Group { site, nodes: [nodes, alike(&all)].concat(), heads: 1, blocks: 1, bytes, ..group }
    };
    let mut path: Vec<Group> = largest.map(hops).into_iter().flatten().map(named).collect();
    // Two types of one size are mixed in the same nodes, so the second gets the name that the first did not.
    for nth in 1..path.len() {
        let taken = Vec::from_iter(path[..nth].iter().filter_map(|hop| hop.site));
        if path[nth].site.is_some_and(|site| taken.contains(&site)) {
            let alike = all.iter().copied().filter(|&id| forest.node(id).class == path[nth].class);
            let sites = forest.share(&Vec::from_iter(alike)).sites(forest.sites);
            let other = sites.into_iter().filter(|(site, _)| !taken.contains(site)).max_by_key(|it| it.1);
            path[nth].site = other.map(|(site, _)| site).or(path[nth].site);
        }
    }
    path.dedup_by_key(|hop| (hop.class, hop.site));
    // The same cycle reads the same in each scan.
    let line =
        |hop: &Group| hop.site.map(|site| &forest.sites.all[site].frame).map(|at| (at.file.clone(), at.line));
    let first = (0..path.len()).min_by_key(|&nth| (path[nth].site.is_none(), line(&path[nth])));
    path.rotate_left(first.unwrap_or(0));
    path
}
