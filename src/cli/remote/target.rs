//! The family as a target for the monitor. All but the profiles is about the first process.

use std::fs::File;
use std::hash::BuildHasher;
use std::path::Path;

use memchr::memmem;

use super::agent_file::OWN_FILES;
use super::stat::{anonymous_bytes, proc_dir};
use super::{Mode, Remote, blind_spots};
use crate::analysis::history::Workers;
use crate::error::Result;
use crate::finding::Finding;
use crate::profile::{Mapping, ProcessId};
use crate::sync::lock;
use crate::target::{Cpu, Heap, Scanning, Statistics, Target, Tracking};

impl Target for Remote {
    fn proc_dir(&self) -> &Path {
        &self.proc_dir
    }

    /// Not when attached from another container.
    fn shares_limit(&self) -> bool {
        let cgroups = |proc_dir: &Path| std::fs::read(proc_dir.join("cgroup")).ok();
        cgroups(&self.proc_dir) == cgroups(Path::new("/proc/self"))
    }

    /// It also changes when events were lost, since the samples then begin anew.
    fn process(&self) -> Result<ProcessId> {
        let (number, _) = self.current()?;
        Ok(ProcessId { pid: self.pid, random: self.hasher.hash_one((number, lock(&self.samples).losses)) })
    }

    /// The agent has no file that anything could read names from, and no stack has its frames.
    fn maps(&self) -> Result<Vec<u8>> {
        let own = self.read_maps();
        let lines = own.split_inclusive(|&byte| byte == b'\n');
        let mut maps =
            Vec::from_iter(lines.filter(|line| memmem::find(line, OWN_FILES.as_bytes()).is_none())).concat();
        maps.extend(self.family().libraries.maps().bytes());
        Ok(maps)
    }

    fn memory(&self) -> Option<File> {
        lock(&self.program).memory.as_ref()?.try_clone().ok()
    }

    fn marked_libraries(&self) -> Option<Vec<Mapping>> {
        Some(self.family().libraries.all.clone())
    }

    fn findings(&self) -> Vec<Finding> {
        match self.sampling() {
            Ok(_) => self.blind_spots(),
            Err(obstacle) => vec![blind_spots::obstacle(&obstacle)],
        }
    }

    fn unwinder(&self) -> &'static str {
        "heaplens"
    }

    fn sampler(&self) -> &'static str {
        "heaplens"
    }

    fn heap(&self) -> Result<&dyn Heap> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn cpu(&self) -> Result<&dyn Cpu> {
        self.current().map(|_| self as &dyn Cpu)
    }

    fn tracking(&self) -> Result<&dyn Tracking> {
        self.current().map(|_| self as &dyn Tracking)
    }

    fn scanning(&self) -> Result<&dyn Scanning> {
        self.sampling().map(|_| self as &dyn Scanning)
    }

    fn is_watched(&self) -> bool {
        self.mode == Mode::Attach
    }

    fn unprofiled_children(&self) -> u64 {
        self.memory_outside_family()
    }

    fn workers(&self) -> Option<Workers> {
        let family = Some(self.family()).filter(|family| family.has_had_workers)?;
        let (heap, at_birth) = (family.heap_of_workers(), family.inherited_memory());
        drop(family);
        let gain = |(pid, inherited)| Some(anonymous_bytes(&proc_dir(pid))?.saturating_sub(inherited));
        Some(Workers { heap, anonymous: at_birth.into_iter().filter_map(gain).sum() })
    }
}
