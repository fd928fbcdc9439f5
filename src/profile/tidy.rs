//! Cuts the allocator's and the skipped frames from the leaf, and folds runtime plumbing away. Values are
//! not touched.

use hashbrown::HashMap;

use super::blame::Position;
use super::origin::Origins;
use super::role::Role;
use super::{Blame, Location, LocationId, Origin, Pattern, Profile};

/// Maps one profile's stacks to tidy stacks of another, deciding once for each location.
pub(super) struct Tidier<'a> {
    from: &'a Profile,
    blame: Blame<'a>,
    /// For each location: whether it is left out where it is a stack's root.
    is_start_up: Vec<bool>,
    cuts_allocator: bool,
    has_skip: bool,
    keeps_all: bool,
    /// For each location, once it is decided: its tidy form as a caller, or `None` if it is folded away.
    callers: Vec<Option<Option<LocationId>>>,
    /// The tidy forms at either end of a stack, once they are decided.
    ends: HashMap<(LocationId, End), Option<LocationId>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct End {
    /// The leaf starts at this frame, and keeps it even if it is plumbing: then the runtime itself allocated.
    leaf_frame: Option<usize>,
    /// The start of a task matters only where there is code outside it.
    is_root: bool,
}

impl<'a> Tidier<'a> {
    pub(super) fn new(from: &'a Profile, skip: Option<&Pattern>, keeps_all: bool) -> Self {
        let (blame, origins) = (Blame::new(from, skip), Origins::new(from));
        let is_start_up = |(location, id): (&Location, u32)| {
            // libc's thread start has no exported name, but at the root it can be nothing else.
            location.frames.is_empty() && origins.of_module(location.mapping) == Some(Origin::Standard)
                || blame.frame_infos(LocationId(id)).iter().all(|info| info.role.is_runtime())
        };
        Self {
            from,
            is_start_up: from.locations.iter().zip(0..).map(is_start_up).collect(),
            blame,
            // In a CPU profile, time in the allocator is a finding.
            cuts_allocator: from.measures_memory(),
            has_skip: skip.is_some(),
            keeps_all,
            callers: vec![None; from.locations.len()],
            ends: HashMap::new(),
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
            return self.add_callers(stack, into, tidy);
        }
        let mut start = self.outside_allocator(stack);
        if self.has_skip {
            start = self.blame.first_kept(stack, start);
        }
        let Some((&leaf, mut callers)) = stack[start.depth..].split_first() else { return };
        while let [inner @ .., root] = callers
            && self.is_start_up[root.index()]
        {
            callers = inner;
        }
        tidy.extend(self.end(leaf, End { leaf_frame: Some(start.frame), is_root: callers.is_empty() }, into));
        if let [inner @ .., root] = callers {
            self.add_callers(inner, into, tidy);
            tidy.extend(self.end(*root, End { leaf_frame: None, is_root: true }, into));
        }
    }

    fn add_callers(&mut self, callers: &[LocationId], into: &mut Profile, tidy: &mut Vec<LocationId>) {
        for &id in callers {
            // Nearly every frame is decided, and is spared the call.
            if let Some(made) = self.callers[id.index()].unwrap_or_else(|| self.caller(id, into)) {
                tidy.push(made);
            }
        }
    }

    fn caller(&mut self, id: LocationId, into: &mut Profile) -> Option<LocationId> {
        if let Some(made) = self.callers[id.index()] {
            return made;
        }
        let made = self.make(id, End::default()).map(|location| into.add_location(location));
        *self.callers[id.index()].insert(made)
    }

    fn end(&mut self, id: LocationId, end: End, into: &mut Profile) -> Option<LocationId> {
        if let Some(made) = self.ends.get(&(id, end)) {
            return *made;
        }
        let made = if self.kept(id, end).eq(self.kept(id, End::default())) {
            self.caller(id, into)
        } else {
            self.make(id, end).map(|location| into.add_location(location))
        };
        self.ends.insert((id, end), made);
        made
    }

    /// Which of a location's frames stay.
    fn kept(&self, id: LocationId, End { leaf_frame, is_root }: End) -> impl Iterator<Item = usize> {
        let frame_infos = self.blame.frame_infos(id);
        let code = frame_infos.iter().rposition(|info| !info.role.is_runtime());
        let is_kept =
            move |at: usize| frame_infos[at].role != Role::Plumbing && (!is_root || Some(at) <= code);
        (leaf_frame.unwrap_or(0)..frame_infos.len()).filter(move |&at| Some(at) == leaf_frame || is_kept(at))
    }

    fn make(&self, id: LocationId, end: End) -> Option<Location> {
        let location = self.from.location(id);
        if self.keeps_all || self.kept(id, end).count() >= location.frames.len() {
            return Some(location.clone());
        }
        let frames = self.kept(id, end).map(|at| location.frames[at].clone()).collect();
        Some(Location { frames, ..location.clone() }).filter(|tidy| !tidy.frames.is_empty())
    }
}
