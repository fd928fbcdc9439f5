//! The heap at one moment, and how it is drawn.

use std::fmt;

use super::sites::Site;
use crate::analysis::ranking::{RankedSite, SiteOptions};
use crate::error::{Error, Result};
use crate::format::{folded, pprof};
use crate::monitor::Monitor;
use crate::monitor::budget::{MIN_WORK, check_address_space};
use crate::profile::{Pattern, Profile, View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::target::Scope;
use crate::target::own::OwnWork;

/// The heap at one moment, with names. [`snapshot`] takes it.
#[derive(Clone)]
pub struct Snapshot(pub(super) Profile);

/// What a flamegraph shows. Each option is the `/flamegraph` parameter of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FlamegraphOptions {
    metric: Option<String>,
    focus: Option<String>,
    ignore: Option<String>,
    skip: Option<String>,
    group_by: Option<String>,
    all_frames: bool,
    style: Style,
}

/// Takes the heap of this process. No server is needed.
///
/// It works on the calling thread, and the first call reads the program's debug info. From async code,
/// call it through `spawn_blocking`.
///
/// ```
/// heaplens::allocator!();
///
/// fn main() -> Result<(), heaplens::Error> {
///     let snapshot = heaplens::snapshot()?;
///     let svg = snapshot.svg(&heaplens::FlamegraphOptions::new().focus("cache").title("The cache"))?;
///     assert!(svg.contains("The cache"));
///     Ok(())
/// }
/// ```
///
/// # Errors
/// The program lacks [`allocator!`](crate::allocator), sampling is off, the platform is not supported, or too
/// little memory is left under a limit that would end the process.
pub fn snapshot() -> Result<Snapshot, Error> {
    // First, since heaplens' own arena has to be mapped before the budget can be read.
    check_address_space("a snapshot", 0, MIN_WORK)?;
    let _own = OwnWork::begin();
    let profiler = &Monitor::of_this_process().profiler;
    let _work = profiler.budget.take_turn();
    profiler.heap(Scope::Whole).map(Snapshot)
}

impl Snapshot {
    /// The live bytes of the whole heap, as estimated from the samples.
    pub fn total(&self) -> u64 {
        self.0.metric_index("inuse_space").map_or(0, |metric| self.0.total(metric).max(0).unsigned_abs())
    }

    /// Up to `count` functions, those that hold the most first, as `heaplens top` lists them.
    ///
    /// With little memory to spare, the smallest are one site, `[smaller stacks]`.
    pub fn top(&self, count: usize) -> Vec<Site> {
        self.show(|view, _| {
            RankedSite::all(view, None, &SiteOptions::default()).iter().take(count).map(Site::of).collect()
        })
    }

    /// A flamegraph, as one self-contained SVG.
    ///
    /// # Errors
    /// An option names no metric or group, or is not a regular expression, or too little memory is left.
    pub fn svg(&self, options: &FlamegraphOptions) -> Result<String, Error> {
        let _own = OwnWork::begin();
        let profiler = &Monitor::of_this_process().profiler;
        let _work = profiler.budget.take_turn();
        profiler.check_budget_for_profile()?;
        let style = Style { budget: profiler.budget(), is_change: self.0.is_change, ..options.style.clone() };
        Ok(flamegraph::render(&self.view(&options.view_options()?)?, &style))
    }

    /// Gzipped pprof with names, as `/flamegraph?format=pprof` gives it.
    pub fn pprof(&self) -> Vec<u8> {
        self.show(|view, _| pprof::write(&view.profile))
    }

    /// Live bytes as folded stacks, as `/flamegraph?format=folded` gives them.
    pub fn folded(&self) -> Vec<u8> {
        self.show(|view, budget| match budget {
            Some(budget) => folded::write_within(view, false, budget / 2),
            None => folded::write(view, false),
        })
    }

    /// It cannot refuse, so with no memory to spare it gives the total alone.
    fn show<T>(&self, show: impl FnOnce(&View, Option<u64>) -> Vec<T>) -> Vec<T> {
        let _own = OwnWork::begin();
        let profiler = &Monitor::of_this_process().profiler;
        let _work = profiler.budget.take_turn();
        // Only a choice of metric can fail, and none is made.
        self.view(&ViewOptions::default()).map(|view| show(&view, profiler.budget())).unwrap_or_default()
    }

    fn view(&self, options: &ViewOptions) -> Result<View> {
        let cut = Monitor::of_this_process().profiler.cut_to_budget(&self.0);
        View::new(cut.as_ref().unwrap_or(&self.0), options)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("stacks", &self.0.samples.len()).finish_non_exhaustive()
    }
}

impl FlamegraphOptions {
    /// Live bytes of every stack, without the allocator's and the runtime's frames.
    pub fn new() -> Self {
        Self::default()
    }

    /// `inuse_space` (the default), `inuse_objects`, `alloc_space` or `alloc_objects`.
    pub fn metric(self, name: impl Into<String>) -> Self {
        Self { metric: Some(name.into()), ..self }
    }

    /// Keeps only the stacks with a function or span that matches this regular expression.
    pub fn focus(self, pattern: impl Into<String>) -> Self {
        Self { focus: Some(pattern.into()), ..self }
    }

    /// Drops the stacks with a function or span that matches this regular expression.
    pub fn ignore(self, pattern: impl Into<String>) -> Self {
        Self { ignore: Some(pattern.into()), ..self }
    }

    /// Credits the callers of the functions that match this regular expression.
    pub fn skip(self, pattern: impl Into<String>) -> Self {
        Self { skip: Some(pattern.into()), ..self }
    }

    /// Puts each stack under its `span` or its `thread`.
    pub fn group_by(self, label: impl Into<String>) -> Self {
        Self { group_by: Some(label.into()), ..self }
    }

    /// Keeps the allocator's and the runtime's frames. The total stays the same.
    pub fn all_frames(self, all_frames: bool) -> Self {
        Self { all_frames, ..self }
    }

    /// Starts from the allocating function, and branches out to its callers.
    pub fn reverse(mut self, reverse: bool) -> Self {
        self.style.reverse = reverse;
        self
    }

    /// The graph's heading.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.style.title = Some(title.into());
        self
    }

    fn view_options(&self) -> Result<ViewOptions> {
        Ok(ViewOptions {
            metric: self.metric.clone(),
            focus: self.focus.as_deref().map(Pattern::new).transpose()?,
            ignore: self.ignore.as_deref().map(Pattern::new).transpose()?,
            skip: self.skip.as_deref().map(Pattern::new).transpose()?,
            group_by: self.group_by.as_deref().map(ViewOptions::parse_group).transpose()?,
            all_frames: self.all_frames,
        })
    }
}
