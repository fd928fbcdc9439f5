//! The one rule for crediting a stack to the frame that a person would go and read.
//!
//! 1. The allocator's frames are cut from the leaf. They are never blamed.
//! 2. Of the rest, up to where a server handed the request on or a runtime polled a task, the innermost frame of the user's own code is
//!    blamed; failing that, a dependency's; failing that, the standard library's.
//! 3. If that is an allocation wrapper, or `skip` matches it or a frame beneath it, the search goes on from
//!    that function's caller.
//!
//! A stack is blamed alike before and after [tidying](super::tidy), so every route and command agrees.

use std::sync::Arc;

use hashbrown::HashMap;

use super::origin::Origins;
use super::role::Role;
use super::wrappers::Wrapper;
use super::{Frame, Location, LocationId, Origin, Pattern, Profile};

/// Stands for a stack that has no frame outside the allocator.
pub(crate) const NO_STACK: &str = "[no stack]";
/// A wrapper may have this many helpers of its own between it and the allocator.
const MAX_WRAPPER_HELPERS: usize = 3;
/// Bounds the cache of classified frames, for a profile in which every name is different.
const MAX_CACHED_FRAMES: usize = 1 << 16;

pub(crate) struct Blame<'a> {
    profile: &'a Profile,
    /// One for each frame of each location.
    frame_infos: Vec<FrameInfo>,
    /// Where each location's marks start, and where the last one's end.
    starts: Vec<u32>,
    /// For each location: how many of its frames, from the innermost, are the allocator's.
    allocator_frames: Vec<u16>,
    /// Whether any frame is [`NO_STACK`].
    has_no_stack_frame: bool,
}

/// A frame's place in a stack: its location, and its place among that location's frames. Both count from the
/// leaf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(super) depth: usize,
    pub(super) frame: usize,
}

#[derive(Clone, Copy)]
pub(super) struct FrameInfo {
    pub(super) origin: Origin,
    pub(super) role: Role,
    rank: Rank,
    wrapper: Option<Wrapper>,
    is_skipped: bool,
}

/// Of two frames, the one with the higher rank is blamed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Also a frame that stands for no code.
    Plumbing,
    Standard,
    Container,
    Dependency,
    Application,
}

impl<'a> Blame<'a> {
    pub(crate) fn new(profile: &'a Profile, skip: Option<&Pattern>) -> Self {
        let (origins, skip) = (Origins::new(profile), skip.map(|skip| skip.for_profile(profile)));
        let has_no_stack_frame = profile.locations.iter().any(is_no_stack);
        let mut blame = Self {
            has_no_stack_frame,
            profile,
            frame_infos: Vec::new(),
            starts: vec![0],
            allocator_frames: Vec::new(),
        };
        let mut known = HashMap::new();
        for location in &profile.locations {
            let first = blame.frame_infos.len();
            let judge = |frame: &Frame| {
                let origin = origins.of(frame, location.mapping);
                let role = Role::of(frame, origin, profile.mapping_of(location));
                let rank = Rank::of(origin, role, || origins.of_address(frame, location.mapping));
                FrameInfo {
                    origin,
                    role,
                    rank,
                    wrapper: (rank >= Rank::Dependency).then(|| Wrapper::of(&frame.function)).flatten(),
                    is_skipped: skip.as_ref().is_some_and(|skip| skip.is_match(&frame.function)),
                }
            };
            for frame in location.frames.iter() {
                // Equal names are nearly always one allocation, and the profile keeps it alive.
                let key =
                    (Arc::as_ptr(&frame.function).addr(), Arc::as_ptr(&frame.file).addr(), location.mapping);
                let info = known.get(&key).copied().unwrap_or_else(|| judge(frame));
                if known.len() < MAX_CACHED_FRAMES {
                    known.insert(key, info);
                }
                blame.frame_infos.push(info);
            }
            if location.frames.is_empty() {
                blame.frame_infos.extend(profile.frames(location).iter().map(judge));
            }
            let outermost = blame.frame_infos[first..].iter().rposition(|info| info.role == Role::Allocator);
            blame.allocator_frames.push(outermost.map_or(0, |at| u16::try_from(at + 1).unwrap_or(u16::MAX)));
            blame.starts.push(blame.frame_infos.len() as u32);
        }
        blame
    }

    /// The frame that `stack` is credited to.
    pub(crate) fn frame(&self, stack: &[LocationId]) -> Frame {
        self.frame_at(stack, self.position(stack))
    }

