//! The flags that the viewing commands share.

use crate::error::Result;
use crate::profile::{Pattern, Profile, View, ViewOptions};
use crate::render::flamegraph::Style;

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
    /// Keep the allocator's and the runtime's frames
    #[arg(long)]
    all_frames: bool,
    /// Split the stacks by `span` or by `thread`
    #[arg(long, value_name = "span|thread", value_parser = ViewOptions::parse_group)]
    group_by: Option<&'static str>,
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
}

impl ViewArgs {
    pub(super) fn options(&self) -> ViewOptions {
        let Self { metric, focus, ignore, all_frames, group_by } = self.clone();
        ViewOptions { metric, focus, ignore, all_frames, group_by }
    }

    /// Also prints the view's notes as warnings.
    pub(super) fn view(&self, profile: Profile) -> Result<View> {
        let view = View::new(&profile, &self.options())?;
        view.profile.notes.iter().for_each(|note| super::terminal::warn(note));
        Ok(view)
    }
}

impl StyleArgs {
    pub(super) fn style(&self) -> Style {
        Style { title: self.title.clone(), reverse: self.reverse, ..Style::default() }
    }
}
