//! Snapshots of one process, with names, within the memory that it can spare.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use super::modules::Modules;
use super::{Finding, Sampling, Scope, Severity, Source, check_binary, local, lock, watch};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::Profile;
use crate::symbols::{Finder, ProcessFiles, Symbolizer, Urgency};
use crate::sys::own;
use crate::units::{format_bytes, format_duration};

const SAMPLING_IS_OFF: &str = "Sampling is off, so new allocations are not seen.";
const START_SAMPLING: &str = "POST /sampling/start switches it on.";

/// Its calls block, so they belong on heaplens' own threads.
pub(crate) struct Profiler {
    source: Box<dyn Source>,
    modules: Mutex<Modules>,
    symbolizer: Mutex<Symbolizer>,
    switched: Mutex<Switched>,
    generation: AtomicU64,
    memory_limit: Mutex<Option<u64>>,
    binary_findings: OnceLock<Vec<Finding>>,
}

/// What was last done to sampling through heaplens.
#[derive(Clone)]
enum Switched {
    Never,
    On(Instant),
    Off(Instant, Arc<LastSnapshot>),
}

struct LastSnapshot {
    heap: Result<Profile>,
    dump: Result<Vec<u8>>,
}

impl Profiler {
    pub(crate) fn new(source: Box<dyn Source>) -> Self {
        Self {
            modules: Mutex::new(Modules::new(source.proc_dir())),
            symbolizer: Mutex::new(Symbolizer::new(Box::new(ProcessFiles::new(source.proc_dir())))),
            switched: Mutex::new(Switched::Never),
            generation: AtomicU64::new(0),
            memory_limit: Mutex::new(None),
            binary_findings: OnceLock::new(),
            source,
        }
    }