    /// The blamed frame's nearest caller of at least the same rank.
    pub(crate) fn caller(&self, stack: &[LocationId]) -> Frame {
        let caller = self.position(stack).and_then(|blamed| {
            let mut outer = self.walk(stack, blamed);
            let (_, own) = outer.next()?;
            outer.find(|(_, info)| info.rank >= own.rank).map(|(position, _)| position)
        });
        self.frame_at(stack, caller)
    }

    /// The user's own functions that the blamed frame was called from, after the blamed frame itself.
    pub(crate) fn own_callers<'s>(&'s self, stack: &'s [LocationId]) -> impl Iterator<Item = &'a Frame> + 's {
        self.own_positions(stack).filter_map(|at| self.profile.location(stack[at.depth]).frames.get(at.frame))
    }

    /// `stack` without what called the outermost of [`Self::own_callers`], such as a runtime's scheduler.
    pub(crate) fn within_own_callers<'s>(&self, stack: &'s [LocationId]) -> &'s [LocationId] {
        self.own_positions(stack).last().map_or(stack, |outermost| &stack[..=outermost.depth])
    }

    fn own_positions<'s>(&'s self, stack: &'s [LocationId]) -> impl Iterator<Item = Position> + 's {
        let frames = self.position(stack).into_iter().flat_map(|blamed| self.walk(stack, blamed));
        frames
            .take_while(|(_, info)| !info.role.ends_blame())
            .filter(|(_, info)| info.rank == Rank::Application && !info.is_skipped)
            .map(|(at, _)| at)
    }

    /// Whether `stack` has nothing but the allocator, or was tidied from such a stack.
    pub(super) fn has_no_caller(&self, stack: &[LocationId]) -> bool {
        // Unless the profile was tidied, the root decides.
        let stack = if self.has_no_stack_frame { stack } else { &stack[stack.len().saturating_sub(1)..] };
        stack
            .get(self.outside_allocator(stack).depth)
            .is_none_or(|&id| is_no_stack(self.profile.location(id)))
    }

    /// A `skip` that matches nothing is most likely misspelt.
    pub(crate) fn unmatched_skip_note(&self, skip: &Pattern) -> Option<String> {
        let is_unmatched =
            !self.frame_infos.is_empty() && !self.frame_infos.iter().any(|info| info.is_skipped);
        is_unmatched.then(|| format!("No function matches skip={}, so it changes nothing.", skip.as_str()))
    }

    /// `None` if the stack has nothing but the allocator.
    pub(super) fn position(&self, stack: &[LocationId]) -> Option<Position> {
        self.search(stack, self.outside_allocator(stack)).map(|(_, blamed)| blamed)
    }

    /// The innermost frame that is neither the allocator's nor left out by `skip`, from `start` on.
    pub(super) fn first_kept(&self, stack: &[LocationId], start: Position) -> Position {
        self.search(stack, start).map_or(start, |(first, _)| first)
    }

    /// May lie past the end of the stack.
    pub(super) fn outside_allocator(&self, stack: &[LocationId]) -> Position {
        // Forwards, although it wants the last: stacks lie end to end, and are then read ahead from memory.
        let in_allocator = (0..stack.len()).filter(|&depth| self.allocator_frames[stack[depth].index()] > 0);
        let Some(depth) = in_allocator.max() else { return Position::default() };
        let frame = usize::from(self.allocator_frames[stack[depth].index()]);
        self.after(stack, Position { depth, frame: frame - 1 })
    }

    pub(super) fn frame_infos(&self, id: LocationId) -> &[FrameInfo] {
        &self.frame_infos[self.starts[id.index()] as usize..self.starts[id.index() + 1] as usize]
    }

    /// Outwards, from `start` on.
    pub(super) fn walk<'s>(
        &'s self,
        stack: &'s [LocationId],
        start: Position,
    ) -> impl Iterator<Item = (Position, FrameInfo)> + 's {
        (start.depth..stack.len()).flat_map(move |depth| {
            let frame_infos = self.frame_infos(stack[depth]).iter().enumerate();
            let first = if depth == start.depth { start.frame } else { 0 };
            frame_infos.skip(first).map(move |(frame, info)| (Position { depth, frame }, *info))
        })
    }

    pub(super) fn frame_at(&self, stack: &[LocationId], position: Option<Position>) -> Frame {
        let frame =
            |at: Position| self.profile.frames(self.profile.location(stack[at.depth]))[at.frame].clone();
        position.map_or_else(|| Frame::named(NO_STACK), frame)
    }

    fn after(&self, stack: &[LocationId], Position { depth, frame }: Position) -> Position {
        if frame + 1 < self.frame_infos(stack[depth]).len() {
            Position { depth, frame: frame + 1 }
        } else {
            Position { depth: depth + 1, frame: 0 }
        }
    }

    /// The first frame that `skip` leaves, and the blamed one.
    fn search(&self, stack: &[LocationId], mut start: Position) -> Option<(Position, Position)> {
        let mut blamed = self.past_wrappers(stack, start)?;
        loop {
            let beneath = self.walk(stack, start).take_while(|(at, _)| *at <= blamed);
            let Some((skipped, _)) = beneath.filter(|(_, info)| info.is_skipped).last() else { break };
            let next = self.after(stack, skipped);
            // With no caller left to credit, the skipped function keeps its memory.
            let Some(caller) =
                self.past_wrappers(stack, next).filter(|at| self.rank_at(stack, *at) > Rank::Plumbing)
            else {
                break;
            };
            (start, blamed) = (next, caller);
        }
        Some((start, blamed))
    }

    fn past_wrappers(&self, stack: &[LocationId], mut start: Position) -> Option<Position> {
        let mut blamed = self.best(stack, start)?;
        while let Some(wrapper) = self.wrapper_at(stack, start, blamed) {
            let next = self.after(stack, wrapper);
            let is_as_good = |caller: &Position| {
                // An address in a stripped program says more than the one exported function that it calls.
                let is_unnamed =
                    self.frame_infos(stack[caller.depth])[caller.frame].origin == Origin::Unnamed;
                let rank = self.rank_at(stack, *caller);
                rank >= self.rank_at(stack, blamed) || is_unnamed && rank == Rank::Dependency
            };
            let Some(caller) = self.best(stack, next).filter(is_as_good) else { break };
            (start, blamed) = (next, caller);
        }
        Some(blamed)
    }

    /// The innermost of the frames with the highest rank.
    fn best(&self, stack: &[LocationId], start: Position) -> Option<Position> {
        let mut best: Option<(Position, Rank)> = None;
        for (position, info) in self.walk(stack, start) {
            if best.is_none_or(|(_, rank)| info.rank > rank) {
                best = Some((position, info.rank));
            }
            if info.rank == Rank::Application || info.role.ends_blame() {
                break;
            }
        }
        best.map(|(position, _)| position)
    }

    /// The wrapper that `blamed` is, or is a helper of.
    fn wrapper_at(&self, stack: &[LocationId], start: Position, blamed: Position) -> Option<Position> {
        let own = self.frame_infos(stack[blamed.depth])[blamed.frame];
        if own.wrapper == Some(Wrapper::Spawn) {
            let mut beneath = self.walk(stack, start).take_while(|(at, _)| *at < blamed);
            let first = self.walk(stack, Position::default()).take_while(|(at, _)| *at < start);
            // One helper may call another.
            let has_helper = first.last().is_some_and(|(_, info)| info.wrapper == Some(Wrapper::Spawn));
            return (has_helper || beneath.any(|(_, info)| info.role == Role::Spawn)).then_some(blamed);
        }
        let outer = self.walk(stack, blamed).filter(|(_, info)| info.role != Role::Plumbing);
        let is_helper =
            |info: &FrameInfo| info.wrapper == Some(Wrapper::Helper) || info.origin == Origin::Unnamed;
        let (position, first) = outer.take(MAX_WRAPPER_HELPERS + 1).find(|(_, info)| !is_helper(info))?;
        (first.wrapper == Some(Wrapper::Allocation) && first.rank == own.rank).then_some(position)
    }

    fn rank_at(&self, stack: &[LocationId], at: Position) -> Rank {
        self.frame_infos(stack[at.depth])[at.frame].rank
    }
}

