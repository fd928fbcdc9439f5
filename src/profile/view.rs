//! What a person asked to see of a profile: one metric of the matching stacks, tidied.

use hashbrown::HashMap;
use regex_lite::{Regex, RegexBuilder};

use super::tidy::Tidier;
use super::{Frame, Location, LocationId, Metric, Profile, SPAN_LABEL, Sample, THREAD_LABEL};
use crate::error::{Error, Result};

const UNNAMED_SHARE: &str = "% of the total has a frame with no name";

/// The options that routes, commands and the library share.
#[derive(Clone, Debug, Default)]
pub(crate) struct ViewOptions {
    pub(crate) metric: Option<String>,
    /// Keep only the stacks that match.
    pub(crate) focus: Option<Pattern>,
    /// Drop the stacks that match.
    pub(crate) ignore: Option<Pattern>,
    /// Keep the allocator's and the runtime's frames.
    pub(crate) all_frames: bool,
    /// The label whose value becomes each stack's root.
    pub(crate) group_by: Option<&'static str>,
}

/// A regular expression for function and span names.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Regex);

/// A profile ready to be shown. It keeps every metric; `metric` is the one to draw.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) profile: Profile,
    pub(crate) metric: usize,
}

impl Pattern {
    const LONGEST: usize = 1024;

    pub(crate) fn new(text: &str) -> Result<Self> {
        if text.len() > Self::LONGEST {
            return Err(Error::invalid_option(format!(
                "a pattern may be {} bytes long; shorten it",
                Self::LONGEST
            )));
        }
        // Async functions are named `f::{{closure}}`, and people paste such names.
        let compile = |text: &str| RegexBuilder::new(text).size_limit(1 << 16).build();
        let escaped = text.replace("{{closure}}", r"\{\{closure\}\}");
        compile(&escaped).map(Self).map_err(|cause| {
            Error::invalid_option(format!(
                "{text:?} is not a regular expression ({cause}); put a backslash before ( [ {{ + * to match them"
            ))
        })
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl ViewOptions {
    pub(crate) fn parse_group(text: &str) -> Result<&'static str> {
        [SPAN_LABEL, THREAD_LABEL]
            .into_iter()
            .find(|label| *label == text)
            .ok_or_else(|| Error::invalid_option(format!("cannot group by {text:?}; choose span or thread")))
    }
}

impl View {
    pub(crate) fn new(from: &Profile, options: &ViewOptions) -> Result<Self> {
        let metric = from.choose_metric(options.metric.as_deref())?;
        let is_heap = from.metrics.iter().all(|metric| metric.unit != "nanoseconds");
        let mut tidier = Tidier::new(from, is_heap, options.all_frames);
        let matcher = |pattern| Matcher::new(pattern, from, &tidier, options.group_by);
        let (focus, ignore) = (options.focus.as_ref().map(matcher), options.ignore.as_ref().map(matcher));

        let mut profile = from.emptied();
        let mut headings = HashMap::new();
        let mut stack = Vec::new();
        for sample in from.samples.iter() {
            let matches = |matcher: &Matcher<'_>| matcher.matches(sample, tidier.callers(sample.stack));
            if !focus.as_ref().is_none_or(matches) || ignore.as_ref().is_some_and(matches) {
                continue;
            }
            stack.clear();
            tidier.apply(sample.stack, &mut profile, &mut stack);
            let no_stack = stack.is_empty().then(|| "[no stack]".to_owned());
            let groups = options.group_by.map(|key| group_headings(sample, key)).unwrap_or_default();
            for name in no_stack.into_iter().chain(groups) {
                let heading = headings.entry(name);
                stack.push(*heading.or_insert_with_key(|name| profile.add_location(Location::named(name))));
            }
            profile.samples.add(&stack, sample.labels, sample.values);
        }

        let mut view = Self { profile, metric };
        if view.profile.samples.len() == 0 && from.samples.len() > 0 {
            view.profile.note("No stack is left after focus and ignore; they match function and span names.");
        }
        view.note_unnamed_share();
        Ok(view)
    }

