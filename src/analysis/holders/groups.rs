//! The scan's nodes, merged by name.
//!
//! The scan tells blocks apart by size and by the field that points to them, which is finer than people do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::sites::{Dependency, InlinedCall, Kind, SiteId, Sites};
use crate::scan::RecordedBlocks;
use crate::scan::{Label, Node, NodeId};

/// So many siblings of one size are an array's elements, and one's name is that of all.
const MIN_ELEMENTS: usize = 4;

pub(super) struct Forest<'a> {
    nodes: &'a [Node],
    pub(super) sites: &'a Sites,
    children: Vec<Vec<NodeId>>,
    records: Vec<Vec<&'a RecordedBlocks>>,
    /// With all that is below.
    totals: Vec<u64>,
}

/// Nodes that are one hop.
#[derive(Clone, Debug)]
pub(super) struct Group {
    pub(super) nodes: Vec<NodeId>,
    pub(super) label: Label,
    pub(super) class: u16,
    pub(super) site: Option<SiteId>,
    pub(super) blocks: u64,
    pub(super) bytes: u64,
    /// How many separate things it is. A list is one, however long.
    pub(super) heads: u64,
    pub(super) entries: u64,
    /// The bytes with all that is below.
    pub(super) total: u64,
}

/// Some nodes' blocks.
#[derive(Default)]
pub(super) struct Share<'a> {
    pub(super) blocks: u64,
    pub(super) bytes: u64,
    /// Each with its node's bytes.
    pub(super) records: Vec<(&'a RecordedBlocks, u64)>,
}

impl<'a> Forest<'a> {
    pub(super) fn new(nodes: &'a [Node], records: &'a [RecordedBlocks], sites: &'a Sites) -> Self {
        let (children, by_node) = (vec![Vec::new(); nodes.len()], vec![Vec::new(); nodes.len()]);
        let mut forest = Self { nodes, sites, children, records: by_node, totals: Node::totals(nodes) };
        for (node, id) in nodes.iter().zip(0..).skip(1).filter(|(_, id)| forest.totals[usize::from(*id)] > 0)
        {
            forest.children[usize::from(node.parent)].push(id);
        }
        records.iter().for_each(|record| forest.records[usize::from(record.node)].push(record));
        forest
    }

