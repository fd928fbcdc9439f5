//! One stack for people to read: its frames with their lines, and which of them are worth a row.

use serde::{Deserialize, Serialize};

use super::blame::Position;
use super::name_parts::{crate_of, split_impl};
use super::role::{CONTAINER_CRATES, Role};
use super::{Blame, LocationId, Origin, dependency_crate};

/// Beyond this many of the user's own frames, as in a recursion, those in the middle are counted.
const MAX_OWN_ROWS: usize = 40;
/// Where no frame is the user's, this many around the blamed one show what was going on.
const CONTEXT_ROWS: usize = 5;
const MAX_CRATES_NAMED: usize = 4;
/// Like containers, these crates and those that are named after them allocate only what their caller asks for.
const GENERIC_CRATES: &[&str] = &["serde", "tokio", "futures"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TraceFrame {
    pub(crate) function: String,
    /// `file:line`.
    pub(crate) location: Option<String>,
    /// It is the user's own code.
    pub(crate) own: bool,
    pub(crate) blamed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TraceRow<'a> {
    Frame(&'a TraceFrame),
    /// Reads like `23 frames in tokio, hyper`.
    Folded(String, &'a [TraceFrame]),
}

impl Blame<'_> {
    /// Innermost first, without the allocator and the plumbing. The blamed frame is always among them.
    pub(crate) fn trace(&self, stack: &[LocationId]) -> Vec<TraceFrame> {
        let start = self.outside_allocator(stack);
        self.trace_of(stack, |at, role| at == start || at > start && !role.is_runtime())
    }

    /// Every frame, for a stack that a view has already tidied.
    pub(crate) fn whole_trace(&self, stack: &[LocationId]) -> Vec<TraceFrame> {
        self.trace_of(stack, |_, _| true)
    }

    fn trace_of(&self, stack: &[LocationId], is_kept: impl Fn(Position, Role) -> bool) -> Vec<TraceFrame> {
        let blamed = self.position(stack);
        let kept = self
            .walk(stack, Position::default())
            .filter(|(at, info)| is_kept(*at, info.role) || Some(*at) == blamed);
        let describe = |at, origin| {
            let frame = self.frame_at(stack, at);
            let own = origin == Origin::Application;
            TraceFrame {
                function: frame.function.to_string(),
                location: frame.source(),
                own,
                blamed: at == blamed,
            }
        };
        let frames: Vec<TraceFrame> = kept.map(|(at, info)| describe(Some(at), info.origin)).collect();
        if frames.is_empty() { vec![describe(None, Origin::Unnamed)] } else { frames }
    }
}

/// The dependency that the blamed frame called, and the place of its innermost frame. Containers and the like
/// are passed over, since their lines say nothing of what the memory is for.
pub(crate) fn called_dependency(frames: &[TraceFrame]) -> Option<(String, usize)> {
    let beneath = &frames[..frames.iter().position(|frame| frame.own || frame.blamed)?];
    let crate_of = |frame: &TraceFrame| dependency_crate(frame.location.as_ref()?.rsplit_once(':')?.0);
    let is_generic = |name: &str| {
        CONTAINER_CRATES.contains(&name) || GENERIC_CRATES.contains(&name.split('_').next().unwrap_or(name))
    };
    let name = beneath.iter().rev().filter_map(crate_of).find(|name| !is_generic(name))?;
    let innermost = beneath.iter().position(|frame| crate_of(frame).as_ref() == Some(&name))?;
    Some((name, innermost))
}

/// The blamed frame, what it called, the line where a dependency allocated for it, and the user's other frames.
/// Each run of the rest is one row.
pub(crate) fn trace_rows(frames: &[TraceFrame]) -> Vec<TraceRow<'_>> {
    let blamed = frames.iter().position(|frame| frame.blamed).unwrap_or(0);
    let context = if frames.get(blamed).is_some_and(|frame| frame.own) { 0 } else { CONTEXT_ROWS };
    let own: Vec<usize> = (0..frames.len()).filter(|&at| frames[at].own).collect();
    let in_dependency = called_dependency(frames).map(|(_, at)| at);
    let is_shown = |at: usize| {
        let is_own_row = own
            .binary_search(&at)
            .is_ok_and(|nth| nth < MAX_OWN_ROWS / 2 || nth + MAX_OWN_ROWS / 2 >= own.len());
        is_own_row || Some(at) == in_dependency || (blamed.saturating_sub(1)..=blamed + context).contains(&at)
    };
    let (mut rows, mut at) = (Vec::new(), 0);
    while at < frames.len() {
        let run = &frames[at..(at..frames.len()).find(|&next| is_shown(next)).unwrap_or(frames.len())];
        if run.len() < 2 {
            rows.push(TraceRow::Frame(&frames[at]));
        } else {
            rows.push(TraceRow::Folded(describe_run(run.iter().map(|frame| &*frame.function)), run));
        }
        at += run.len().max(1);
    }
    rows
}

/// `23 frames in tokio, hyper`: how many `functions` there are, and their crates with the most frames first.
pub(crate) fn describe_run<'a>(functions: impl ExactSizeIterator<Item = &'a str>) -> String {
    let (count, mut crates) = (functions.len(), Vec::<(&str, usize)>::new());
    for function in functions {
        let (subject, implemented) = split_impl(function);
        let Some(name) =
            crate_of(subject).or_else(|| crate_of(implemented?)).filter(|it| (1..32).contains(&it.len()))
        else {
            continue;
        };
        match crates.iter_mut().find(|(known, _)| *known == name) {
            Some((_, frames)) => *frames += 1,
            None => crates.push((name, 1)),
        }
    }
    crates.sort_by_key(|(_, frames)| std::cmp::Reverse(*frames));
    let names: Vec<&str> = crates.iter().take(MAX_CRATES_NAMED).map(|(name, _)| *name).collect();
    match crates.len() {
        0 => format!("{count} frames"),
        1..=MAX_CRATES_NAMED => format!("{count} frames in {}", names.join(", ")),
        _ => format!("{count} frames in {} and others", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Profile;

    fn rows(stack: &str) -> Vec<String> {
        let profile = Profile::of_stacks(&[(stack, 1)]);
        let frames = Blame::new(&profile, None).trace(profile.samples.get(0).stack);
        let text = |row| match row {
            TraceRow::Frame(frame) => format!("{}{}", if frame.blamed { "> " } else { "" }, frame.function),
            TraceRow::Folded(text, _) => text,
        };
        trace_rows(&frames).into_iter().map(text).collect()
    }

    #[test]
    fn the_users_frames_are_shown_however_deep_they_lie() {
        let (inner, outer) = ("serde::a;serde_json::b;".repeat(20), "tower::c;".repeat(30));
        assert_eq!(
            rows(&format!("start_thread;shop::measure;{outer}shop::login;{inner}malloc")),
            [
                "39 frames in serde_json, serde",
                "serde::a",
                "> shop::login",
                "30 frames in tower",
                "shop::measure"
            ]
        );
    }

    #[test]
    fn the_innermost_line_of_the_called_dependency_is_shown() {
        let shown = |packages: &[&str]| {
            let frame = |(line, package): (usize, &&str)| TraceFrame {
                function: format!("{package}::f{line}"),
                location: Some(format!("/u/.cargo/registry/src/index-1/{package}-1.0.0/src/lib.rs:{line}")),
                own: *package == "shop",
                blamed: *package == "shop",
            };
            let frames = Vec::from_iter(packages.iter().enumerate().map(frame));
            let name =
                |row| if let TraceRow::Frame(frame) = row { Some(frame.function.clone()) } else { None };
            Vec::from_iter(trace_rows(&frames).into_iter().filter_map(name)).join(" ")
        };
        let h2 = ["slab", "http", "h2", "h2", "h2", "tokio", "shop"];
        assert_eq!(shown(&h2), "h2::f2 tokio::f5 shop::f6");
        let plain = ["hashbrown", "hashbrown", "serde", "serde_json", "serde_json", "shop"];
        assert_eq!(shown(&plain), "serde_json::f4 shop::f5");
    }

    #[test]
    fn a_deep_recursion_is_bounded_and_a_bare_allocator_says_so() {
        assert_eq!(rows(&["shop::walk"; 500].join(";")).len(), MAX_OWN_ROWS + 1);
        assert_eq!(rows("malloc"), ["> [no stack]"]);
    }
}
