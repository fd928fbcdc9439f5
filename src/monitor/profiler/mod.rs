//! Takes profiles of the target and names them, within the memory that it can spare.

mod hop_names;
mod naming;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::accountant::Accountant;
use super::budget::{Budget, MIN_WORK};
use super::gauge::Gauge;
use crate::analysis::breakdown::Breakdown;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::format::heap_v2;
use crate::profile::{Identity, ProcessId, Profile};
use crate::symbols::{Finder, ProcessFiles, Symbolizer};
use crate::sync::lock;
use crate::target::{Mappings, Sampling, Scope, Target, check_build_id, check_names};
use crate::units::{MIB, format_bytes, format_duration};

pub(super) const START_SAMPLING: &str = "POST /sampling/start switches it on.";
/// Checking the program's file may mean a checksum of its debug file.
const BINARY_CHECK_LIFETIME: Duration = Duration::from_secs(60);
/// A view and its output take several times as much as their profile, which may be this part of the budget.
const PROFILE_PART: u64 = 5;

/// Its calls block, so they belong on heaplens' own threads. `findings`, `memory`, `sampling` and
/// `dwarf_loads` never wait for the taking or naming of a profile.
pub(crate) struct Profiler {
    target: Arc<dyn Target>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) gauge: Arc<Gauge>,
    pub(crate) budget: Arc<Budget>,
    pub(super) accountant: Accountant,
    mappings: Mutex<Mappings>,
    pub(super) symbolizer: Mutex<Symbolizer>,
    dwarf_loads: AtomicU64,
    last_switch: Mutex<Option<Switch>>,
    generation: AtomicU64,
    binary_check: Mutex<Option<BinaryCheck>>,
}

/// Sampling was started or stopped through heaplens.
#[derive(Clone)]
struct Switch {
    process: ProcessId,
    at: Instant,
    /// After a stop: the heap as it was just before.
    last_heap: Option<Arc<LastHeap>>,
}

struct LastHeap {
    profile: Result<Profile>,
    dump: Result<Vec<u8>>,
}

#[derive(Clone)]
struct BinaryCheck {
    process: ProcessId,
    at: Instant,
    names: Option<Finding>,
    build_id: Option<Finding>,
}

impl Profiler {
    pub(super) fn new(target: Arc<dyn Target>, clock: Arc<dyn Clock>) -> Self {
        let proc_dir = target.proc_dir();
        let gauge = Arc::new(Gauge::new(proc_dir));
        let own_gauge =
            if target.shares_limit() { gauge.clone() } else { Arc::new(Gauge::new("/proc/self".as_ref())) };
        Self {
            budget: Arc::new(Budget::new(own_gauge)),
            accountant: Accountant::new(clock.clone(), gauge.clone()),
            gauge,
            mappings: Mutex::new(Mappings::new(proc_dir)),
            symbolizer: Mutex::new(Symbolizer::new(Box::new(ProcessFiles::new(proc_dir)))),
            dwarf_loads: AtomicU64::new(0),
            last_switch: Mutex::new(None),
            generation: AtomicU64::new(0),
            binary_check: Mutex::new(None),
            target,
            clock,
        }
    }

    pub(super) fn target(&self) -> &dyn Target {
        &*self.target
    }

    /// How much memory the work on this thread may use, if that is limited.
    pub(crate) fn budget(&self) -> Option<u64> {
        self.budget.available()
    }

    /// Fails if not even the smallest profile fits.
    pub(crate) fn check_budget_for_profile(&self) -> Result<()> {
        self.budget.review_share();
        self.budget.require("a profile", MIN_WORK)
    }

    /// The tracker's tables fill only as far as there can be blocks of `min_size`. Gives how large they may grow.
    pub(super) fn check_budget_for_tracking(&self, min_size: u64) -> Result<Option<u64>> {
        /// With a deep stack of its own.
        const BYTES_PER_BLOCK: u64 = 600;
        const EMPTY: u64 = MIB;
        /// Every block that fits, from some 60,000 deep stacks.
        const FULL: u64 = 44 * MIB;
        let pressure = self.gauge.read()?.pressure();
        let blocks = pressure.used.max(pressure.limit.unwrap_or(0)) / min_size.max(1);
        let resident = blocks.saturating_mul(BYTES_PER_BLOCK).saturating_add(EMPTY).min(FULL);
        let room = self.budget.check_tables("tracking with this min_alloc_size", resident)?;
        // The rest is for reading them.
        Ok(room.map(|bytes| bytes - bytes / 4))
    }