    pub(super) fn node(&self, id: NodeId) -> &'a Node {
        &self.nodes[usize::from(id)]
    }

    pub(super) fn children_of(&self, id: NodeId) -> &[NodeId] {
        &self.children[usize::from(id)]
    }

    /// `tops`, and all that is below them.
    pub(super) fn below(&self, tops: &[NodeId]) -> Vec<NodeId> {
        let (mut found, mut next) = (tops.to_vec(), 0);
        while let Some(&id) = found.get(next) {
            found.extend(self.children_of(id));
            next += 1;
        }
        found
    }

    /// Takes a node, with all that is below it, away from its parent.
    pub(super) fn detach(&mut self, id: NodeId) {
        let (bytes, mut above) = (self.totals[usize::from(id)], self.node(id).parent);
        self.children[usize::from(above)].retain(|&child| child != id);
        while above != Node::TOP {
            self.totals[usize::from(above)] -= bytes;
            above = self.node(above).parent;
        }
    }

    pub(super) fn share(&self, nodes: &[NodeId]) -> Share<'a> {
        let mut share = Share::default();
        for &id in nodes {
            let node = self.node(id);
            share.blocks += node.blocks;
            share.bytes += node.bytes;
            share.records.extend(self.records[usize::from(id)].iter().map(|&record| (record, node.bytes)));
        }
        share
    }

    /// Where most of these nodes' own blocks were allocated.
    pub(super) fn site_of(&self, nodes: &[NodeId]) -> Option<SiteId> {
        self.share(nodes).main_site(self.sites)
    }

    /// That of its own recorded blocks.
    pub(super) fn constructor(&self, group: &Group) -> Option<InlinedCall> {
        let (main, _) =
            self.records_at_site(group).max_by_key(|&(record, bytes)| (record.bytes as u64, bytes))?;
        self.sites.constructors[main.stack]
    }

    /// The crate that allocated its own blocks, and the line there, as far as their records agree.
    pub(super) fn dependency(&self, group: &Group) -> Option<Dependency> {
        let mut all =
            self.records_at_site(group).map(|(record, _)| self.sites.dependencies[record.stack].as_ref());
        let first = all.next()??.clone();
        all.try_fold(first, |mut shared, next| {
            let next = next.filter(|next| next.name == shared.name)?;
            shared.line.take_if(|line| next.line.as_ref() != Some(line));
            Some(shared)
        })
    }

    fn records_at_site(&self, group: &Group) -> impl Iterator<Item = (&RecordedBlocks, u64)> {
        let (records, site) = (self.share(&group.nodes).records, group.site);
        records.into_iter().filter(move |(record, _)| Some(self.sites.of_stack[record.stack]) == site)
    }

    pub(super) fn group(&self, id: NodeId) -> Group {
        let Node { label, class, blocks, bytes, heads, entries, .. } = self.node(id).clone();
        let (site, total) = (self.site_of(&[id]), self.totals[usize::from(id)]);
        Group { nodes: vec![id], label, class, site, blocks, bytes, heads, entries, total }
    }

    /// Largest first. The further blocks of a list or a tree join `parent`, and their children are its own.
    pub(super) fn split(&self, parent: &mut Group) -> Vec<Group> {
        let (mut siblings, mut next) = (Vec::new(), 0);
        while let Some(&id) = parent.nodes.get(next) {
            for child in self.children_of(id).iter().map(|&child| self.group(child)) {
                if self.continues(parent, &child) {
                    parent.join(Group { heads: 0, total: 0, ..child });
                } else {
                    siblings.push(child);
                }
            }
            next += 1;
            if next == parent.nodes.len() && self.kind(parent) == Kind::Tree {
                // A leaf that has no record is known by its size.
                let classes = Vec::from_iter(parent.nodes.iter().map(|&id| self.node(id).class));
                let is_leaf = |child: &mut Group| child.site.is_none() && classes.contains(&child.class);
                siblings
                    .extract_if(.., is_leaf)
                    .for_each(|leaf| parent.join(Group { heads: 0, total: 0, ..leaf }));
            }
        }
        siblings
            .iter_mut()
            .filter(|group| group.label == Label::Doubtful)
            .for_each(|group| group.label = Label::Plain);
        share_names(&mut siblings);
        let key =
            |group: &Group| (group.site, group.label.clone(), group.site.is_none().then_some(group.class));
        let mut counts = HashMap::<_, usize>::new();
        siblings.iter().for_each(|group| *counts.entry(key(group)).or_default() += 1);
        // Two fields of one type grow at the same line, and only one may leak.
        let is_field = |group: &Group| {
            let is_container = matches!(self.kind(group), Kind::Table | Kind::Vector | Kind::Queue);
            is_container && group.blocks == 1 && parent.blocks <= 1 && counts[&key(group)] < MIN_ELEMENTS
        };
        merge(siblings, |group| (key(group), is_field(group).then(|| group.nodes[0])))
    }

    fn continues(&self, parent: &Group, child: &Group) -> bool {
        let may_be_same = parent.site.zip(child.site).is_none_or(|(a, b)| a == b);
        let is_tree = parent.site == child.site && self.kind(child) == Kind::Tree;
        is_tree
            || parent.class == child.class && parent.label == child.label && child.is_linked() && may_be_same
    }

    pub(super) fn kind(&self, group: &Group) -> Kind {
        let unnamed = if group.label == Label::Table { Kind::Table } else { Kind::Block };
        group
            .site
            .map(|site| self.sites.all[site].kind)
            .filter(|&kind| kind != Kind::Block)
            .unwrap_or(unnamed)
    }

    /// Its bytes that hang from single blocks further in, such as state that many share.
    pub(super) fn bytes_under_singles(&self, group: &Group) -> u64 {
        let children =
            |ids: &[NodeId]| Vec::from_iter(ids.iter().flat_map(|&id| self.children_of(id)).copied());
        let (mut bytes, mut level) = (0, children(&group.nodes));
        while !level.is_empty() {
            let (singles, many): (Vec<_>, Vec<_>) = level.iter().partition(|&&id| self.node(id).heads == 1);
            bytes += singles.into_iter().map(|id: NodeId| self.totals[usize::from(id)]).sum::<u64>();
            level = children(&many);
        }
        bytes
    }

    /// The most blocks that it has or points to, of one size.
    pub(super) fn spread(&self, group: &Group) -> u64 {
        let mut by_class = HashMap::<u16, u64>::new();
        for &child in group.nodes.iter().flat_map(|&id| self.children_of(id)) {
            *by_class.entry(self.node(child).class).or_default() += self.node(child).blocks;
        }
        by_class.into_values().fold(group.blocks, u64::max)
    }
}

