//! What keeps the heap alive, by name.
//!
//! A scan gives a tree of paths, and the stacks of a few blocks in it. `groups` merges its nodes by those stacks,
//! `accumulation` and `unreachable` pick the points that are worth an entry, and `hops` puts their paths into words.

mod accumulation;
mod entries;
mod groups;
mod holder_report;
mod hops;
mod pieces;
mod sites;
#[cfg(test)]
mod tests;
mod type_names;
mod unreachable;

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use self::accumulation::State;
use self::entries::{Entry, Row};
pub(crate) use self::holder_report::{Holder, HolderReport, Hop, Reason, Undecided};
pub(crate) use self::hops::Symbols;
use crate::calendar::unix_seconds;
use crate::error::Result;
use crate::profile::{Blame, Frame, Label, Location, LocationId, Pattern, Profile, View, ViewOptions};
use crate::scan::ScannedHeap;
use crate::units::{MIB, format_bytes};

const ONE_WAY: &str = "A path is one way to reach the memory, and perhaps not the only one.";
/// Less may be heaplens' own, where it shares the allocator.
const MIN_REPLACED_BYTES: u64 = 8 * MIB;
const NOT_SAMPLED: &str = "[not sampled]";
/// While rows pass through a view, it tells which is which.
const ROW_LABEL: &str = "row";
/// Of a suspect's memory, a smaller part than this is not worth a line.
const MIN_OF_SUSPECT_ONE_IN: u64 = 50;

/// The named result of one scan.
pub(crate) struct Holders {
    /// Their values mean nothing.
    stacks: Profile,
    entries: Vec<Entry>,
    took: Duration,
}

/// An entry, and those of its rows that were asked for.
type Selected<'a> = (&'a Entry, Vec<Row>);

impl Holders {
    /// The stacks of `heap` have their names. `took` gives the time since the scan began.
    pub(crate) fn new(heap: ScannedHeap, symbols: &dyn Symbols, took: impl FnOnce() -> Duration) -> Self {
        let ((entries, replaced), mut stacks) = (entries::of(&heap, symbols), heap.stacks);
        let total = heap.scan.freed_bytes + heap.scan.nodes.iter().map(|node| node.bytes).sum::<u64>();
        if replaced > (total / 10).max(MIN_REPLACED_BYTES) {
            let (replaced, total) = (format_bytes(replaced), format_bytes(total));
            stacks.note(format!(
                "{replaced} of {total} was freed or replaced during the scan and is in no entry, so sizes are too low."
            ));
        }
        stacks.note(ONE_WAY);
        Self { stacks, entries, took: took() }
    }

    /// Each stack is a path from a root, and then the code that allocated what lies at its end.
    pub(crate) fn view(&self, options: &ViewOptions) -> Result<View> {
        let (selected, notes) = self.select(options)?;
        let blame = Blame::new(&self.stacks, options.skip.as_ref());
        let leaf = (!options.all_frames).then_some(&blame);
        let profile = self.profile(&selected, leaf, |_, labels| labels.to_vec());
        let plain =
            ViewOptions { focus: None, ignore: None, skip: None, all_frames: true, ..options.clone() };
        let mut view = View::consuming(profile, &plain)?;
        view.profile.notes = notes;
        Ok(View { options: options.clone(), ..view })
    }

    pub(crate) fn report(&self, options: &ViewOptions) -> Result<HolderReport> {
        let (selected, notes) = self.select(options)?;
        let notes = notes.into_iter().map(|note| note.text).collect();
        Ok(HolderReport {
            notes,
            ..self.describe(&selected, &Blame::new(&self.stacks, options.skip.as_ref()))
        })
    }

    /// Only the memory that this suspect of the verdict allocated, itself or through the calls on its line.
    pub(crate) fn of_suspect(
        &self,
        function: &str,
        location: Option<&str>,
        skip: Option<&Pattern>,
    ) -> HolderReport {
        let blame = Blame::new(&self.stacks, skip);
        let is_there = |frame: &Frame| &*frame.function == function && frame.source().as_deref() == location;
        let is_in_it =
            |frame: &Frame| &*frame.function == function && (!frame.may_share_its_name() || is_there(frame));
        let is_its = |row: &Row| {
            let Some(stack) = row.stack.map(|index| self.stacks.samples.get(index).stack) else {
                return false;
            };
            let has_it = |&id: &LocationId| self.stacks.frames(self.stacks.location(id)).iter().any(is_there);
            is_in_it(&blame.frame(stack)) || stack.iter().any(has_it)
        };
        let rows = |entry: &Entry| entry.rows.iter().copied().filter(is_its).collect();
        let selected: Vec<Selected<'_>> = self.entries.iter().map(|entry| (entry, rows(entry))).collect();
        let mut report = self.describe(&selected, &blame);
        let min_bytes = report.total / MIN_OF_SUSPECT_ONE_IN;
        report.holders.retain(|holder| holder.bytes >= min_bytes);
        report.undecided.retain(|part| part.bytes >= min_bytes);
        report
    }

