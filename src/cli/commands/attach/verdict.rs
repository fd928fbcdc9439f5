//! Prints the verdict, and keeps one ready in case the process dies first.

use std::time::{Duration, Instant};

use crate::analysis::leaks::{LeakReport, Verdict};
use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
use crate::cli::commands::leaks;
use crate::cli::commands::site_args::place_cells;
use crate::cli::output::table::Printable;
use crate::cli::output::terminal::{self, hint};
use crate::error::Result;
use crate::monitor::Profiler;
use crate::profile::{View, ViewOptions};
use crate::target::Scope;
use crate::units::{format_bytes, format_duration};

const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// Verdicts that nobody has asked for take at most this part of the time.
const WORK_PART: u32 = 50;

pub(super) fn print(report: &LeakReport) -> Result<()> {
    terminal::print(leaks::text::render(report, terminal::has_colour()))?;
    report.notes.iter().for_each(|note| hint(note));
    Ok(())
}

/// What a process held as it ended, for when that came too soon for a verdict.
pub(super) fn print_largest_site(profiler: &Profiler, options: &ViewOptions) -> Result<()> {
    let Ok(mut heap) = profiler.unnamed_heap(Scope::Live) else { return Ok(()) };
    profiler.symbolize_at_once(&mut heap);
    let sites =
        RankedSite::all(&View::new(&heap, options)?, None, &SiteOptions { by_line: true, group_by: None });
    let Some(largest) = sites.first() else { return Ok(()) };
    let size = |amount: Amount| {
        let margin = amount.margin().filter(|&margin| margin > 0);
        format_bytes(amount.value) + &margin.map(|it| format!(" ± {}", format_bytes(it))).unwrap_or_default()
    };
    let [_, function, location] = place_cells(largest);
    let place = if location.is_empty() { function } else { format!("{function} at {location}") };
    let line = format!(
        "When it ended, it held {} in blocks allocated since heaplens attached. The most, {}, was from {place}.",
        size(Amount::of(&sites)),
        size(largest.amount)
    );
    terminal::print(format!("{}\n", Printable(&line)))
}

/// The verdict and the profile are of different moments, so the same note may give another age in each.
pub(super) fn has_note(report: &LeakReport, line: &str) -> bool {
    let words = |text: &str| text.replace(|it: char| it.is_ascii_digit() || it == '.', "");
    report.notes.iter().any(|note| words(note) == words(line))
}

/// The latest verdict on the living process. Its memory and its files cannot be read afterwards.
pub(super) struct Interim {
    period: Duration,
    due: Instant,
    latest: Option<(Instant, LeakReport)>,
    has_told: bool,
}

impl Interim {
    pub(super) fn new(snapshot_interval: Option<Duration>) -> Self {
        let period = snapshot_interval.map_or(LONGEST_PERIOD, |interval| interval.min(LONGEST_PERIOD));
        Self { period, due: Instant::now() + period, latest: None, has_told: false }
    }

    /// Tells of the first leak at once, since heaplens may be killed with the process's container.
    pub(super) fn refresh(&mut self, judge: impl FnOnce() -> Option<LeakReport>) {
        let began = Instant::now();
        if began < self.due {
            return;
        }
        let report = judge();
        self.due = began + self.period.max(began.elapsed() * WORK_PART);
        let Some(report) = report else { return };
        if report.verdict == Verdict::Leak && !self.has_told {
            hint(&format!("so far: {}", report.summary));
            self.has_told = true;
        }
        self.latest = Some((began, report));
    }

    /// Never as "No leak", since nothing is known of the process's last moments.
    pub(super) fn into_last(self, pid: u32) -> Option<LeakReport> {
        let Some((made, mut report)) = self.latest.filter(|(_, report)| report.verdict != Verdict::None)
        else {
            hint(&format!("process {pid} has ended"));
            return None;
        };
        hint(&format!(
            "process {pid} has ended; this verdict is from {} ago",
            format_duration(made.elapsed())
        ));
        report.conclude_for_good();
        Some(report)
    }
}
