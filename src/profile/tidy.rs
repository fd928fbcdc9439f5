//! Cuts the allocator's and the skipped frames from the leaf, and folds runtime plumbing away. Values are
//! not touched.

use hashbrown::HashMap;

use super::blame::Position;
use super::origin::Origins;
use super::role::Role;
use super::{Blame, Location, LocationId, Origin, Profile, ViewOptions};

/// Maps one profile's stacks to tidy stacks of another, deciding once for each location.
pub(super) struct Tidier<'a> {
    from: &'a Profile,
    blame: Blame<'a>,
    origins: Origins<'a>,
    cuts_allocator: bool,
    has_skip: bool,
    keeps_all: bool,
    /// For each location, once it is decided: its tidy form as a caller, or `None` if it is folded away.
    callers: Vec<Option<Option<LocationId>>>,
    /// The tidy form of a leaf from this frame on, where that differs from its form as a caller.
    leaves: HashMap<(LocationId, usize), LocationId>,
}

impl<'a> Tidier<'a> {
    pub(super) fn new(from: &'a Profile, options: &ViewOptions) -> Self {
        Self {
            from,
            blame: Blame::new(from, options.skip.as_ref()),
            origins: Origins::new(from),
            // In a CPU profile, time in the allocator is a finding.
            cuts_allocator: from.is_of_memory(),
            has_skip: options.skip.is_some(),
            keeps_all: options.all_frames,
            callers: vec![None; from.locations.len()],
            leaves: HashMap::new(),
        }
    }

    pub(super) fn blame(&self) -> &Blame<'a> {
        &self.blame
    }

    /// Where the frames outside the allocator start. It may lie past the end of the stack.
    pub(super) fn outside_allocator(&self, stack: &[LocationId]) -> Position {
        if self.cuts_allocator { self.blame.outside_allocator(stack) } else { Position::default() }
    }

    /// Appends the tidy form of `stack` to `tidy`, adding the locations it needs to `into`.
    pub(super) fn apply(&mut self, stack: &[LocationId], into: &mut Profile, tidy: &mut Vec<LocationId>) {
        if self.keeps_all {
            tidy.extend(stack.iter().filter_map(|&id| self.caller(id, into)));
            return;
        }
        let mut start = self.outside_allocator(stack);
        if self.has_skip {
            start = self.blame.first_kept(stack, start);
        }
        let Some((&leaf, mut callers)) = stack[start.depth..].split_first() else { return };
        while let [inner @ .., root] = callers
            && (self.is_unnamed_libc(*root) || self.caller(*root, into).is_none())
        {
            callers = inner;
        }
        tidy.extend(self.leaf(leaf, start.frame, into));
        tidy.extend(callers.iter().filter_map(|&id| self.caller(id, into)));
    }

    /// libc's thread start has no exported name, but at the root it can be nothing else.
    fn is_unnamed_libc(&self, id: LocationId) -> bool {
        let location = self.from.location(id);
        location.frames.is_empty() && self.origins.of_module(location.mapping) == Some(Origin::Standard)
    }

    fn caller(&mut self, id: LocationId, into: &mut Profile) -> Option<LocationId> {
        if let Some(made) = self.callers[id.index()] {
            return made;
        }
        let made = self.make(id, None).map(|location| into.add_location(location));
        *self.callers[id.index()].insert(made)
    }

    /// The leaf keeps its innermost frame even if that is plumbing: then the runtime itself allocated.
    fn leaf(&mut self, id: LocationId, first: usize, into: &mut Profile) -> Option<LocationId> {
        if first == 0 && self.blame.marks(id)[0].role != Role::Plumbing {
            return self.caller(id, into);
        }
        if !self.leaves.contains_key(&(id, first)) {
            let made = into.add_location(self.make(id, Some(first))?);
            self.leaves.insert((id, first), made);
        }
        self.leaves.get(&(id, first)).copied()
    }

    fn make(&self, id: LocationId, leaf_frame: Option<usize>) -> Option<Location> {
        let (location, marks) = (self.from.location(id), self.blame.marks(id));
        let is_kept = |at: usize| {
            Some(at) == leaf_frame || at >= leaf_frame.unwrap_or(0) && marks[at].role != Role::Plumbing
        };
        if self.keeps_all || (0..location.frames.len()).all(is_kept) {
            return Some(location.clone());
        }
        let kept =
            location.frames.iter().enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, frame)| frame.clone());
        Some(Location { frames: kept.collect(), ..location.clone() }).filter(|tidy| !tidy.frames.is_empty())
    }
}
