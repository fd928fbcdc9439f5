//! The heap as one of the history's snapshots has it.

use super::{History, PackedSnapshot, StackTotal};
use crate::profile::{Importer, Metric, Profile};

impl History {
    pub(crate) fn nearest(&self, time: f64) -> Option<&PackedSnapshot> {
        let distance = |snapshot: &&PackedSnapshot| (snapshot.time - time).abs();
        self.snapshots().iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    pub(crate) fn highest(&self) -> Option<&PackedSnapshot> {
        let bytes = |snapshot: &&PackedSnapshot| {
            snapshot.entries().map(|entry| u128::from(entry.bytes)).sum::<u128>()
        };
        self.snapshots().iter().max_by_key(bytes)
    }

    /// `snapshot` is one of this history's.
    pub(crate) fn heap_at(&self, snapshot: &PackedSnapshot) -> Profile {
        let stacks = self.stacks();
        let mut heap = Profile::new(Metric::live_heap());
        (heap.period, heap.program) = (stacks.period.clone(), stacks.program.clone());
        heap.default_metric = Some("inuse_space".to_owned());
        let mut importer = Importer::new(&heap, stacks);
        for StackTotal { stack, objects, bytes } in snapshot.entries() {
            let sample = stacks.samples.get(stack);
            importer.add(sample.stack, sample.labels, &[objects as i64, bytes as i64], &mut heap);
        }
        heap
    }
}
