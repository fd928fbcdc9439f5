//! Saves profiles as a process nears its limit, so that they outlive it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use hashbrown::HashMap;

use super::dump_dir::MAX_FILE_BYTES;
use super::job::Job;
use super::marks::{MAX_WAIT, Marks};
use super::{DumpDir, Profiler};
use crate::analysis::breakdown::Pressure;
use crate::error::Error;
use crate::finding::{Finding, Severity};
use crate::format::pprof;
use crate::profile::{Blame, Frame, Profile, View, ViewOptions, short_name};
use crate::sync::lock;
use crate::target::{Scope, own};
use crate::units::format_bytes;

const MAX_STACKS: usize = 10_000;

pub(super) struct LimitJob {
    profiler: Arc<Profiler>,
    pub(super) dump_dir: DumpDir,
    marks: Mutex<Marks>,
    prepared: Once,
    /// Why the latest attempt to write failed.
    failure: Mutex<Option<Error>>,
    /// Why there was nothing to write at the latest mark.
    missed: Mutex<Option<Error>>,
}

impl Job for LimitJob {
    const PURPOSE: &str = "saves profiles near the limit";

    fn failure(&self) -> Option<Error> {
        lock(&self.missed).clone()
    }

    /// Saves a profile if a mark has been crossed.
    fn tick(&self) -> Duration {
        self.prepare();
        let Ok(reading) = self.profiler.gauge.read() else { return MAX_WAIT };
        let Pressure { used, limit: Some(limit) } = reading.pressure() else { return MAX_WAIT };
        let mut marks = lock(&self.marks);
        let Some(mark) = marks.cross(used, limit, self.profiler.clock.now()) else {
            return marks.wait(used, limit);
        };

        *lock(&self.missed) = None;
        let percent = 100.0 * used as f64 / limit as f64;
        let level = format!("{percent:.0}% of the {} limit", format_bytes(limit));
        let _work = self.profiler.budget.begin_at_once();
        if !self.save(mark, &level) {
            marks.retry(mark);
        }
        own::release_memory();
        Duration::ZERO
    }
}

impl LimitJob {
    pub(super) fn new(profiler: Arc<Profiler>, dir: PathBuf) -> Self {
        let (marks, failure, missed) = Default::default();
        Self { profiler, dump_dir: DumpDir::new(dir), marks, prepared: Once::new(), failure, missed }
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        self.prepare();
        if let Some(failure) = &*lock(&self.failure) {
            let cause = format!("Profiles are not saved near the limit: {failure}.");
            let fix = "Point HEAPLENS_DUMP_DIR at a directory that this user can write to, with 64 MiB free.";
            return Some(Finding::new(Severity::Warning, cause, fix));
        }
        let reading = self.profiler.gauge.read();
        if let Err(error) = &reading {
            let cause = format!("Profiles are not saved near the limit: {error}.");
            return Some(Finding::new(
                Severity::Warning,
                cause,
                "Check that /proc is mounted and can be read.",
            ));
        }
        reading.ok()?.pressure().limit.is_none().then(|| {
            let cause =
                "HEAPLENS_DUMP_DIR is set, but there is no memory limit, so no profile will be saved.";
            Finding::new(
                Severity::Warning,
                cause,
                "Limit the container's memory, or set HEAPLENS_MEMORY_LIMIT.",
            )
        })
    }

    /// Finds out early, while it can still be put right, whether profiles can be written.
    fn prepare(&self) {
        self.prepared.call_once(|| *lock(&self.failure) = self.dump_dir.check().err());
    }

    /// The log comes last, since the application's logger may be slow. Says whether a file was written.
    fn save(&self, mark: u8, level: &str) -> bool {
        let heap = self.profiler.unnamed_heap(Scope::Live).and_then(|heap| self.profiler.fit_to_budget(heap));
        let mut heap = match heap {
            Ok(heap) if heap.samples.len() > MAX_STACKS => heap.shrunk_to(MAX_STACKS).into_owned(),
            Ok(heap) => heap,
            Err(error) => {
                log::warn!(target: "heaplens", "Memory is at {level}, and there is no profile to save: {error}");
                *lock(&self.missed) = Some(error);
                return false;
            }
        };
        self.profiler.symbolize_at_once(&mut heap);
        heap.note(format!("Memory was at {level} as this was saved."));

        // Other tools would credit everything to the allocator's own frames.
        let heap = View::new(&heap, &ViewOptions::default()).map_or(heap, |view| view.profile);
        let process = heap.identity.map(|identity| identity.process).unwrap_or_default();
        let saved = self.dump_dir.save(process, mark, &pprof::write_within(&heap, MAX_FILE_BYTES));
        *lock(&self.failure) = saved.as_ref().err().cloned();
        let top = top_site(&heap).unwrap_or_else(|| "nothing is sampled".to_owned());
        match &saved {
            Ok(path) => {
                log::warn!(target: "heaplens", "Memory is at {level}; {top}. The profile is in {}", path.display())
            }
            Err(error) => {
                log::warn!(target: "heaplens", "Memory is at {level}; {top}. No profile was saved: {error}")
            }
        }
        saved.is_ok()
    }
}

fn top_site(heap: &Profile) -> Option<String> {
    let (blame, metric) = (Blame::new(heap, None), heap.choose_metric(None).ok()?);
    let mut sites: HashMap<Frame, i64> = HashMap::new();
    for sample in heap.samples.iter() {
        let bytes = sites.entry(blame.frame(sample.stack)).or_default();
        *bytes = bytes.saturating_add(sample.values[metric]);
    }
    let (site, bytes) = sites.into_iter().max_by_key(|(_, bytes)| *bytes)?;
    let place = site.source().map(|source| format!(" ({source})")).unwrap_or_default();
    let (bytes, total) = (format_bytes(bytes), format_bytes(heap.total(metric)));
    Some(format!(
        "the top site is {}{place}, with {bytes} of {total} of live heap",
        short_name(&site.function)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_site_is_summed_over_its_stacks() {
        let heap =
            Profile::of_stacks(&[("a;shop::keep;malloc", 30), ("b;shop::keep", 30), ("shop::cache", 40)]);
        assert_eq!(top_site(&heap).unwrap(), "the top site is shop::keep, with 60 B of 100 B of live heap");
    }
}
