//! What a flamegraph shows, whichever renderer draws it: the stacks, the title and the summary line.

use crate::profile::View;
use crate::profile::named_stacks::NamedStacks;
use crate::units;

#[derive(Clone, Debug, Default)]
pub(crate) struct Style {
    pub(crate) title: Option<String>,
    /// Start from the allocating function, and branch out to its callers.
    pub(crate) reverse: bool,
    /// The values are changes, even if none is negative.
    pub(crate) is_change: bool,
    /// How much memory there is for the drawing and all that leads to it, if that is limited.
    pub(crate) budget: Option<u64>,
}

pub(super) struct Graph<'a> {
    pub(super) view: &'a View,
    style: &'a Style,
    pub(super) stacks: NamedStacks<'a>,
    /// The graph shows growth and release, because the style says so or a value is negative.
    pub(super) is_change: bool,
    /// The sum of the stacks' absolute values, in the metric's unit.
    pub(super) total_width: u128,
}

impl<'a> Graph<'a> {
    pub(super) fn new(view: &'a View, style: &'a Style) -> Self {
        let stacks = NamedStacks::new(view, style.reverse);
        Self {
            view,
            style,
            is_change: style.is_change || stacks.rows.iter().any(|row| row.value < 0),
            total_width: stacks.rows.iter().map(|row| u128::from(row.value.unsigned_abs())).sum(),
            stacks,
        }
    }

    /// A text that grows, and is then put into a page, takes several times its size.
    pub(super) fn max_bytes(&self) -> usize {
        self.style.budget.map_or(usize::MAX, |budget| (budget as usize / 8).max(64 << 10))
    }

    pub(super) fn title(&self) -> &str {
        if let Some(title) = &self.style.title {
            return title;
        }
        if self.is_change {
            return "What grew and what was released";
        }
        match self.view.metric().name.as_str() {
            "inuse_space" => "Live heap",
            "inuse_objects" => "Live objects",
            "alloc_space" => "Bytes allocated",
            "alloc_objects" => "Objects allocated",
            "cpu" => "CPU time",
            _ => "Flamegraph",
        }
    }

    pub(super) fn summary(&self) -> String {
        let (profile, metric, total) = (&self.view.profile, self.view.metric(), self.view.total());
        let mut summary = if self.is_change {
            format!("Net {}{} of {}", if total < 0 { "" } else { "+" }, metric.format(total), metric.name)
        } else {
            format!("{} of {}", metric.format(total), metric.name)
        };
        if let Some(duration) = profile.duration {
            summary += &format!(" over {}", units::format_duration(duration));
        }
        if let Some(period) = profile.period.as_ref().filter(|period| period.value > 1) {
            summary += &format!(", estimated from one sample every {}", period.metric.format(period.value));
        }
        summary
    }
}
