//! Credits each stack to the frame that a person would go and read.

use super::{Frame, Location, LocationId, Origin, Pattern, Profile};

/// Finds the frame that a stack's memory is credited to.
pub(crate) struct Owners {
    /// For each location: its best origin, and the innermost frame that has it.
    best: Vec<(Origin, Frame)>,
}

impl Owners {
    pub(crate) fn new(profile: &Profile) -> Self {
        Self::skipping(profile, None)
    }

    /// The functions that match `wrappers` count as part of the allocator.
    pub(super) fn skipping(profile: &Profile, wrappers: Option<&Pattern>) -> Self {
        let is_wrapper = |frame: &Frame| wrappers.is_some_and(|pattern| pattern.is_match(&frame.function));
        let best = |location: &Location| {
            let frames = profile.frames(location);
            let rank = |frame: &Frame| match Origin::of(frame, profile.mapping_of(location)) {
                _ if frame.is_allocator() || is_wrapper(frame) => Origin::Unnamed,
                origin if frame.is_plumbing() || &*frame.function == "main" && frame.file.is_empty() => {
                    origin.min(Origin::Standard)
                }
                // An address in the program itself says more than the libc function that it called.
                Origin::Unnamed if location.frames.is_empty() => profile
                    .mapping_of(location)
                    .map_or(Origin::Standard, |module| Origin::of_module(module).min(Origin::Dependency)),
                origin => origin,
            };
            let ranked = frames.iter().rev().map(|frame| (rank(frame), frame));
            ranked.max_by_key(|(origin, _)| *origin).map(|(origin, frame)| (origin, frame.clone()))
        };
        let none = || (Origin::Unnamed, Frame::default());
        Self { best: profile.locations.iter().map(|location| best(location).unwrap_or_else(none)).collect() }
    }

    /// The innermost frame of the application's own code; failing that, of a dependency; and so on.
    pub(crate) fn of(&self, stack: &[LocationId]) -> Option<&Frame> {
        let candidates = stack.iter().rev().map(|id| &self.best[id.index()]);
        candidates.max_by_key(|(origin, _)| *origin).map(|(_, frame)| frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_credited_to_the_innermost_own_frame() {
        let profile =
            Profile::of_stacks(&[("shop::main;shop::load;serde_json::parse;alloc::vec::Vec<T>::push", 1)]);
        let owners = Owners::new(&profile);
        assert_eq!(&*owners.of(profile.samples.get(0).stack).unwrap().function, "shop::load");
    }
}