fn is_no_stack(location: &Location) -> bool {
    location.frames.iter().any(|frame| &*frame.function == NO_STACK)
}

impl Rank {
    /// `module` gives the origin of the file that an address without a symbol lies in.
    fn of(origin: Origin, role: Role, module: impl FnOnce() -> Origin) -> Self {
        match origin {
            _ if role.is_runtime() || role == Role::Allocator => Self::Plumbing,
            // An address in the program itself says more than the libc function that it called.
            Origin::Unnamed if module() >= Origin::Dependency => Self::Dependency,
            Origin::Unnamed => Self::Plumbing,
            Origin::Standard => Self::Standard,
            Origin::Dependency if role == Role::Container => Self::Container,
            Origin::Dependency => Self::Dependency,
            Origin::Application => Self::Application,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{View, ViewOptions};

    fn blamed(stack: &str, skip: Option<&str>) -> String {
        let (profile, skip) =
            (Profile::of_stacks(&[(stack, 1)]), skip.map(|text| Pattern::new(text).unwrap()));
        Blame::new(&profile, skip.as_ref()).frame(profile.samples.get(0).stack).function.to_string()
    }

    #[test]
    fn the_innermost_own_frame_is_blamed_past_allocator_and_wrappers() {
        for (stack, expected) in [
            ("shop::main;shop::load;serde_json::parse;alloc::vec::Vec<T>::push", "shop::load"),
            ("shop::load;macros::__rust_alloc;sys::allocator::alloc;_rjem_malloc", "shop::load"),
            ("main;setCommand;zmalloc;ztrymalloc_usable;malloc", "setCommand"),
            ("main;ExecSort;palloc;AllocSetAlloc;new_arena;malloc", "ExecSort"),
            ("main;job_malloc;parse_manifest;malloc", "parse_manifest"),
            ("main;je_suis;copy_name;strdup;malloc", "copy_name"),
            ("main;strdup;malloc", "main"),
            ("start_thread;xmalloc;malloc", "xmalloc"),
            ("shop::watch;shop::spawn_named;rt::spawn;tokio::task::spawn::spawn;malloc", "shop::watch"),
            ("shop::main;shop::run;alloc::vec::Vec<T>::push", "shop::run"),
            ("shop::main;shop::spawn_watcher;tokio::task::spawn::spawn", "shop::spawn_watcher"),
            ("hyper::proto::h1::io::read;bytes::BytesMut::reserve;malloc", "hyper::proto::h1::io::read"),
            ("malloc;_rjem_je_prof_backtrace", NO_STACK),
        ] {
            assert_eq!(blamed(stack, None), expected, "{stack}");
        }
    }

    #[test]
    fn middleware_is_not_blamed_for_what_it_only_waits_for() {
        let waiting = "shop::measure;<axum::routing::route::RouteFuture<E> as core::future::Future>::poll";
        assert_eq!(blamed(&format!("{waiting};axum_core::to_bytes;malloc"), None), "axum_core::to_bytes");
        assert_eq!(blamed(&format!("{waiting};shop::login;malloc"), None), "shop::login");
        let task = "shop::main;tokio::runtime::task::raw::poll;h2::Connection::poll;malloc";
        assert_eq!(blamed(task, None), "h2::Connection::poll");
        let layers = "shop::Audit::call;tower_http::trace::call;tracing::Span::new";
        assert_eq!(blamed(layers, None), "tracing::Span::new");
        assert_eq!(blamed("shop::router;axum::routing::Router::route;malloc", None), "shop::router");
    }

    #[test]
    fn skip_credits_the_callers_while_there_are_any() {
        let stack = "start_thread;serve;retry;grab;grab;malloc";
        for (skip, expected) in
            [("grab", "retry"), ("grab|retry", "serve"), ("retry", "grab"), (".", "serve")]
        {
            assert_eq!(blamed(stack, Some(skip)), expected, "{skip}");
        }
    }

    #[test]
    fn tidying_changes_no_stacks_blame() {
        let names = [
            "start_thread",
            "tokio::runtime::task::poll",
            "tokio::runtime::task::raw::poll",
            "shop::add",
            "shop::keep",
            "rt::spawn",
            "xmalloc",
            "tokio::task::spawn",
            "axum::routing::route::poll",
            "serde_json::parse",
            "bytes::Bytes::new",
            "alloc::vec::push",
            "malloc",
            "app+0x10",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..3_000 {
            let stack: Vec<&str> =
                (0..random.usize(1..9)).map(|_| names[random.usize(..names.len())]).collect();
            let skip = (round % 2 == 1).then_some("keep|parse");
            let options =
                ViewOptions { skip: skip.map(|text| Pattern::new(text).unwrap()), ..ViewOptions::default() };
            let view = View::new(&Profile::of_stacks(&[(&stack.join(";"), 1)]), &options).unwrap();
            let tidy = view.blame().frame(view.profile.samples.get(0).stack);
            assert_eq!(&*tidy.function, blamed(&stack.join(";"), skip), "{stack:?} {skip:?}");
        }
    }
}