    /// Shared by every server and snapshot in this process.
    pub(crate) fn of_this_process() -> &'static Arc<Self> {
        static PROFILER: OnceLock<Arc<Profiler>> = OnceLock::new();
        PROFILER.get_or_init(|| Arc::new(Self::new(Box::new(local::ThisProcess::new()))))
    }

    pub(crate) fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// A limit on RSS that stands in for the cgroup's.
    pub(crate) fn set_memory_limit(&self, limit: u64) {
        *lock(&self.memory_limit) = Some(limit);
    }

    /// How much memory heaplens may use right now, if that is limited.
    pub(crate) fn room(&self) -> Option<u64> {
        let limit = *lock(&self.memory_limit);
        watch::room(self.source.proc_dir(), limit)
    }

    /// Changes whenever the samples are cleared. Snapshots of different generations do not compare.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    pub(crate) fn heap(&self, scope: Scope) -> Result<Profile> {
        let mut profile = self.unnamed_heap(scope)?;
        self.symbolize(&mut profile);
        Ok(profile)
    }

    /// The heap with addresses and mappings. After a stop, it is the last one before the stop.
    pub(crate) fn unnamed_heap(&self, scope: Scope) -> Result<Profile> {
        let is_active = self.source.sampling()?.active;
        let ago = |at: Instant| format_duration(at.elapsed());
        let switched = lock(&self.switched).clone();
        if let (false, Switched::Off(at, last)) = (is_active, &switched) {
            let mut profile = last.heap.clone()?;
            profile.note(format!(
                "Sampling was stopped {} ago; this is the heap as it was then. {START_SAMPLING}",
                ago(*at)
            ));
            return Ok(profile);
        }
        let mut profile = self.source.heap(scope, self.room())?;
        match switched {
            _ if !is_active && profile.samples.len() == 0 => return Err(sampling_is_off()),
            _ if !is_active => profile.note(format!("{SAMPLING_IS_OFF} {START_SAMPLING}")),
            Switched::On(at) => {
                profile.note(format!("Sampling began {} ago; older blocks are not seen.", ago(at)))
            }
            _ => {}
        }
        profile.default_metric = Some("inuse_space".to_owned());
        self.stamp(&mut profile)?;
        Ok(profile)
    }

    /// Gives a profile of this process the time and the current mappings.
    pub(crate) fn stamp(&self, profile: &mut Profile) -> Result<()> {
        profile.time.get_or_insert_with(SystemTime::now);
        lock(&self.modules).place(profile, self.source())
    }

    pub(crate) fn symbolize(&self, profile: &mut Profile) {
        let mut symbolizer = lock(&self.symbolizer);
        let loads = symbolizer.dwarf_loads();
        self.symbolize_with(&mut symbolizer, profile, Urgency::CanWait);
        if symbolizer.dwarf_loads() > loads {
            own::release_memory();
        }
    }

    /// Does not wait for another thread's lookup, which may be a long one.
    pub(crate) fn symbolize_at_once(&self, profile: &mut Profile) {
        if let Ok(mut symbolizer) = self.symbolizer.try_lock() {
            return self.symbolize_with(&mut symbolizer, profile, Urgency::LastChance);
        }
        let files = ProcessFiles::new(self.source.proc_dir());
        self.symbolize_with(&mut Symbolizer::new(Box::new(files)), profile, Urgency::LastChance);
    }

    /// A large program's lines may take a second, and a fast leak may not leave one. So the lookup ends
    /// when half of the headroom has gone, while there is still time to use the profile.
    fn symbolize_with(&self, symbolizer: &mut Symbolizer, profile: &mut Profile, urgency: Urgency) {
        const CHECK_INTERVAL: Duration = Duration::from_millis(10);
        let Some(room) = self.room() else {
            return symbolizer.symbolize_until(profile, None, urgency, || false);
        };
        let (proc_dir, limit) = (self.source.proc_dir().to_owned(), *lock(&self.memory_limit));
        let checked = Cell::new(Instant::now());
        symbolizer.symbolize_until(profile, Some(room), urgency, move || {
            if checked.get().elapsed() < CHECK_INTERVAL {
                return false;
            }
            let is_halved = watch::room(&proc_dir, limit).is_some_and(|left| left < room / 2);
            checked.set(Instant::now());
            is_halved
        });
    }

    pub(crate) fn dwarf_loads(&self) -> u64 {
        lock(&self.symbolizer).dwarf_loads()
    }

    /// jemalloc's own text, and then the time and the build IDs.
    pub(crate) fn dump(&self) -> Result<Vec<u8>> {
        let is_active = self.source.sampling()?.active;
        if let (false, Switched::Off(_, last)) = (is_active, &*lock(&self.switched)) {
            return last.dump.clone();
        }
        if let Some((need, room)) =
            self.source.dump_memory().zip(self.room()).filter(|(need, room)| need > room)
        {
            return Err(Error::busy(format!(
                "a dump needs about {}, and only {} can be spared under the memory limit; /flamegraph needs less",
                format_bytes(need),
                format_bytes(room)
            )));
        }
        let mut dump = self.source.dump()?;
        if !is_active && memchr::memmem::find(&dump, b"\n@").is_none() {
            return Err(sampling_is_off());
        }
        let mut modules = lock(&self.modules);
        let loaded = modules.current(self.source())?;
        heap_v2::append_trailer(&mut dump, SystemTime::now(), &loaded, &modules.unloaded(self.source()));
        Ok(dump)
    }

    /// `interval` is a power of two. Changing it clears the samples.
    pub(crate) fn start_sampling(&self, interval: Option<u64>) -> Result<Sampling> {
        let before = self.source.sampling()?;
        let interval = interval.filter(|&interval| interval != before.interval);
        if let Some(denser) = interval.filter(|&interval| interval < before.interval) {
            self.check_room_for_samples(denser)?;
        }
        if !before.active || interval.is_some() {
            self.switch(|| self.source.start_sampling(interval))?;
            *lock(&self.switched) = Switched::On(Instant::now());
        }
        self.source.sampling()
    }

    /// jemalloc gives each sampled block a page of its own, however small the block is.
    fn check_room_for_samples(&self, interval: u64) -> Result<()> {
        const BYTES_PER_SAMPLE: u64 = 4608;
        let need = self.source.allocator_stats()?.allocated / interval * BYTES_PER_SAMPLE;
        match self.room() {
            Some(room) if need > room => Err(Error::unavailable(format!(
                "sampling this heap every {} may take {}, and only {} can be spared under the memory limit; \
                 choose a larger interval",
                format_bytes(interval),
                format_bytes(need),
                format_bytes(room)
            ))),
            _ => Ok(()),
        }
    }

    /// Keeps one last snapshot, and then clears the samples.
    pub(crate) fn stop_sampling(&self) -> Result<Sampling> {
        if self.source.sampling()?.active {
            let last = LastSnapshot { heap: self.unnamed_heap(Scope::Whole), dump: self.dump() };
            self.switch(|| self.source.stop_sampling())?;
            *lock(&self.switched) = Switched::Off(Instant::now(), Arc::new(last));
        }
        self.source.sampling()
    }

    /// The process is becoming another program, with a heap of its own.
    #[cfg(all(profiling, feature = "cli"))]
    pub(crate) fn forget_samples(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
        *lock(&self.switched) = Switched::Never;
    }

    /// The generation changes on both sides, so that no snapshot taken meanwhile compares with any other.
    fn switch(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.generation.fetch_add(1, Ordering::Relaxed);
        let outcome = change();
        self.generation.fetch_add(1, Ordering::Relaxed);
        outcome
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings = self.source.findings();
        if self.source.sampling().is_ok_and(|sampling| !sampling.active) {
            findings.push(Finding::new(Severity::Warning, SAMPLING_IS_OFF, START_SAMPLING));
        }
        // Another process may exec a different program at any time.
        let check = || self.check_program().unwrap_or_default();
        match self.source.is_this_process() {
            true => findings.extend_from_slice(self.binary_findings.get_or_init(check)),
            false => findings.extend(check()),
        }
        findings
    }

    fn check_program(&self) -> Option<Vec<Finding>> {
        let program = lock(&self.modules).current(self.source()).ok()?.into_iter().next()?;
        Some(check_binary(&ProcessFiles::new(self.source.proc_dir()).find(&program).ok()?))
    }
}

fn sampling_is_off() -> Error {
    Error::unavailable(format!("{SAMPLING_IS_OFF} {START_SAMPLING}"))
}
