//! Saves profiles as a process nears its limit, so that they outlive it.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::dump_dir::MAX_FILE_BYTES;
use super::gauge::Reading;
use super::history_thread::HistoryThread;
use super::job::{Job, Running};
use super::keeper::Keeper;
use super::marks::{MAX_WAIT, Marks};
use super::{DumpDir, Profiler};
use crate::analysis::breakdown::Pressure;
use crate::analysis::post_mortem::{Moment, NAMES_PENDING, describe_level, level_note};
use crate::calendar::Utc;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::format::pprof;
use crate::profile::{Profile, View, ViewOptions};
use crate::sync::lock;
use crate::target::{Scope, own};

const MAX_STACKS: usize = 10_000;
/// Growth is a surge if it would reach the limit within this many seconds.
const SURGE_SECONDS: f64 = 3.0;

pub(super) struct LimitJob {
    profiler: Arc<Profiler>,
    pub(super) dump_dir: Arc<DumpDir>,
    keeper: Arc<Keeper>,
    history: Mutex<Weak<Running<HistoryThread>>>,
    marks: Mutex<Marks>,
    /// When usage was last read, and what it was.
    previous: Mutex<Option<(Instant, u64)>>,
    prepared: Once,
    /// Why the latest attempt to write failed.
    failure: Mutex<Option<Error>>,
    /// Why there was nothing to write at the latest mark.
    missed: Mutex<Option<Error>>,
}

/// A mark that has just been crossed.
struct Crossing {
    mark: u8,
    reading: Reading,
    /// As in `90% of the 400.0 MiB limit`.
    level: String,
}

impl Job for LimitJob {
    const PURPOSE: &str = "saves profiles near the limit";

    fn failure(&self) -> Option<Error> {
        lock(&self.missed).clone()
    }

    /// The log comes last, since the application's logger may be slow, and needs the application's descriptors.
    fn tick(&self) -> Duration {
        let (mut wait, mut news) = (MAX_WAIT, None);
        self.profiler.target().with_descriptors(&mut || (wait, news) = self.look());
        if let Some(news) = news {
            log::warn!(target: "heaplens", "{news}");
        }
        wait
    }
}

impl LimitJob {
    pub(super) fn new(profiler: Arc<Profiler>, dir: PathBuf) -> Self {
        let (history, marks, previous, failure, missed) = Default::default();
        let dump_dir = Arc::new(DumpDir::new(dir));
        let keeper = Arc::new(Keeper::new(dump_dir.clone()));
        Self { profiler, dump_dir, keeper, history, marks, previous, prepared: Once::new(), failure, missed }
    }

    /// Has the verdicts of `history` saved with the profiles.
    pub(super) fn follow(&self, history: &Arc<Running<HistoryThread>>) {
        history.keep_informed(&self.keeper);
        *lock(&self.history) = Arc::downgrade(history);
        history.wake();
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        self.prepare();
        if let Some(failure) = lock(&self.failure).clone().or_else(|| lock(&self.keeper.failure).clone()) {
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

    /// Saves a profile if a mark has been crossed. Gives the time until the next look, and a line for the log.
    fn look(&self) -> (Duration, Option<String>) {
        self.prepare();
        let Ok(reading) = self.profiler.gauge.read() else { return (MAX_WAIT, None) };
        let Pressure { used, limit: Some(limit) } = reading.pressure() else { return (MAX_WAIT, None) };
        let (mut marks, now) = (lock(&self.marks), self.profiler.clock.now());
        let is_surging = lock(&self.previous).replace((now, used)).is_some_and(|(then, before)| {
            let (rise, left) = (used.saturating_sub(before) as f64, limit.saturating_sub(used) as f64);
            rise * SURGE_SECONDS > left * (now - then).as_secs_f64()
        });
        let Some(mark) = marks.cross(used, limit, now) else {
            self.keeper.note_usage(used, limit);
            // Names take longer than a surge may leave at the mark, so the other thread looks them up meanwhile.
            if is_surging
                && !self.keeper.is_surging.swap(true, Ordering::Relaxed)
                && let Some(history) = lock(&self.history).upgrade()
            {
                history.wake();
            }
            return (marks.wait(used, limit, is_surging), None);
        };

        let crossing = Crossing { mark, reading, level: describe_level(used, limit) };
        let _work = self.profiler.budget.begin_last_chance();
        let outcome = self.take_heap().map(|heap| self.save(heap, &crossing));
        *lock(&self.missed) = outcome.as_ref().err().cloned();
        if !matches!(outcome, Ok((_, Ok(_)))) {
            marks.retry(mark);
        }
        own::release_memory();
        let rest = match outcome {
            Ok((top, Ok(path))) => format!("; {top}. The profile is in {}", path.display()),
            Ok((top, Err(error))) => format!("; {top}. No profile was saved: {error}"),
            Err(error) => format!(", and there is no profile to save: {error}"),
        };
        (Duration::ZERO, Some(format!("Memory is at {}{rest}", crossing.level)))
    }

    fn take_heap(&self) -> Result<Profile> {
        let heap = self.profiler.fit_to_budget(self.profiler.unnamed_heap(Scope::Live)?)?;
        Ok(if heap.samples.len() > MAX_STACKS { heap.shrunk_to(MAX_STACKS).into_owned() } else { heap })
    }

    /// Gives the top site in words, and where the profile is.
    fn save(&self, mut heap: Profile, crossing: &Crossing) -> (String, Result<PathBuf>) {
        heap.note(level_note(&crossing.level));
        let process = heap.identity.map(|identity| identity.process).unwrap_or_default();
        let time = heap.time.unwrap_or_else(SystemTime::now);
        let write = |heap: &Profile| {
            let bytes = pprof::write_within(heap, MAX_FILE_BYTES);
            self.dump_dir.save(process, Utc::of(time), crossing.mark, &bytes)
        };
        // The kill may come before the names do. Addresses can still be named afterwards, from the binary.
        let first_version = write(&self.with_known_names(heap.clone())).inspect(|_| {
            self.keeper.note_mark(process, crossing.reading.usage(time));
        });
        self.profiler.symbolize_at_once(&mut heap);
        self.profiler.symbolize_from_cache(&mut heap);
        let heap = tidied(heap);
        let saved = write(&heap).or_else(|error| first_version.or(Err(error)));
        *lock(&self.failure) = saved.as_ref().err().cloned();
        (Moment::of(&heap, None).describe_top_site(), saved)
    }

    fn with_known_names(&self, mut heap: Profile) -> Profile {
        self.profiler.symbolize_from_cache(&mut heap);
        if heap.locations.iter().all(|location| !location.frames.is_empty()) {
            return tidied(heap);
        }
        heap.note(NAMES_PENDING);
        heap
    }
}

/// Other tools would credit everything to the allocator's own frames.
fn tidied(heap: Profile) -> Profile {
    View::new(&heap, &ViewOptions::default()).map_or(heap, |view| view.profile)
}
