//! The flags that the viewing commands share.

use crate::cli::input::url::Url;
use crate::error::Result;
use crate::profile::{Pattern, Profile, View, ViewOptions};
use crate::render::flamegraph::{Renderer, Style};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "What to show")]
pub(super) struct ViewArgs {
    /// inuse_space (default), inuse_objects, alloc_space, alloc_objects, or any sample type of a pprof
    /// file. For folded stacks, what their numbers count
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Keep only the stacks with a function or span that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    focus: Option<Pattern>,
    /// Drop the stacks with a function or span that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    ignore: Option<Pattern>,
    #[command(flatten)]
    skip: SkipArgs,
    /// Keep the allocator's and the runtime's frames
    #[arg(long)]
    all_frames: bool,
    /// Split the stacks by `span`, `thread` or `process`
    #[arg(long, value_name = "span|thread|process", value_parser = ViewOptions::parse_group)]
    group_by: Option<&'static str>,
}

/// The flag that the verdict and tracking share with the views.
#[derive(clap::Args, Clone, Default)]
pub(super) struct SkipArgs {
    /// Credit the callers of the functions that match, such as an allocation wrapper that heaplens does not know
    #[arg(long = "skip", value_name = "REGEX", value_parser = Pattern::new)]
    pub(super) pattern: Option<Pattern>,
}

/// The flags of the commands that draw a flamegraph.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "What to show")]
pub(super) struct StyleArgs {
    /// Start from the allocating function and branch out to its callers
    #[arg(long)]
    reverse: bool,
    /// The graph's heading
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// What draws it: `heaplens`, or `inferno` for the classic flamegraph
    #[arg(long, value_name = "NAME", default_value = "heaplens", value_parser = Renderer::parse)]
    pub(super) renderer: Renderer,
}

impl SkipArgs {
    /// `url`, asking the service to skip the same.
    pub(super) fn added_to(&self, url: Url) -> Url {
        self.pattern.iter().fold(url, |url, pattern| url.with_default("skip", pattern.as_str()))
    }

    /// For a command in a hint.
    pub(super) fn words(&self) -> impl Iterator<Item = String> {
        self.pattern.iter().flat_map(|pattern| ["--skip".to_owned(), pattern.as_str().to_owned()])
    }
}

impl ViewArgs {
    pub(super) fn options(&self) -> ViewOptions {
        let Self { metric, focus, ignore, skip, all_frames, group_by } = self.clone();
        ViewOptions { metric, focus, ignore, skip: skip.pattern, all_frames, group_by }
    }

    /// Also prints the view's notes as warnings.
    pub(super) fn view(&self, profile: Profile) -> Result<View> {
        let view = View::new(&profile, &self.options())?;
        view.profile.notes.iter().for_each(|note| crate::cli::output::terminal::warn(note));
        Ok(view)
    }
}

impl StyleArgs {
    pub(super) fn style(&self) -> Style {
        Style { title: self.title.clone(), reverse: self.reverse, ..Style::default() }
    }
}
