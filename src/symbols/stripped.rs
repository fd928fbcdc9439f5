//! Recognizes jemalloc's own frames in a stripped program, where they have no symbols.

use crate::profile::{Frame, Profile, UNNAMED_ALLOCATOR};

/// Its unwinder's caller, the function that makes the sample's record, and the entry point.
const MAX_JEMALLOC_FRAMES: usize = 3;

/// Names the innermost frames of stacks that a built-in jemalloc has sampled. Its sampling code is the same in
/// every stack, and is called by nothing but its entry points.
pub(crate) fn name_jemalloc_frames(profile: &mut Profile) {
    if !profile.program.has_jemalloc
        || profile.period.as_ref().is_none_or(|period| period.metric.unit != "bytes")
    {
        return;
    }
    // A remainder has one frame, which is no address.
    let stacks = || {
        profile.samples.iter().map(|sample| sample.stack).filter(|stack| stack.len() > MAX_JEMALLOC_FRAMES)
    };
    let Some(first) = stacks().next() else { return };
    let is_shared = |&depth: &usize| {
        profile.location(first[depth]).frames.is_empty() && stacks().all(|stack| stack[depth] == first[depth])
    };
    let shared = (0..MAX_JEMALLOC_FRAMES - 1).take_while(is_shared).count();
    if shared == 0 {
        return;
    }
    let mut ids: Vec<_> = stacks().flat_map(|stack| &stack[..=shared]).copied().collect();
    ids.sort_unstable();
    ids.dedup();
    for id in ids {
        let frames = &mut profile.locations[id.index()].frames;
        if frames.is_empty() {
            *frames = [Frame::named(UNNAMED_ALLOCATOR)].into();
        }
    }
}