/// Largest first.
pub(super) fn merge<K: Eq + std::hash::Hash>(groups: Vec<Group>, key: impl Fn(&Group) -> K) -> Vec<Group> {
    let (mut merged, mut places) = (Vec::<Group>::new(), HashMap::new());
    for group in groups {
        match *places.entry(key(&group)).or_insert(merged.len()) {
            place if place < merged.len() => merged[place].join(group),
            _ => merged.push(group),
        }
    }
    merged.sort_by_key(|group| Reverse(group.total));
    merged
}

/// Two fields that point to blocks of one size may be quite different things, so a name is not lent lightly.
fn share_names(siblings: &mut [Group]) {
    siblings.sort_by_key(|group| (group.class, group.site));
    for alike in siblings.chunk_by_mut(|a, b| a.class == b.class) {
        let Some(named) = alike.iter().find(|group| group.site.is_some()) else { continue };
        let (site, label, is_linked, count) =
            (named.site, named.label.clone(), named.is_linked(), alike.len());
        if alike.iter().all(|group| group.site.is_none() || group.site == site) {
            let is_same = |group: &&mut Group| count >= MIN_ELEMENTS || is_linked && group.is_linked();
            alike
                .iter_mut()
                .filter(|group| group.label == label)
                .filter(is_same)
                .for_each(|group| group.site = site);
        }
    }
}

impl Group {
    /// Whether it is a list or a tree.
    pub(super) fn is_linked(&self) -> bool {
        self.blocks > self.heads
    }

    fn join(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.site = self.site.or(other.site);
        self.blocks += other.blocks;
        self.bytes += other.bytes;
        self.heads += other.heads;
        self.entries += other.entries;
        self.total += other.total;
    }
}

impl Share<'_> {
    pub(super) fn is_sampled(&self) -> bool {
        self.records.iter().any(|(record, _)| record.bytes > 0.0)
    }

    /// The bytes that each site's samples stand for. Zero if it has only witnesses.
    pub(super) fn sites(&self, sites: &Sites) -> BTreeMap<SiteId, u64> {
        let mut sums = BTreeMap::new();
        for (record, _) in &self.records {
            *sums.entry(sites.of_stack[record.stack]).or_default() += record.bytes as u64;
        }
        sums
    }

    /// By the samples, or without any, by the size of the nodes whose blocks were recorded for their names.
    pub(super) fn main_site(&self, sites: &Sites) -> Option<SiteId> {
        let mut sums = HashMap::<SiteId, (u64, u64)>::new();
        for (record, node_bytes) in &self.records {
            let sum = sums.entry(sites.of_stack[record.stack]).or_default();
            *sum = (sum.0 + record.bytes as u64, sum.1 + node_bytes);
        }
        sums.into_iter().max_by_key(|&(site, sum)| (sum, site)).map(|(site, _)| site)
    }
}
