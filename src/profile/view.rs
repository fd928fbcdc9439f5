//! What a person asked to see of a profile: one metric of the matching stacks, tidied.

use std::borrow::Cow;

use hashbrown::HashMap;

use super::blame::Position;
use super::tidy::Tidier;
use super::{
    Blame, Location, Metric, NO_STACK, Note, NoteKind, PROCESS_LABEL, Pattern, Profile, SPAN_LABEL, Sample,
    THREAD_LABEL,
};
use crate::error::{Error, Result};

/// The options that routes, commands and the library share.
#[derive(Clone, Debug, Default)]
pub(crate) struct ViewOptions {
    pub(crate) metric: Option<String>,
    /// Keep only the stacks that match.
    pub(crate) focus: Option<Pattern>,
    /// Drop the stacks that match.
    pub(crate) ignore: Option<Pattern>,
    /// Credit the callers of the functions that match.
    pub(crate) skip: Option<Pattern>,
    /// Keep the allocator's and the runtime's frames.
    pub(crate) all_frames: bool,
    /// The label whose value becomes each stack's root.
    pub(crate) group_by: Option<&'static str>,
}

/// A profile ready to be shown. It keeps every metric; `metric` is the one to draw.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) profile: Profile,
    pub(crate) metric: usize,
    pub(crate) options: ViewOptions,
}

impl ViewOptions {
    pub(crate) fn parse_group(text: &str) -> Result<&'static str> {
        [SPAN_LABEL, THREAD_LABEL, PROCESS_LABEL].into_iter().find(|label| *label == text).ok_or_else(|| {
            Error::invalid_option(format!("cannot group by {text:?}"))
                .with_fix("choose span, thread or process")
        })
    }
}

impl View {
    pub(crate) fn new(from: &Profile, options: &ViewOptions) -> Result<Self> {
        Self::build(from, Cow::Borrowed(from), options)
    }

    /// Takes about half the memory of [`View::new`], since `from` is freed while the view grows.
    pub(crate) fn consuming(from: Profile, options: &ViewOptions) -> Result<Self> {
        let outline = Profile { locations: from.locations.clone(), ..from.emptied() };
        Self::build(&outline, Cow::Owned(from), options)
    }

    /// `from` is `whole`, with or without its samples.
    fn build(from: &Profile, whole: Cow<'_, Profile>, options: &ViewOptions) -> Result<Self> {
        let metric = from.choose_metric(options.metric.as_deref())?;
        let mut tidier = Tidier::new(from, options.skip.as_ref(), options.all_frames);
        let matcher = |pattern| Matcher::new(pattern, from, options.group_by);
        let (focus, ignore) = (options.focus.as_ref().map(matcher), options.ignore.as_ref().map(matcher));
        let (count, unblamed) = (whole.samples.len(), whole.why_nobody_is_blamed(metric, tidier.blame()));

        let mut profile = Profile { program: from.known_program(), ..from.emptied() };
        if focus.is_none() {
            profile.samples.reserve(count);
            profile.locations.reserve_exact(from.locations.len() + 1);
        }
        let mut headings = HashMap::new();
        let mut stack = Vec::new();
        let add = |sample: Sample<'_>| {
            let matches = |matcher: &Matcher| matcher.matches(sample, tidier.outside_allocator(sample.stack));
            if !focus.as_ref().is_none_or(matches) || ignore.as_ref().is_some_and(matches) {
                return;
            }
            stack.clear();
            tidier.apply(sample.stack, &mut profile, &mut stack);
            let no_stack = stack.is_empty().then(|| NO_STACK.to_owned());
            let groups = options.group_by.map(|key| group_headings(sample, key)).unwrap_or_default();
            for name in no_stack.into_iter().chain(groups) {
                let heading = headings.entry(name);
                stack.push(*heading.or_insert_with_key(|name| profile.add_location(Location::named(name))));
            }
            profile.samples.add(&stack, sample.labels, sample.values);
        };
        match whole {
            Cow::Borrowed(whole) => whole.samples.iter().for_each(add),
            Cow::Owned(whole) => whole.samples.consume(add),
        }

