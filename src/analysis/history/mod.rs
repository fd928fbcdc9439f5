//! Snapshots of the live heap over time. Older ones are thinned out, and each stack is stored once.

mod growth;
mod moment;
mod packed_snapshot;
mod parts;
#[cfg(test)]
mod tests;

pub(crate) use self::packed_snapshot::{PackedSnapshot, StackTotal};
pub(crate) use self::parts::{MemoryParts, Workers};
use crate::profile::{Importer, Label, Location, PROCESS_LABEL, Profile, REMAINDER, SPAN_LABEL, Sample};

const KEPT_LABELS: [&str; 2] = [SPAN_LABEL, PROCESS_LABEL];
/// For a profile that does not say how it was sampled. It is the default of jemalloc, of Go and of heaplens.
pub(crate) const ASSUMED_INTERVAL: u64 = 512 << 10;
const MAX_SNAPSHOTS: usize = 128;
/// Past this size, fewer snapshots are kept...
const MAX_BYTES: usize = 4 << 20;
/// ...but never fewer than a verdict needs.
const MIN_SNAPSHOTS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Every stack that a snapshot refers to, with its span. It has no values.
    stacks: Profile,
    /// One for each stack. Thinning may drop the snapshots that show a short burst, so its size is kept here.
    extremes: Vec<Extremes>,
    snapshots: Vec<PackedSnapshot>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Extremes {
    peak: f32,
    largest_release: f32,
}

impl History {
    /// `time` is later than that of every earlier call. A profile without live bytes adds an empty heap.
    pub(crate) fn record(&mut self, time: f64, heap: &Profile, used: Option<u64>) {
        let (objects, bytes) = (heap.metric_index("inuse_objects"), heap.choose_metric(None).ok());
        let mut importer = Importer::new(&self.stacks, heap);
        let mut values = vec![(0_u64, 0_u64); self.extremes.len()];
        for sample in heap.samples.iter() {
            let value = |metric: Option<usize>| metric.map_or(0, |index| sample.values[index].max(0) as u64);
            if value(bytes) > 0 {
                let stack = importer.add(sample.stack, kept_label(sample), &[], &mut self.stacks);
                values.resize(values.len().max(stack + 1), (0, 0));
                let (all_objects, all_bytes) = values[stack];
                values[stack] =
                    (all_objects.saturating_add(value(objects)), all_bytes.saturating_add(value(bytes)));
            }
        }
        self.extremes.resize(values.len(), Extremes::default());
        for (stack_extremes, &(_, bytes)) in self.extremes.iter_mut().zip(&values) {
            stack_extremes.peak = stack_extremes.peak.max(bytes as f32);
            stack_extremes.largest_release =
                stack_extremes.largest_release.max(stack_extremes.peak - bytes as f32);
        }
        let entries =
            values.iter().enumerate().map(|(stack, &(objects, bytes))| StackTotal { stack, objects, bytes });
        let interval = stated_interval(heap).unwrap_or(ASSUMED_INTERVAL);
        self.snapshots.push(PackedSnapshot::new(
            time,
            interval,
            used,
            entries.filter(|entry| entry.bytes > 0),
        ));
        self.stacks.period.clone_from(&heap.period);
        self.stacks.program.clone_from(&heap.program);

        while self.snapshots.len() > MAX_SNAPSHOTS
            || (self.snapshots.len() > MIN_SNAPSHOTS && self.size() > MAX_BYTES)
        {
            thin(&mut self.snapshots, |snapshot| snapshot.time);
            self.forget_unused_stacks();
        }
    }

    /// Adds to the latest snapshot what else memory was made of.
    pub(crate) fn record_parts(&mut self, parts: MemoryParts) {
        if let Some(latest) = self.snapshots.last_mut() {
            latest.parts = Some(parts);
        }
    }

    pub(crate) fn assumes_interval(&self) -> bool {
        !self.snapshots.is_empty() && stated_interval(&self.stacks).is_none()
    }

    /// Oldest first.
    pub(crate) fn snapshots(&self) -> &[PackedSnapshot] {
        &self.snapshots
    }

    pub(crate) fn stacks(&self) -> &Profile {
        &self.stacks
    }

    /// For symbolizing, which changes no stack.
    pub(crate) fn stacks_mut(&mut self) -> &mut Profile {
        &mut self.stacks
    }

    /// The most bytes that a stack has ever fallen below an earlier peak.
    pub(crate) fn largest_release(&self, stack: usize) -> f64 {
        self.extremes[stack].largest_release.into()
    }

    /// Whether `[smaller stacks]` stands for some of the stacks.
    pub(crate) fn has_merged_stacks(&self) -> bool {
        self.stacks.samples.iter().any(|sample| is_remainder(&self.stacks, sample))
    }

