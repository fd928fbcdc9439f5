//! A target whose heap and RSS a test sets, with a clock of its own.

use std::path::Path;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use super::{AllocatorStats, Cpu, Heap, Sampling, Scope, Statistics, Target, Tracking};
use crate::analysis::breakdown::{Pins, SizeClass};
use crate::clock::TestClock;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::profile::{Metric, Period, ProcessId, Profile};

const INTERVAL: u64 = 512 << 10;

pub(crate) struct FakeTarget {
    pub(crate) clock: Arc<TestClock>,
    proc_dir: tempfile::TempDir,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    /// Stacks, as `main;load`, and their live bytes.
    pub(crate) heap: Vec<(&'static str, i64)>,
    pub(crate) size_classes: Vec<SizeClass>,
    pub(crate) execs: u64,
    pub(crate) is_stopped: bool,
    /// How far each profile moves the clock.
    pub(crate) profile_cost: Duration,
    /// What every profile runs into.
    pub(crate) fault: Option<fn() -> Error>,
    /// The next profile waits here twice: when it has begun, and before it goes on.
    pub(crate) gate: Option<Arc<Barrier>>,
}

impl FakeTarget {
    pub(crate) fn new() -> Arc<Self> {
        let (clock, proc_dir) = (Arc::new(TestClock::new()), tempfile::tempdir().unwrap());
        std::fs::write(proc_dir.path().join("maps"), "").unwrap();
        let target = Self { clock, proc_dir, state: Mutex::default() };
        target.set_rss(0);
        Arc::new(target)
    }

    pub(crate) fn set_rss(&self, bytes: u64) {
        std::fs::write(self.proc_dir.path().join("status"), format!("VmRSS: {} kB\n", bytes >> 10)).unwrap();
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Target for FakeTarget {
    fn proc_dir(&self) -> &Path {
        self.proc_dir.path()
    }

    fn process(&self) -> Result<ProcessId> {
        Ok(ProcessId { pid: 1, random: self.state().execs })
    }

    fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }

    fn unwinder(&self) -> &'static str {
        "none"
    }

    fn sampler(&self) -> &'static str {
        "none"
    }

    fn heap(&self) -> Result<&dyn Heap> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        Err(Error::unavailable("this target has no CPU profiles"))
    }

    fn scanning(&self) -> Result<&dyn super::Scanning> {
        Err(crate::error::Error::unavailable("a fake has no memory to scan"))
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        Err(Error::unavailable("this target has no tracking"))
    }
}

impl Statistics for FakeTarget {
    fn read(&self) -> Result<AllocatorStats> {
        let allocated = self.state().heap.iter().map(|(_, bytes)| *bytes as u64).sum();
        Ok(AllocatorStats { allocated, active: allocated, resident: allocated, ..AllocatorStats::default() })
    }

    fn size_classes(&self) -> Result<Vec<SizeClass>> {
        Ok(self.state().size_classes.clone())
    }

    /// Every stack is in the first size class.
    fn pins(&self, _all: &[SizeClass], sizes: &[u64], _budget: Option<u64>) -> Result<Pins> {
        let heap = Profile::of_stacks(&self.state().heap);
        let mut pins = Profile { locations: heap.locations.clone(), ..Profile::new(Pins::metrics(false)) };
        for sample in heap.samples.iter() {
            pins.samples.add(sample.stack, &Pins::label(sizes[0]), sample.values);
        }
        Ok(Pins(pins))
    }
}

impl Heap for FakeTarget {
    fn sampling(&self) -> Result<Sampling> {
        Ok(Sampling { active: !self.state().is_stopped, interval: INTERVAL })
    }

    fn start_sampling(&self, _interval: Option<u64>) -> Result<()> {
        self.state().is_stopped = false;
        Ok(())
    }

    fn stop_sampling(&self) -> Result<()> {
        self.state().is_stopped = true;
        Ok(())
    }

    fn profile(&self, _scope: Scope, _budget: Option<u64>) -> Result<Profile> {
        let gate = self.state().gate.take();
        if let Some(gate) = gate {
            gate.wait();
            gate.wait();
        }
        let State { heap, profile_cost, fault, .. } = self.state().clone();
        fault.map_or(Ok(()), |fault| Err(fault()))?;
        self.clock.advance(profile_cost);
        let mut profile =
            Profile { period: Some(Period::bytes(INTERVAL)), ..Profile::new(Metric::live_heap()) };
        profile.merge(&Profile::of_stacks(&heap), &Metric::live_heap(), &[]);
        Ok(profile)
    }

    fn dump(&self) -> Result<Vec<u8>> {
        Err(Error::unavailable("this target has no dumps"))
    }

    fn dump_cost(&self) -> u64 {
        0
    }
}