    /// `focus` and `ignore` match the hops and the whole stacks, whichever of those are shown.
    fn select(&self, options: &ViewOptions) -> Result<(Vec<Selected<'_>>, Vec<crate::profile::Note>)> {
        let mut selected: Vec<Selected<'_>> =
            self.entries.iter().map(|entry| (entry, entry.rows.clone())).collect();
        let numbered =
            |nth: usize, labels: &[Label]| [labels, &[Label::new(ROW_LABEL, &nth.to_string())]].concat();
        let view = View::consuming(self.profile(&selected, None, numbered), options)?;
        let number = |sample: crate::profile::Sample<'_>| sample.label(ROW_LABEL)?.parse().ok();
        let (kept, mut numbers): (HashSet<usize>, _) =
            (view.profile.samples.iter().filter_map(number).collect(), 0..);
        for (_, rows) in &mut selected {
            rows.retain(|_| numbers.next().is_some_and(|nth| kept.contains(&nth)));
        }
        Ok((selected, view.profile.notes))
    }

    /// With `leaf`, only the blamed frame of each stack is kept. `labels` is given each row's number.
    fn profile(
        &self,
        selected: &[Selected<'_>],
        leaf: Option<&Blame<'_>>,
        labels: impl Fn(usize, &[Label]) -> Vec<Label>,
    ) -> Profile {
        let locations = if leaf.is_some() { Vec::new() } else { self.stacks.locations.clone() };
        let (mut profile, mut ids) = (Profile { locations, ..self.stacks.emptied() }, HashMap::new());
        let rows = selected.iter().flat_map(|(entry, rows)| rows.iter().map(move |row| (entry, row)));
        for (nth, (entry, row)) in rows.enumerate() {
            let sample = row.stack.map(|index| self.stacks.samples.get(index));
            let (mut stack, frame) = match (sample, leaf) {
                (Some(sample), None) => (sample.stack.to_vec(), None),
                (Some(sample), Some(blame)) => (Vec::new(), Some(blame.frame(sample.stack))),
                (None, _) => (Vec::new(), Some(Frame::named(NOT_SAMPLED))),
            };
            let heading = heading(entry.state).map(Frame::named);
            for frame in frame.into_iter().chain(entry.path.iter().rev().cloned()).chain(heading) {
                let location =
                    |frame: &Frame| Location { frames: [frame.clone()].into(), ..Location::default() };
                stack.push(
                    *ids.entry(frame).or_insert_with_key(|frame| profile.add_location(location(frame))),
                );
            }
            let labels = labels(nth, sample.map_or(&[], |sample| sample.labels));
            profile.samples.add(&stack, &labels, &[row.objects as i64, row.bytes as i64]);
        }
        profile
    }

    fn describe(&self, selected: &[Selected<'_>], blame: &Blame<'_>) -> HolderReport {
        let mut report = HolderReport {
            time: self.stacks.time.map_or(0, |time| unix_seconds(time) as u64),
            scan_seconds: self.took.as_millis() as f64 / 1000.0,
            notes: self.stacks.notes.iter().map(|note| note.text.clone()).collect(),
            ..HolderReport::default()
        };
        let sum =
            |rows: &[Row]| rows.iter().fold((0, 0), |sum, row| (sum.0 + row.objects, sum.1 + row.bytes));
        for (entry, rows) in selected.iter().filter(|(_, rows)| !rows.is_empty()) {
            let ((objects, bytes), main) = (sum(rows), self.main_frame(rows, blame));
            let (function, location) = (main.function.to_string(), main.source());
            report.total += bytes;
            let hop = |hop: &Frame| Hop { name: hop.function.to_string(), location: hop.source() };
            match entry.state {
                State::Other => {}
                State::Undecided(reason) => {
                    report.undecided.push(Undecided { bytes, objects, reason, function, location });
                }
                state => report.holders.push(Holder {
                    bytes,
                    objects,
                    // The count is that of the whole, and would mislead beside a small part of its bytes.
                    entries: if bytes > sum(&entry.rows).1 / 2 { entry.entries } else { 0 },
                    reachable: state == State::Reachable,
                    cycle: state == State::Cycle,
                    path: entry.path.iter().map(hop).collect(),
                    function,
                    location,
                }),
            }
        }
        report.holders.sort_by_key(|holder| Reverse(holder.bytes));
        report.undecided.sort_by_key(|part| Reverse(part.bytes));
        report
    }

    fn main_frame(&self, rows: &[Row], blame: &Blame<'_>) -> Frame {
        let mut sums = HashMap::<Frame, u64>::new();
        for row in rows {
            let frame = row.stack.map(|index| blame.frame(self.stacks.samples.get(index).stack));
            *sums.entry(frame.unwrap_or_else(|| Frame::named(NOT_SAMPLED))).or_default() += row.bytes;
        }
        let main = sums.into_iter().max_by_key(|(frame, bytes)| (*bytes, frame.function.clone(), frame.line));
        main.map(|(frame, _)| frame).unwrap_or_default()
    }
}

/// The root of the paths that have none.
fn heading(state: State) -> Option<&'static str> {
    match state {
        State::Reachable => None,
        State::Lost => Some("[unreachable]"),
        State::Cycle => Some("[unreachable cycle]"),
        State::Undecided(_) => Some("[the scan cannot tell]"),
        State::Other => Some("[smaller holders]"),
    }
}