    /// Merges the smallest stacks until at most `max_bytes` are held. They merge in every snapshot, so that no site
    /// seems to change by it.
    pub(crate) fn shrink_to(&mut self, max_bytes: usize) {
        while self.size() > max_bytes && self.extremes.len() > 1 {
            // A stack that is empty just now may be between bursts.
            let mut weights: Vec<f32> = self.extremes.iter().map(|extremes| extremes.peak / 4.0).collect();
            for entry in self.snapshots.last().into_iter().flat_map(PackedSnapshot::entries) {
                weights[entry.stack] = weights[entry.stack].max(entry.bytes as f32);
            }
            let is_apart = |&stack: &usize| !is_remainder(&self.stacks, self.stacks.samples.get(stack));
            let mut ranked: Vec<usize> = (0..weights.len()).filter(is_apart).collect();
            // Among equals the older stack stays, whose past is known.
            ranked.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            ranked.truncate(ranked.len() * 9 / 10 * max_bytes / self.size());
            let mut is_kept = vec![false; weights.len()];
            ranked.into_iter().for_each(|stack| is_kept[stack] = true);
            self.keep_only(&is_kept);
        }
    }

    /// About how many bytes this holds.
    pub(crate) fn size(&self) -> usize {
        const PER_STACK: usize = 40;
        let frames: usize =
            self.stacks.samples.iter().map(|sample| size_of_val(sample.stack) + PER_STACK).sum();
        frames
            + size_of_val(&self.stacks.locations[..])
            + self.snapshots.iter().map(PackedSnapshot::size).sum::<usize>()
    }

    /// Rebuilds the stacks once a fifth of them belong to no snapshot.
    fn forget_unused_stacks(&mut self) {
        let mut is_used = vec![false; self.extremes.len()];
        self.snapshots.iter().flat_map(PackedSnapshot::entries).for_each(|entry| is_used[entry.stack] = true);
        // Keep the stacks with the largest bursts: a site may be empty between bursts, and its next must not
        // look like a leak.
        let mut by_release: Vec<usize> = (0..is_used.len()).filter(|&stack| !is_used[stack]).collect();
        by_release.sort_by(|&a, &b| self.largest_release(b).total_cmp(&self.largest_release(a)));
        let forgotten = by_release.split_off(by_release.len().min(64));
        if forgotten.len() * 5 <= is_used.len() {
            return;
        }
        by_release.into_iter().for_each(|stack| is_used[stack] = true);
        self.keep_only(&is_used);
    }

    /// What the other stacks hold goes to the remainder.
    fn keep_only(&mut self, is_kept: &[bool]) {
        let (period, program) = (self.stacks.period.clone(), self.stacks.program.clone());
        let mut stacks = Profile { period, program, ..Profile::default() };
        let mut importer = Importer::new(&stacks, &self.stacks);
        let (mut new_index, mut extremes) = (vec![None; is_kept.len()], Vec::new());
        for (old, sample) in self.stacks.samples.iter().enumerate().filter(|(old, _)| is_kept[*old]) {
            new_index[old] = Some(importer.add(sample.stack, sample.labels, &[], &mut stacks));
            extremes.push(self.extremes[old]);
        }
        let remainder = extremes.len();
        for snapshot in &mut self.snapshots {
            let mut rest = StackTotal { stack: remainder, objects: 0, bytes: 0 };
            for entry in snapshot.entries().filter(|entry| !is_kept[entry.stack]) {
                rest.objects = rest.objects.saturating_add(entry.objects);
                rest.bytes = rest.bytes.saturating_add(entry.bytes);
            }
            if rest.bytes > 0 && extremes.len() == remainder {
                let location = stacks.add_location(Location::named(REMAINDER));
                stacks.samples.add(&[location], &[], &[]);
                extremes.push(Extremes::default());
            }
            let kept = snapshot
                .entries()
                .filter_map(|entry| Some(StackTotal { stack: new_index[entry.stack]?, ..entry }));
            let entries = kept.chain((rest.bytes > 0).then_some(rest));
            let parts = snapshot.parts;
            *snapshot = PackedSnapshot::new(snapshot.time, snapshot.interval, snapshot.used, entries);
            snapshot.parts = parts;
        }
        (self.stacks, self.extremes) = (stacks, extremes);
    }
}

fn stated_interval(heap: &Profile) -> Option<u64> {
    heap.period.as_ref().and_then(|period| u64::try_from(period.value).ok()).filter(|interval| *interval > 0)
}

fn is_remainder(profile: &Profile, sample: Sample<'_>) -> bool {
    profile.only_function(sample.stack) == Some(REMAINDER)
}

/// A sample has a span or a process, and that is the only label that is kept. Thread labels would store each stack
/// once for every thread of a pool.
fn kept_label(sample: Sample<'_>) -> &[Label] {
    sample.labels.iter().find(|label| KEPT_LABELS.contains(&&*label.key)).map_or(&[], std::slice::from_ref)
}

/// Drops the point whose loss matters least, so that gaps grow with age. The first and the last point stay.
pub(crate) fn thin<T>(points: &mut Vec<T>, time: impl Fn(&T) -> f64) {
    let Some(now) = points.last().map(&time) else { return };
    let loss = |three: &[T]| (time(&three[2]) - time(&three[0])) / (now - time(&three[0])).powf(0.75);
    let least = points.windows(3).map(loss).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
    if let Some((before, _)) = least {
        points.remove(before + 1);
    }
}
