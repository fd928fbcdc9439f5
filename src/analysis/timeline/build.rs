//! Chooses the sites and stacks of a timeline, and sums the snapshots by them.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;

use super::call_tree::{CallTree, cut};
use super::{Moment, PeakMoment, Site, Timeline};
use crate::analysis::history::{History, PackedSnapshot};
use crate::analysis::peak::Peak;
use crate::error::Result;
use crate::profile::named_stacks::NamedStacks;
use crate::profile::{
    Blame, Frame, Importer, Label, Metric, Origin, Pattern, Profile, REMAINDER, View, ViewOptions,
};

/// About the most that a timeline adds to a page.
pub(crate) const MAX_BYTES: usize = 1 << 20;
const MAX_SITES: usize = 40;
const MAX_STACKS: usize = 2_000;
/// A number of bytes in JSON, with its comma.
const BYTES_PER_VALUE: usize = 9;
const MERGED_STACKS: &str =
    "Memory has been short, so a small stack may only have moved into or out of [smaller stacks].";

/// All that a timeline is made from.
pub(crate) struct Sources<'a> {
    history: &'a History,
    /// The history's stacks, and then those that only the peak has. The caller may symbolize them.
    pub(crate) stacks: Profile,
    peak: Option<PeakSource>,
}

struct PeakSource {
    peak: Peak,
    /// On the history's clock.
    time: f64,
    /// Indexes into the stacks, with their bytes.
    entries: Vec<(usize, u64)>,
}

/// The largest sites, each with the frame that is blamed for its largest stack, and the site of each stack.
struct Sites {
    frames: Vec<Frame>,
    of_stack: Vec<Option<usize>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(history: &'a History) -> Self {
        Self { history, stacks: history.stacks().clone(), peak: None }
    }

    /// `heap` is the peak's live heap, and `time` is on the history's clock.
    pub(crate) fn add_peak(&mut self, peak: Peak, heap: &Profile, time: f64) {
        self.stacks.period.clone_from(&heap.period);
        let mut importer = Importer::new(&self.stacks, heap);
        let entries = (heap.samples.iter())
            .map(|sample| (importer.add(sample.stack, &[], &[], &mut self.stacks), sample.values[1] as u64));
        self.peak = Some(PeakSource { peak, time, entries: entries.collect() });
    }

    pub(crate) fn timeline(self, skip: Option<&Pattern>, max_bytes: usize) -> Result<Timeline> {
        let snapshots = self.history.snapshots();
        let mut weights = vec![0; self.stacks.samples.len()];
        for (stack, bytes) in snapshots.iter().flat_map(entries).chain(self.peak_entries()) {
            weights[stack] = weights[stack].max(bytes);
        }
        let mut ranked: Vec<usize> = (0..weights.len()).filter(|&stack| weights[stack] > 0).collect();
        ranked.sort_by_key(|&stack| Reverse(weights[stack]));

        // The sites' own rows may take a third.
        let row_size = BYTES_PER_VALUE * (snapshots.len() + 2);
        let sites = self.sites(&ranked, skip, (max_bytes / 3 / row_size).min(MAX_SITES));
        let max_bytes = max_bytes.saturating_sub((sites.frames.len() + 1) * row_size);
        let largest = &ranked[..ranked.len().min(MAX_STACKS).min(max_bytes / row_size)];
        let view = self.tidied(largest, skip)?;
        let names = NamedStacks::new(&view, false).names;
        let origin = |name: &Arc<str>| {
            names.binary_search_by(|(own, _)| own.cmp(name)).map_or(Origin::Unnamed, |at| names[at].1)
        };

        let (mut tree, mut rows, mut row_ids) = (CallTree::default(), Vec::new(), HashMap::new());
        let (mut row_of, remainder) = (vec![0; weights.len()], Arc::from(REMAINDER));
        let mut tidy_stacks = view.profile.samples.iter();
        for &stack in &ranked {
            let site = sites.of_stack[stack];
            let mut innermost = None;
            let tidy = tidy_stacks.next().filter(|_| tree.size + rows.len() * row_size < max_bytes);
            for &id in tidy.iter().flat_map(|sample| sample.stack.iter().rev()) {
                for frame in view.profile.frames(view.profile.location(id)).iter().rev() {
                    innermost = Some(tree.frame(innermost, &frame.function, origin(&frame.function)));
                }
            }
            let innermost = innermost.unwrap_or_else(|| {
                let root = tree.frame(None, &remainder, Origin::Unnamed);
                let name = site.map(|site| &sites.frames[site].function);
                name.map_or(root, |name| tree.frame(Some(root), name, origin(name)))
            });
            row_of[stack] = *row_ids.entry((innermost, site)).or_insert_with(|| {
                rows.push((innermost, site));
                rows.len() - 1
            });
        }

        let first = snapshots.first().map_or(0.0, |snapshot| snapshot.time);
        let moment = |time: f64, entries: &mut dyn Iterator<Item = (usize, u64)>| {
            let bytes = sum_by(entries, rows.len(), |stack| Some(row_of[stack]));
            Moment { at: ((time - first) * 1e3).round() / 1e3, bytes }
        };
        let site = |frame: &Frame| Site {
            function: cut(&frame.function),
            location: frame.source().map(|it| cut(&it)),
        };
        Ok(Timeline {
            began: None,
            interval: self.stacks.period.as_ref().map_or(1, |period| period.value.max(1) as u64),
            snapshots: snapshots
                .iter()
                .map(|snapshot| moment(snapshot.time, &mut entries(snapshot)))
                .collect(),
            peak: (self.peak.as_ref())
                .map(|it| PeakMoment { peak: it.peak, heap: moment(it.time, &mut self.peak_entries()) }),
            sites: sites.frames.iter().map(site).collect(),
            functions: tree.functions,
            frames: tree.frames,
            rows,
            notes: self.history.has_merged_stacks().then(|| MERGED_STACKS.to_owned()).into_iter().collect(),
        })
    }