    /// A smaller copy of `profile`, if the budget is too small to show all of it.
    pub(crate) fn cut_to_budget(&self, profile: &Profile) -> Option<Profile> {
        profile.cut_to_size(self.max_profile_size()?)
    }

    pub(crate) fn max_profile_size(&self) -> Option<u64> {
        Some(self.budget()? / PROFILE_PART)
    }

    /// Makes `profile` small enough to show. Fails if no profile is.
    pub(crate) fn fit_to_budget(&self, profile: Profile) -> Result<Profile> {
        self.check_budget_for_profile()?;
        Ok(self.cut_to_budget(&profile).unwrap_or(profile))
    }

    /// Where RSS goes. It is cheap, and takes no profile.
    pub(crate) fn memory(&self) -> Result<Breakdown> {
        self.accountant.breakdown(self.target(), |statistics| statistics.read())
    }

    /// Fails, with the cause and the fix, if the target cannot be profiled at all.
    pub(crate) fn sampling(&self) -> Result<Sampling> {
        self.target.heap()?.sampling()
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        Ok(Identity { process: self.target.process()?, generation: self.generation.load(Ordering::Relaxed) })
    }

    pub(crate) fn heap(&self, scope: Scope) -> Result<Profile> {
        let mut profile = self.unnamed_heap(scope)?;
        if profile.samples.len() == 0 {
            self.target.heap()?.check_may_be_empty()?;
        }
        self.symbolize(&mut profile);
        Ok(profile)
    }

    /// The heap with addresses and mappings. After a stop, it is the last one before the stop.
    ///
    /// Its identity is the one from before it was taken. If [`Profiler::identity`] still gives that
    /// afterwards, nothing was cleared meanwhile.
    pub(crate) fn unnamed_heap(&self, scope: Scope) -> Result<Profile> {
        let (is_active, identity) = (self.sampling()?.active, self.identity()?);
        let _work = self.budget.begin_at_once();
        self.check_budget_for_profile()?;
        let switch = self.last_switch(identity.process);
        let ago = |at: Instant| format_duration(self.clock.since(at));
        if let (false, Some(Switch { at, last_heap: Some(last), .. })) = (is_active, &switch) {
            let kept = last.profile.as_ref().map_err(Error::clone)?;
            let mut profile = self.cut_to_budget(kept).unwrap_or_else(|| kept.clone());
            profile.note(format!(
                "Sampling was stopped {} ago; this is the heap as it was then. {START_SAMPLING}",
                ago(*at)
            ));
            return Ok(profile);
        }
        // The rest is for the names and the output.
        let mut profile = self.target.heap()?.profile(scope, self.budget().map(|bytes| bytes / 3 * 2))?;
        if !is_active && profile.samples.len() == 0 {
            return Err(sampling_is_off().into());
        }
        if let Some(note) = self.sampling_note()? {
            profile.note(note);
        }
        profile.default_metric = Some("inuse_space".to_owned());
        profile.identity = Some(identity);
        self.stamp(&mut profile)?;
        Ok(profile)
    }

    /// Says which blocks the samples lack, if sampling is off or began late.
    pub(super) fn sampling_note(&self) -> Result<Option<String>> {
        if !self.sampling()?.active {
            return Ok(Some(sampling_is_off().to_string()));
        }
        Ok(self.late_start()?.map(|ago| format!("Sampling began {ago} ago; older blocks are not seen.")))
    }

    /// How long ago sampling began, in words, if that was after the process did.
    pub(super) fn late_start(&self) -> Result<Option<String>> {
        let start = self.last_switch(self.target.process()?).filter(|switch| switch.last_heap.is_none());
        let since_start = start.map(|start| self.clock.since(start.at));
        Ok(since_start.into_iter().chain(self.target.heap()?.began_late()).min().map(format_duration))
    }

    /// Gives a profile of the target the current mappings, and the time and the identity if it lacks them.
    pub(crate) fn stamp(&self, profile: &mut Profile) -> Result<()> {
        profile.time.get_or_insert_with(SystemTime::now);
        if profile.identity.is_none() {
            profile.identity = Some(self.identity()?);
        }
        lock(&self.mappings).place(profile, self.target())
    }

    /// How many batches of addresses have been looked up in DWARF.
    pub(crate) fn dwarf_loads(&self) -> u64 {
        self.dwarf_loads.load(Ordering::Relaxed)
    }

