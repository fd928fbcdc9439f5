//! Cuts allocator frames from the leaf and folds runtime plumbing away. Values are not touched.

use super::{Frame, Location, LocationId, Origin, Profile};

/// Maps one profile's stacks to tidy stacks of another, deciding once for each location.
pub(super) struct Tidier<'a> {
    from: &'a Profile,
    fates: Vec<Fate>,
    keep_all: bool,
}

#[derive(Clone, Default)]
struct Fate {
    /// How many of its frames, from the innermost, are the allocator's.
    allocator_frames: usize,
    frame_count: usize,
    /// libc's thread start has no exported name, but at the root it can be nothing else.
    is_unnamed_libc: bool,
    /// The tidy location as a caller and as the leaf, once made. The inner `None` means folded away.
    made: [Option<Option<LocationId>>; 2],
}

impl<'a> Tidier<'a> {
    /// In a CPU profile, time in the allocator is a finding, so `cut_allocator` is off.
    pub(super) fn new(from: &'a Profile, cut_allocator: bool, keep_all: bool) -> Self {
        let fate = |location: &Location| {
            let frames = from.frames(location);
            let outermost = frames.iter().rposition(|frame| cut_allocator && frame.is_allocator());
            Fate {
                allocator_frames: outermost.map_or(0, |index| index + 1),
                frame_count: frames.len(),
                is_unnamed_libc: location.frames.is_empty()
                    && from
                        .mapping_of(location)
                        .is_some_and(|module| Origin::of_module(module) == Origin::Standard),
                made: [None; 2],
            }
        };
        Self { from, fates: from.locations.iter().map(fate).collect(), keep_all }
    }

    /// The frames of a location that lie outside the allocator.
    pub(super) fn caller_frames(&self, id: LocationId) -> Vec<Frame> {
        self.from.frames(self.from.location(id))[self.fates[id.index()].allocator_frames..].to_vec()
    }

    /// The part of `stack` that lies outside the allocator; the outermost frame if nothing does.
    pub(super) fn callers<'s>(&self, stack: &'s [LocationId]) -> &'s [LocationId] {
        let Some(entry) = stack.iter().rposition(|id| self.fates[id.index()].allocator_frames > 0) else {
            return stack;
        };
        let fate = &self.fates[stack[entry].index()];
        let first = entry + usize::from(fate.allocator_frames == fate.frame_count);
        &stack[first.min(stack.len() - 1)..]
    }

    /// Appends the tidy form of `stack` to `tidy`, adding the locations it needs to `into`.
    pub(super) fn apply(&mut self, stack: &[LocationId], into: &mut Profile, tidy: &mut Vec<LocationId>) {
        let mut stack = stack;
        if !self.keep_all {
            stack = self.callers(stack);
            while let [inner @ .., root] = stack
                && !inner.is_empty()
                && (self.fates[root.index()].is_unnamed_libc || self.made(*root, false, into).is_none())
            {
                stack = inner;
            }
        }
        for (depth, &id) in stack.iter().enumerate() {
            tidy.extend(self.made(id, depth == 0, into));
        }
    }

    fn made(&mut self, id: LocationId, is_leaf: bool, into: &mut Profile) -> Option<LocationId> {
        let role = usize::from(is_leaf && !self.keep_all);
        if let Some(made) = self.fates[id.index()].made[role] {
            return made;
        }
        let made = self.make(id, is_leaf).map(|location| into.add_location(location));
        self.fates[id.index()].made[role] = Some(made);
        made
    }

    /// The leaf keeps its innermost frame even if that is plumbing: then the runtime itself allocated.
    fn make(&self, id: LocationId, is_leaf: bool) -> Option<Location> {
        let location = self.from.location(id);
        if self.keep_all || location.frames.is_empty() {
            return Some(location.clone());
        }
        let skipped = self.fates[id.index()].allocator_frames.min(location.frames.len() - 1);
        let kept: Vec<Frame> = location.frames[skipped..]
            .iter()
            .enumerate()
            .filter(|(depth, frame)| (is_leaf && *depth == 0) || !frame.is_plumbing())
            .map(|(_, frame)| frame.clone())
            .collect();
        (!kept.is_empty()).then(|| Location { frames: kept.into(), ..location.clone() })
    }
}