    pub(crate) fn metric(&self) -> &Metric {
        &self.profile.metrics[self.metric]
    }

    pub(crate) fn total(&self) -> i64 {
        self.profile.total(self.metric)
    }

    fn note_unnamed_share(&mut self) {
        // A stored profile carries the note of the view that it was written from.
        self.profile.notes.retain(|note| !note.contains(UNNAMED_SHARE));
        let profile = &self.profile;
        let (mut unnamed, mut all) = (0.0, 0.0);
        let mut modules: Vec<&str> = Vec::new();
        for sample in profile.samples.iter() {
            let weight = sample.values[self.metric].unsigned_abs() as f64;
            all += weight;
            let mut locations = sample.stack.iter().map(|&id| profile.location(id));
            if let Some(location) = locations.find(|location| location.frames.is_empty() && weight > 0.0) {
                unnamed += weight;
                let module = profile.mapping_of(location).map_or("", |mapping| mapping.file_name());
                if modules.len() < 3 && !module.is_empty() && !modules.contains(&module) {
                    modules.push(module);
                }
            }
        }
        if unnamed > 0.0 {
            let place =
                if modules.is_empty() { String::new() } else { format!(" (in {})", modules.join(", ")) };
            let note = format!(
                "{:.1}{UNNAMED_SHARE}{place}. Deploy the file unstripped, install its debug \
                 symbols, or give the unstripped file to `heaplens flame --binary`.",
                100.0 * unnamed / all
            );
            self.profile.note(note);
        }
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
struct Matcher<'a> {
    pattern: &'a Regex,
    by_location: Vec<bool>,
    group_by: Option<&'static str>,
}

impl<'a> Matcher<'a> {
    fn new(
        Pattern(pattern): &'a Pattern,
        from: &Profile,
        tidier: &Tidier<'_>,
        group_by: Option<&'static str>,
    ) -> Self {
        let mut by_name = HashMap::new();
        let mut matches =
            |frame: Frame| *by_name.entry(frame.function).or_insert_with_key(|name| pattern.is_match(name));
        let by_location = (0..from.locations.len() as u32)
            .map(|index| tidier.caller_frames(LocationId(index)).into_iter().any(&mut matches))
            .collect();
        Self { pattern, by_location, group_by }
    }

    fn matches(&self, sample: Sample<'_>, callers: &[LocationId]) -> bool {
        // The main thread is named after the program, so unless threads are shown only a whole name counts.
        let thread_matches = |name: &str| {
            self.pattern
                .find(name)
                .is_some_and(|found| self.group_by == Some(THREAD_LABEL) || found.len() == name.len())
        };
        callers.iter().any(|id| self.by_location[id.index()])
            || sample.label(SPAN_LABEL).is_some_and(|path| self.pattern.is_match(path))
            || sample.label(THREAD_LABEL).is_some_and(thread_matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Label;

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
        View::new(profile, options).unwrap().profile.to_stacks(0)
    }

    #[test]
    fn the_allocator_and_the_plumbing_go_but_every_byte_stays() {
        let expected = [
            ("malloc".to_owned(), 11),
            ("shop::cart;alloc::vec::Vec<T>::push".to_owned(), 5),
            ("shop::login;tokio::runtime::task::new_task".to_owned(), 7),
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
    }

    #[test]
    fn the_share_without_a_name_is_stated() {
        let mut profile = Profile::of_stacks(&[("main", 3)]);
        let unnamed = profile.add_location(Location { address: 0x10, ..Location::default() });
        profile.samples.add(&[unnamed], &[], &[1]);
        let view = View::new(&profile, &ViewOptions::default()).unwrap();
        assert!(view.profile.notes[0].starts_with("25.0% of the total has a frame with no name"));
        assert_eq!(view.profile.to_stacks(0)[0], ("0x10".to_owned(), 1));
    }
}