    /// The heap in jemalloc's format, and then our trailer.
    pub(crate) fn dump(&self) -> Result<Vec<u8>> {
        let (heap, is_active, identity) = (self.target.heap()?, self.sampling()?.active, self.identity()?);
        let last_heap = self.last_switch(identity.process).and_then(|switch| switch.last_heap);
        if let (false, Some(last)) = (is_active, last_heap) {
            self.budget.require("the last dump", last.dump.as_ref().map_or(0, Vec::len) as u64)?;
            return last.dump.clone();
        }
        self.budget
            .require("a dump", heap.dump_cost())
            .map_err(|it| it.with_fix("/flamegraph needs less"))?;
        let mut dump = heap.dump()?;
        if !is_active && !heap_v2::has_stacks(&dump) {
            return Err(sampling_is_off().into());
        }
        let mut mappings = lock(&self.mappings);
        let loaded = mappings.current(self.target())?;
        heap_v2::append_trailer(
            &mut dump,
            SystemTime::now(),
            identity,
            &loaded,
            &mappings.unloaded(self.target()),
        );
        Ok(dump)
    }

    /// `interval` is a power of two. Changing it clears the samples.
    pub(crate) fn start_sampling(&self, interval: Option<u64>) -> Result<Sampling> {
        let before = self.sampling()?;
        let interval = interval.filter(|&interval| interval != before.interval);
        if let Some(denser) = interval.filter(|&interval| interval < before.interval) {
            self.check_budget_for_samples(denser)?;
        }
        if !before.active || interval.is_some() {
            self.switch(None, || self.target.heap()?.start_sampling(interval))?;
        }
        self.sampling()
    }

    fn check_budget_for_samples(&self, interval: u64) -> Result<()> {
        let cost = self.target.statistics()?.read()?.allocated / interval * self.target.heap()?.sample_cost();
        let Some(budget) = self.budget().filter(|&budget| cost > budget) else { return Ok(()) };
        let [interval, cost, budget] = [interval, cost, budget].map(format_bytes);
        Err(Error::unavailable(format!(
            "sampling this heap every {interval} may take {cost}, and only {budget} can be spared under the \
             memory limit"
        ))
        .with_fix("choose a larger interval"))
    }

    /// Keeps one last profile, and then clears the samples.
    pub(crate) fn stop_sampling(&self) -> Result<Sampling> {
        if self.sampling()?.active {
            let dump = self.check_budget_for_profile().and_then(|()| self.dump());
            let last = LastHeap { profile: self.unnamed_heap(Scope::Whole), dump };
            self.switch(Some(Arc::new(last)), || self.target.heap()?.stop_sampling())?;
        }
        self.sampling()
    }

    /// The generation changes on both sides, so that no profile taken meanwhile compares with any other.
    fn switch(&self, last_heap: Option<Arc<LastHeap>>, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let process = self.target.process()?;
        self.generation.fetch_add(1, Ordering::Relaxed);
        let outcome = change();
        self.generation.fetch_add(1, Ordering::Relaxed);
        outcome.map(|()| *lock(&self.last_switch) = Some(Switch { process, at: self.clock.now(), last_heap }))
    }

    fn last_switch(&self, process: ProcessId) -> Option<Switch> {
        lock(&self.last_switch).clone().filter(|switch| switch.process == process)
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings = self.target.findings();
        if self.sampling().is_ok_and(|sampling| !sampling.active) {
            findings.push(sampling_is_off());
        }
        findings.extend(
            self.check_binary().into_iter().flat_map(|check| [check.names, check.build_id]).flatten(),
        );
        findings
    }

    /// Why the program's frames lack names or lines, if they do.
    pub(super) fn names_finding(&self) -> Option<Finding> {
        self.check_binary()?.names
    }

    fn check_binary(&self) -> Option<BinaryCheck> {
        let (process, proc_dir) = (self.target.process().ok()?, self.target.proc_dir());
        let is_current = |check: &BinaryCheck| {
            check.process == process && self.clock.since(check.at) < BINARY_CHECK_LIFETIME
        };
        if let Some(check) = lock(&self.binary_check).clone().filter(is_current) {
            return Some(check);
        }
        // Not the shared mappings, whose lock a profile may be holding.
        let program = Mappings::new(proc_dir).current(self.target()).ok()?.into_iter().next()?;
        let files = ProcessFiles::new(proc_dir).find(&program).ok()?;
        let (names, build_id) = (check_names(&files), check_build_id(&files));
        Some(
            lock(&self.binary_check)
                .insert(BinaryCheck { process, at: self.clock.now(), names, build_id })
                .clone(),
        )
    }
}

fn sampling_is_off() -> Finding {
    Finding::new(Severity::Warning, "Sampling is off, so new allocations are not seen.", START_SAMPLING)
}
