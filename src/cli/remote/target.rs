//! The program as a target for the monitor.

use std::hash::BuildHasher;
use std::path::Path;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;

use super::protocol::Request;
use super::{Remote, blind_spots, dump};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::format::heap_v2;
use crate::profile::{ProcessId, Profile};
use crate::sync::lock;
use crate::target::{Cpu, Heap, Sampling, Scope, Statistics, Target, Tracking};
use crate::units::{MIB, format_bytes};

/// A dump up to this size is taken however small the budget is.
const SMALL_DUMP_BYTES: u64 = MIB;

impl Target for Remote {
    fn proc_dir(&self) -> &Path {
        &self.proc_dir
    }

    /// The agent is loaded anew at each exec, and says when that was.
    fn process(&self) -> Result<ProcessId> {
        let [_, _, _, _, _, loaded_at, ..] = self.description()?;
        Ok(ProcessId { pid: self.channel.program, random: self.hasher.hash_one(loaded_at) })
    }

    fn maps(&self) -> Result<Vec<u8>> {
        // Once the program has changed its user, only the agent may read them.
        let maps = std::fs::read(self.proc_dir.join("maps"))
            .or_else(|_| self.fetch(Request::OpenMaps, "read the program's memory map"))?;
        Ok(dump::split_maps(&maps).1)
    }

    fn findings(&self) -> Vec<Finding> {
        match self.sampling() {
            Ok(_) => self.blind_spots(),
            Err(obstacle) => vec![blind_spots::obstacle(&obstacle)],
        }
    }

    fn unwinder(&self) -> &'static str {
        "jemalloc"
    }

    fn sampler(&self) -> &'static str {
        "jemalloc"
    }

    fn heap(&self) -> Result<&dyn Heap> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        Err(needs_the_library("CPU profiles"))
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        Err(needs_the_library("Exact records of allocations"))
    }
}

impl Heap for Remote {
    fn dump(&self) -> Result<Vec<u8>> {
        let dump = self.dump_in_turn(lock(&self.turn))?;
        if heap_v2::has_stacks(&dump) { Ok(dump) } else { self.check_may_be_empty().map(|()| dump) }
    }

    fn check_may_be_empty(&self) -> Result<()> {
        let is_sampling = self.sampling()?.active;
        is_sampling.then(|| self.unseen_memory()).flatten().map_or(Ok(()), |finding| Err(finding.into()))
    }

    fn profile(&self, _scope: Scope, budget: Option<u64>) -> Result<Profile> {
        self.check_budget_for_dump(budget)?;
        let mut profile = heap_v2::read(&self.dump_in_turn(lock(&self.turn))?)?;
        self.omissions().iter().for_each(|finding| profile.note(finding.to_string()));
        Ok(profile)
    }

    /// For a moment, both processes hold the dump.
    fn dump_cost(&self) -> u64 {
        2 * self.last_dump_size.load(Ordering::Relaxed).saturating_sub(SMALL_DUMP_BYTES)
    }

    fn sampling(&self) -> Result<Sampling> {
        match self.description()? {
            [0, ..] => Err(Error::unavailable(
                "the program's malloc does not lead to jemalloc, so it has an allocator of its own",
            )
            .with_fix("look in LD_PRELOAD and /etc/ld.so.preload")),
            [_, 0, ..] => Err(Error::unavailable("the program's own jemalloc was built without profiling")
                .with_fix(
                    "give it one built with --enable-prof, or build the program with the system allocator",
                )),
            [_, _, 0, ..] => {
                Err(Error::unavailable("MALLOC_CONF turns profiling off")
                    .with_fix("take `prof:false` out of it"))
            }
            [_, _, _, active, lg_interval, ..] => {
                Ok(Sampling { active: active != 0, interval: 1 << lg_interval.min(63) })
            }
        }
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        self.sampling()?;
        let _turn = lock(&self.turn);
        let lg_interval = interval.map(u64::trailing_zeros);
        self.command(Request::StartSampling { lg_interval }, "start sampling").map(drop)
    }

    fn stop_sampling(&self) -> Result<()> {
        self.sampling()?;
        let _turn = lock(&self.turn);
        self.command(Request::StopSampling, "stop sampling").map(drop)
    }

    fn check_labels(&self) -> Result<()> {
        Err(needs_the_library("Profiles by span or thread"))
    }
}

/// `what` is plural.
fn needs_the_library(what: &str) -> Error {
    Error::unavailable(format!("{what} cannot be taken from outside a program, as `heaplens run` is"))
        .with_fix("embed the heaplens library for them")
}

impl Remote {
    pub(super) fn dump_in_turn(&self, turn: MutexGuard<'_, ()>) -> Result<Vec<u8>> {
        self.sampling()?;
        let text = self.fetch_dump(turn)?;
        self.last_dump_size.store(text.len() as u64, Ordering::Relaxed);
        Ok(dump::without_agent(text))
    }

    pub(super) fn check_budget_for_dump(&self, budget: Option<u64>) -> Result<()> {
        let cost = self.dump_cost();
        let Some(budget) = budget.filter(|&budget| cost > budget) else { return Ok(()) };
        let (cost, budget) = (format_bytes(cost), format_bytes(budget));
        Err(Error::busy(format!(
            "a profile needs about {cost}, and only {budget} can be spared under the memory limit"
        ))
        .with_fix("sample less often"))
    }

    /// What a profile of a program that is about to exit leaves out.
    pub(crate) fn omissions_at_exit(&self) -> Vec<Finding> {
        let mut findings = self.omissions();
        findings.extend(blind_spots::ended_children(&self.proc_dir));
        findings
    }

    /// The findings without which a profile would mislead.
    fn omissions(&self) -> Vec<Finding> {
        self.blind_spots().into_iter().filter(Finding::is_worth_a_warning).collect()
    }

    pub(crate) fn has_children(&self) -> bool {
        self.children().is_some()
    }

    fn children(&self) -> Option<Finding> {
        blind_spots::children(&self.proc_dir, self.channel.program)
    }

    fn blind_spots(&self) -> Vec<Finding> {
        self.unseen_memory().into_iter().chain(self.children()).collect()
    }

    /// Why the memory that matters is not in the profile, if it is not.
    fn unseen_memory(&self) -> Option<Finding> {
        self.caveat().or_else(|| blind_spots::outside_malloc(&self.proc_dir, &Statistics::read(self).ok()?))
    }
}
