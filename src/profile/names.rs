//! A view reduced to function names, for the outputs that show neither addresses nor lines.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::{Origin, View};

/// Distinct stacks of names, sorted by name so that those with a common root are neighbours.
pub(crate) struct NamedStacks {
    /// Sorted; a stack holds indexes into this.
    pub(crate) names: Vec<(Arc<str>, Origin)>,
    /// Each stack, with a value other than zero.
    pub(crate) rows: Vec<Row>,
    frames: Vec<u32>,
}

#[derive(Clone)]
pub(crate) struct Row {
    frames: Range<usize>,
    pub(crate) value: i64,
}

impl NamedStacks {
    /// Stacks start at the root, or at the leaf if `reverse`.
    pub(crate) fn new(view: &View, reverse: bool) -> Self {
        let profile = &view.profile;
        let location_frames: Vec<_> =
            profile.locations.iter().map(|location| profile.frames(location)).collect();
        let mut origins = HashMap::new();
        for (location, frames) in profile.locations.iter().zip(&location_frames) {
            for frame in frames.iter() {
                origins
                    .entry(frame.function.clone())
                    .or_insert_with(|| Origin::of(frame, profile.mapping_of(location)));
            }
        }
        let mut names: Vec<(Arc<str>, Origin)> = origins.into_iter().collect();
        names.sort_unstable();
        let ids: HashMap<&str, u32> = names.iter().zip(0..).map(|((name, _), id)| (&**name, id)).collect();
        let location_names: Vec<Vec<u32>> = location_frames
            .iter()
            .map(|frames| frames.iter().map(|frame| ids[&*frame.function]).collect())
            .collect();
        drop(ids);

        let samples = profile.samples.iter().filter(|sample| sample.values[view.metric] != 0);
        let depth_sum =
            samples.clone().flat_map(|sample| sample.stack).map(|id| location_names[id.index()].len()).sum();
        let mut frames: Vec<u32> = Vec::with_capacity(depth_sum);
        let mut rows = Vec::new();
        for sample in samples {
            let start = frames.len();
            frames.extend(sample.stack.iter().flat_map(|id| &location_names[id.index()]));
            if !reverse {
                frames[start..].reverse();
            }
            rows.push(Row { frames: start..frames.len(), value: sample.values[view.metric] });
        }
        rows.sort_unstable_by(|a, b| frames[a.frames.clone()].cmp(&frames[b.frames.clone()]));
        rows.dedup_by(|next, kept| {
            let same = frames[next.frames.clone()] == frames[kept.frames.clone()];
            if same {
                kept.value = kept.value.saturating_add(next.value);
            }
            same
        });
        rows.retain(|row| row.value != 0);
        Self { names, rows, frames }
    }

    pub(crate) fn stack(&self, row: &Row) -> &[u32] {
        &self.frames[row.frames.clone()]
    }
}
