//! Saves profiles as a process nears its limit, so that they outlive it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::gauge::Gauge;
use super::marks::{MAX_WAIT, Marks};
use super::store::{MAX_FILE_BYTES, Store};
use crate::analysis::breakdown::Pressure;
use crate::capture::{Finding, Profiler, Scope, Severity, lock};
use crate::error::Error;
use crate::format::pprof;
use crate::profile::{Blame, Frame, Profile, View, ViewOptions, short_name};
use crate::sys::own;
use crate::units::{MIB, format_bytes};

/// With less than this left before the kill, even the smallest profile might bring it on.
const MIN_HEADROOM: u64 = 3 * MIB;
const MAX_STACKS: usize = 10_000;

pub(super) struct Watermark {
    profiler: Arc<Profiler>,
    gauge: Arc<Gauge>,
    pub(super) store: Store,
    marks: Mutex<Marks>,
    prepared: Once,
    /// Why the latest attempt to write failed.
    failure: Mutex<Option<Error>>,
}

impl Watermark {
    pub(super) fn new(profiler: Arc<Profiler>, gauge: Arc<Gauge>, dir: PathBuf) -> Self {
        let (marks, failure) = Default::default();
        Self { profiler, gauge, store: Store::new(dir), marks, prepared: Once::new(), failure }
    }

    /// Acts if a mark has been crossed, and gives the time until it should be called again.
    pub(super) fn tick(&self) -> Duration {
        self.prepare();
        let Ok(reading) = self.gauge.read() else { return MAX_WAIT };
        let Pressure { used, limit: Some(limit) } = reading.pressure() else { return MAX_WAIT };
        let mut marks = lock(&self.marks);
        let Some(mark) = marks.cross(used, limit, Instant::now()) else { return marks.wait(used, limit) };

        let percent = 100.0 * used as f64 / limit as f64;
        let state = format!("Memory is at {percent:.0}% of the {} limit", format_bytes(limit));
        if reading.headroom_before_kill().is_some_and(|left| left < MIN_HEADROOM) {
            log::warn!(target: "heaplens", "{state}, which leaves no room to save a profile.");
            marks.retry(mark);
        } else if !self.save(mark, &state) {
            marks.retry(mark);
        }
        own::release_memory();
        Duration::ZERO
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        self.prepare();
        if let Some(failure) = &*lock(&self.failure) {
            let cause = format!("Profiles are not saved near the limit: {failure}.");
            let fix = "Point HEAPLENS_DUMP_DIR at a directory that this user can write to, with 64 MiB free.";
            return Some(Finding::new(Severity::Warning, cause, fix));
        }
        self.gauge.read().ok()?.pressure().limit.is_none().then(|| {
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
        self.prepared.call_once(|| *lock(&self.failure) = self.store.check().err());
    }

    /// The log comes last, since the application's logger may be slow. Says whether a file was written.
    fn save(&self, mark: u8, state: &str) -> bool {
        let mut heap = match self.profiler.unnamed_heap(Scope::Live) {
            Ok(heap) if heap.samples.len() > MAX_STACKS => heap.largest(MAX_STACKS),
            Ok(heap) => heap,
            Err(error) => {
                log::warn!(target: "heaplens", "{state}, and there is no profile to save: {error}");
                return false;
            }
        };
        self.profiler.symbolize_at_once(&mut heap);
        heap.note(format!("{} as this was saved.", state.replacen(" is ", " was ", 1)));

        // Other tools would credit everything to the allocator's own frames.
        let heap = View::new(&heap, &ViewOptions::default()).map_or(heap, |view| view.profile);
        let saved = self.store.save(mark, &encode(&heap));
        *lock(&self.failure) = saved.as_ref().err().cloned();
        let top = top_site(&heap).unwrap_or_else(|| "nothing is sampled".to_owned());
        match &saved {
            Ok(path) => {
                log::warn!(target: "heaplens", "{state}; {top}. The profile is in {}", path.display())
            }
            Err(error) => log::warn!(target: "heaplens", "{state}; {top}. No profile was saved: {error}"),
        }
        saved.is_ok()
    }
}

fn encode(heap: &Profile) -> Vec<u8> {
    let (mut bytes, mut stacks) = (pprof::write(heap), heap.samples.len());
    while bytes.len() as u64 > MAX_FILE_BYTES && stacks > 1 {
        stacks /= 2;
        bytes = pprof::write(&heap.largest(stacks));
    }
    bytes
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

    #[test]
    fn a_large_profile_is_cut_to_size_with_its_total() {
        let mut random = fastrand::Rng::with_seed(3);
        let names: Vec<String> =
            (0..1_000).map(|_| (0..3_000).map(|_| random.alphanumeric()).collect()).collect();
        let heap = Profile::of_stacks(&names.iter().map(|name| (name.as_str(), 7)).collect::<Vec<_>>());
        let bytes = encode(&heap);
        let read = pprof::read(&bytes).unwrap();
        assert!(bytes.len() as u64 <= MAX_FILE_BYTES && read.samples.len() < 1_000);
        assert_eq!(read.total(0), 7_000);
    }
}
