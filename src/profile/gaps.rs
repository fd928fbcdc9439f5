//! Explains why a profile is empty, or lacks stacks, symbols or lines.

use super::origin::is_installed;
use super::{Blame, Location, Profile};
use crate::units::format_bytes;

pub(crate) const ADD_LINE_TABLES: &str =
    "Put `debug = \"line-tables-only\"` under [profile.release] in Cargo.toml.";
pub(crate) const MAY_BE_STANDARD: &str =
    "An address that is blamed may be the standard library's, such as where all vectors grow.";
/// A few stacks are lost in signal handlers and at thread start, which is not worth a note.
const MIN_NO_STACK_SHARE: f64 = 0.01;
const MAX_MODULES_NAMED: usize = 3;

impl Profile {
    /// Why `metric` has no value, or why most of it has no caller to blame.
    pub(crate) fn why_nobody_is_blamed(&self, metric: usize, blame: &Blame<'_>) -> Option<String> {
        let weighed =
            || self.samples.iter().map(|sample| (sample.stack, sample.values[metric].unsigned_abs() as f64));
        let all: f64 = weighed().map(|(_, weight)| weight).sum();
        if all == 0.0 {
            return self.why_empty(metric);
        }
        let is_unwalked = self.has_one_bare_address();
        let lost = weighed().filter(|(stack, _)| is_unwalked || blame.has_no_caller(stack));
        let share = lost.map(|(_, weight)| weight).sum::<f64>() / all;
        (share >= MIN_NO_STACK_SHARE && self.measures_memory()).then(|| {
            format!(
                "{:.1}% of the total has no stack: jemalloc could not walk the stacks, so the profile cannot say who allocated. \
                 Build jemalloc with --enable-prof-libunwind, or the program with unwind tables \
                 (-fasynchronous-unwind-tables, or for Rust -C force-unwind-tables=yes).",
                100.0 * share
            )
        })
    }

    /// How much of `metric` has a frame without a name, and what to do about it.
    pub(super) fn why_names_are_missing(&self, metric: usize) -> Option<String> {
        if self.locations.iter().all(|location| !location.frames.is_empty()) {
            return None;
        }
        let (mut unnamed, mut all) = (0.0, 0.0);
        let mut paths: Vec<&str> = Vec::new();
        for sample in self.samples.iter() {
            let weight = sample.values[metric].unsigned_abs() as f64;
            all += weight;
            let mut locations = sample.stack.iter().map(|&id| self.location(id));
            if let Some(location) = locations.find(|location| location.frames.is_empty() && weight > 0.0) {
                unnamed += weight;
                let path = self.mapping_of(location).map_or("", |mapping| &mapping.path);
                if paths.len() < MAX_MODULES_NAMED && !path.is_empty() && !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        if unnamed == 0.0 || self.has_one_bare_address() {
            return None;
        }
        let names: Vec<&str> = paths.iter().filter_map(|path| path.rsplit('/').next()).collect();
        let place = if names.is_empty() { String::new() } else { format!(" (in {})", names.join(", ")) };
        let are_installed = !paths.is_empty() && paths.iter().all(|path| is_installed(path));
        let doubt = if self.measures_memory() && !are_installed {
            format!(" {MAY_BE_STANDARD}")
        } else {
            String::new()
        };
        let fix = if are_installed {
            "Install the distribution's debug symbols, or set DEBUGINFOD_URLS for the heaplens command."
        } else {
            "Deploy the file unstripped, install its debug symbols, or give the unstripped file to `heaplens flame --binary`."
        };
        Some(format!(
            "{:.1}% of the total has a frame with no name{place}.{doubt} {fix}",
            (100.0 * unnamed / all).max(0.1)
        ))
    }

    /// Rust inlines so much that without line tables most of the user's functions are in no stack.
    pub(super) fn why_lines_are_missing(&self) -> Option<String> {
        // Only the program's own file can have given its dependencies, and then it gave `main` too.
        let main = self.program.main.as_ref().filter(|_| !self.program.dependencies.is_empty())?;
        main.file.is_empty().then(|| {
            format!("The program has no line tables, so an inlined function counts as its caller. {ADD_LINE_TABLES}")
        })
    }

    /// A failed unwind gives the unwinder's own address for every sample. Symbols would not help.
    fn has_one_bare_address(&self) -> bool {
        matches!(&self.locations[..], [Location { frames, .. }] if frames.is_empty())
            && self.period.as_ref().is_some_and(|period| period.metric.unit == "bytes")
            && self.samples.iter().all(|sample| sample.stack.len() <= 1)
    }

    /// An empty diff, or an empty profile of a time span, is a valid result and needs no note.
    fn why_empty(&self, metric: usize) -> Option<String> {
        if self.is_change || self.duration.is_some() {
            return None;
        }
        let other = (0..self.metrics.len()).rev().find(|&other| self.total(other) != 0);
        let interval = self.period.as_ref().filter(|period| period.metric.unit == "bytes");
        Some(match (other, interval) {
            (Some(other), _) => format!(
                "The profile holds nothing of {}, but it does of the metric {}.",
                self.metrics[metric].name, self.metrics[other].name
            ),
            (None, Some(interval)) => format!(
                "The profile holds nothing: no live block was sampled. The heap may be small beside the sampling interval of {} \
                 (lower lg_prof_sample), sampling may be off (prof_active), or the program may allocate elsewhere.",
                format_bytes(interval.value)
            ),
            (None, None) => {
                "The profile holds nothing: whatever wrote it had recorded no samples.".to_owned()
            }
        })
    }
}