    fn peak_entries(&self) -> impl Iterator<Item = (usize, u64)> {
        self.peak.iter().flat_map(|peak| peak.entries.iter().copied())
    }

    /// `ranked` has the largest stacks first.
    fn sites(&self, ranked: &[usize], skip: Option<&Pattern>, max_sites: usize) -> Sites {
        let (blame, mut ids, mut frames) = (Blame::new(&self.stacks, skip), HashMap::new(), Vec::new());
        let mut of_stack = vec![None; self.stacks.samples.len()];
        for &stack in ranked {
            let frame = blame.frame(self.stacks.samples.get(stack).stack);
            if &*frame.function != REMAINDER {
                let line = frame.may_share_its_name().then(|| frame.source());
                let key = (frame.function.clone(), frame.own_file().to_owned(), line);
                of_stack[stack] = Some(*ids.entry(key).or_insert_with(|| {
                    frames.push(frame);
                    frames.len() - 1
                }));
            }
        }
        let mut highest = vec![0; frames.len()];
        for snapshot in self.history.snapshots() {
            let sums = sum_by(entries(snapshot), frames.len(), |stack| of_stack[stack]);
            highest.iter_mut().zip(sums).for_each(|(highest, sum)| *highest = sum.max(*highest));
        }
        let at_peak = sum_by(self.peak_entries(), frames.len(), |stack| of_stack[stack]);
        let mut kept: Vec<usize> = (0..frames.len()).collect();
        kept.sort_by_key(|&site| Reverse(highest[site].max(at_peak[site])));
        kept.truncate(max_sites);
        kept.sort_by_key(|&site| Reverse(highest[site]));
        of_stack.iter_mut().for_each(|site| *site = kept.iter().position(|&kept| Some(kept) == *site));
        Sites { frames: kept.into_iter().map(|site| frames[site].clone()).collect(), of_stack }
    }

    /// One sample for each of `stacks`, in their order, as a flamegraph would show it.
    fn tidied(&self, stacks: &[usize], skip: Option<&Pattern>) -> Result<View> {
        let mut chosen =
            Profile { program: self.stacks.known_program(), ..Profile::new(vec![Metric::inuse_space()]) };
        let mut importer = Importer::with_key(&chosen, &self.stacks.locations, &self.stacks.mappings, false);
        for &stack in stacks {
            // Without a label of its own, a stack would merge with others that look the same once tidied.
            let label = Label::new("stack", &stack.to_string());
            importer.add(self.stacks.samples.get(stack).stack, &[label], &[1], &mut chosen);
        }
        View::consuming(chosen, &ViewOptions { skip: skip.cloned(), ..ViewOptions::default() })
    }
}

fn entries(snapshot: &PackedSnapshot) -> impl Iterator<Item = (usize, u64)> {
    snapshot.entries().map(|entry| (entry.stack, entry.bytes))
}

fn sum_by(
    entries: impl Iterator<Item = (usize, u64)>,
    groups: usize,
    group_of: impl Fn(usize) -> Option<usize>,
) -> Vec<u64> {
    let mut sums = vec![0_u64; groups];
    for (group, bytes) in entries.filter_map(|(stack, bytes)| Some((group_of(stack)?, bytes))) {
        sums[group] = sums[group].saturating_add(bytes);
    }
    sums
}