        profile.notes.retain(|note| note.kind != NoteKind::Gap);
        if profile.samples.len() == 0 && count > 0 {
            profile.note("No stack is left after focus and ignore; they match function and span names.");
        } else {
            let blame = tidier.blame();
            let skip = options.skip.as_ref().filter(|_| !from.is_change);
            let gaps = [unblamed, profile.why_names_are_missing(metric), from.why_lines_are_missing()];
            profile.notes.extend(gaps.into_iter().flatten().map(|text| Note::new(NoteKind::Gap, text)));
            profile.notes.extend(skip.and_then(|skip| blame.unmatched_skip_note(skip)).map(Note::from));
        }
        Ok(Self { profile, metric, options: options.clone() })
    }

    pub(crate) fn metric(&self) -> &Metric {
        &self.profile.metrics[self.metric]
    }

    pub(crate) fn total(&self) -> i64 {
        self.profile.total(self.metric)
    }

    pub(crate) fn blame(&self) -> Blame<'_> {
        Blame::new(&self.profile, self.options.skip.as_ref())
    }
}

/// Innermost first, like a stack. Nested spans become nested frames.
fn group_headings(sample: Sample<'_>, key: &str) -> Vec<String> {
    match sample.label(key) {
        None => vec![format!("[no {key}]")],
        Some(path) if key == SPAN_LABEL => path.rsplit(" > ").map(|name| format!("[{key} {name}]")).collect(),
        Some(name) => vec![format!("[{key} {name}]")],
    }
}

/// Judges the frames outside the allocator, folded or not, so that `all_frames` changes no total.
struct Matcher {
    pattern: Pattern,
    /// For each location: the outermost of its frames that matches.
    by_location: Vec<Option<u32>>,
    group_by: Option<&'static str>,
}

impl Matcher {
    fn new(pattern: &Pattern, from: &Profile, group_by: Option<&'static str>) -> Self {
        let (pattern, mut by_name) = (pattern.for_profile(from), HashMap::new());
        let outermost = |location| {
            let found = from.frames(location).iter().rposition(|frame| {
                *by_name.entry(frame.function.clone()).or_insert_with_key(|name| pattern.is_match(name))
            });
            found.map(|frame| frame as u32)
        };
        let by_location = from.locations.iter().map(outermost).collect();
        Self { pattern, by_location, group_by }
    }

    fn matches(&self, sample: Sample<'_>, start: Position) -> bool {
        // The main thread is named after the program, so unless threads are shown only a whole name counts.
        let thread_matches = |name: &str| {
            self.pattern.matches_all_of(name)
                || self.group_by == Some(THREAD_LABEL) && self.pattern.is_match(name)
        };
        let frame_matches = |(depth, id): (usize, &super::LocationId)| {
            self.by_location[id.index()]
                .is_some_and(|frame| Position { depth, frame: frame as usize } >= start)
        };
        sample.stack.iter().enumerate().any(frame_matches)
            || start.depth == sample.stack.len() && self.pattern.as_str() == NO_STACK
            || sample.label(SPAN_LABEL).is_some_and(|path| self.pattern.is_match(path))
            || sample.label(THREAD_LABEL).is_some_and(thread_matches)
            || self.group_by == Some(PROCESS_LABEL)
                && sample.label(PROCESS_LABEL).is_some_and(|name| self.pattern.is_match(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::ProcessAddress;
    use crate::profile::{Label, LocationId};

    fn service() -> Profile {
        Profile::of_stacks(&[
            (
                "start_thread;tokio::runtime::task::raw::poll;shop::cart;alloc::vec::Vec<T>::push;__rust_realloc;x",
                5,
            ),
            ("start_thread;shop::login;tokio::runtime::spawn;tokio::runtime::task::new_task;malloc", 7),
            ("malloc;prof_backtrace", 11),
        ])
    }

    fn stacks(profile: &Profile, options: &ViewOptions) -> Vec<(String, i64)> {
        let view = View::new(profile, options).unwrap().profile;
        let consumed = View::consuming(profile.clone(), options).unwrap().profile;
        assert_eq!((consumed.to_stacks(0), consumed.notes), (view.to_stacks(0), view.notes.clone()));
        view.to_stacks(0)
    }

    #[test]
    fn the_allocator_and_the_plumbing_go_but_every_byte_stays() {
        let expected = [
            ("[no stack]".to_owned(), 11),
            ("shop::cart;alloc::vec::Vec<T>::push".to_owned(), 5),
            ("shop::login;tokio::runtime::spawn;tokio::runtime::task::new_task".to_owned(), 7),
        ];
        assert_eq!(stacks(&service(), &ViewOptions::default()), expected);
        let all_frames = ViewOptions { all_frames: true, ..ViewOptions::default() };
        assert_eq!(stacks(&service(), &all_frames), service().to_stacks(0));
    }

    #[test]
    fn focus_and_ignore_split_the_total_whichever_frames_are_shown() {
        for (text, matching) in [("cart", 5), ("raw::poll", 5), ("shop", 12), ("__rust_realloc", 0)] {
            for all_frames in [false, true] {
                let pattern = Pattern::new(text).ok();
                let options = ViewOptions { all_frames, ..ViewOptions::default() };
                let total = |options: ViewOptions| View::new(&service(), &options).unwrap().total();
                assert_eq!(
                    total(ViewOptions { focus: pattern.clone(), ..options.clone() }),
                    matching,
                    "{text}"
                );
                assert_eq!(total(ViewOptions { ignore: pattern, ..options }), 23 - matching, "{text}");
            }
        }
    }

    #[test]
    fn skipped_frames_are_cut_from_the_leaf_only() {
        let profile = Profile::of_stacks(&[("main;load;grab;strdup", 1), ("main;grab;refill", 2)]);
        let options = ViewOptions { skip: Pattern::new("grab").ok(), ..ViewOptions::default() };
        assert_eq!(
            stacks(&profile, &options),
            [("main;grab;refill".to_owned(), 2), ("main;load".to_owned(), 1)]
        );
    }

    #[test]
    fn spans_become_roots_and_can_be_focused() {
        let mut profile = Profile::of_stacks(&[("store", 1)]);
        profile.samples.add(&[LocationId(0)], &[Label::new(SPAN_LABEL, "request > login")], &[2]);
        let grouped = ViewOptions { group_by: Some(SPAN_LABEL), ..ViewOptions::default() };
        assert_eq!(
            stacks(&profile, &grouped),
            [("[no span];store".to_owned(), 1), ("[span request];[span login];store".to_owned(), 2)]
        );
        let focused = ViewOptions { focus: Pattern::new("login").ok(), ..ViewOptions::default() };
        assert_eq!(stacks(&profile, &focused), [("store".to_owned(), 2)]);

        for (path, bytes) in [("tenant=[other]", 4), ("tenant=opal", 8)] {
            profile.samples.add(&[LocationId(0)], &[Label::new(SPAN_LABEL, path)], &[bytes]);
        }
        let focused = ViewOptions { focus: Pattern::new("tenant=[other]").ok(), ..ViewOptions::default() };
        assert_eq!(stacks(&profile, &focused), [("store".to_owned(), 4)]);
    }

    #[test]
    fn the_share_without_a_name_is_stated() {
        let mut profile = Profile::of_stacks(&[("main", 3)]);
        let unnamed = profile.add_location(Location { address: ProcessAddress(0x10), ..Location::default() });
        profile.samples.add(&[unnamed], &[], &[1]);
        let view = View::new(&profile, &ViewOptions::default()).unwrap();
        assert!(view.profile.notes[0].starts_with("25.0% of the total has a frame with no name"));
        assert_eq!(view.profile.to_stacks(0)[0], ("0x10".to_owned(), 1));
    }
}
