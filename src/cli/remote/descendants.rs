//! The first process's descendants that are not profiled.

use std::collections::HashSet;
use std::fs;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use super::Remote;
use super::stat::{AnonymousShare, Stat, anonymous_bytes, proc_dir};

impl Remote {
    pub(crate) fn has_children(&self) -> bool {
        !children_of(&[self.pid]).is_empty()
    }

    /// Whether the process is in the family, or is known to have come from it.
    pub(crate) fn is_kin(&self, pid: u32) -> bool {
        let family = self.family();
        let is_member = pid == self.pid || family.workers().iter().any(|(_, worker)| *worker == pid);
        let known_start = family.outsiders.get(&pid).copied();
        drop(family);
        is_member || known_start.is_some() && known_start == started(pid)
    }

    /// With their own children, since a wrapper may stand between the process and its workers. One that was seen
    /// still counts when its parent has ended.
    pub(super) fn children_outside_family(&self) -> Vec<u32> {
        let family = self.family();
        let (workers, known) = (family.workers(), family.outsiders.clone());
        drop(family);
        let mut generation = Vec::from_iter(workers.into_iter().map(|(_, pid)| pid).chain([self.pid]));
        let mut seen = HashSet::<u32>::from_iter(generation.iter().copied());
        let living = known.iter().filter(|&(&pid, &time)| started(pid) == Some(time) && seen.insert(pid));
        let mut outside = Vec::from_iter(living.map(|(&pid, _)| pid));
        generation.extend(&outside);
        while !generation.is_empty() {
            generation = children_of(&generation);
            generation.retain(|&pid| seen.insert(pid));
            outside.extend(&generation);
        }
        let found = Vec::from_iter(outside.iter().filter_map(|&pid| Some((pid, started(pid)?))));
        // Others may have left the family meanwhile.
        let mut family = self.family();
        family.outsiders.retain(|pid, time| known.get(pid) != Some(time));
        family.outsiders.extend(found);
        outside
    }

    /// Their anonymous memory. A page that forks share counts once, and not at all if the first process has it too.
    pub(super) fn memory_outside_family(&self) -> u64 {
        let dirs = Vec::from_iter(self.children_outside_family().into_iter().map(proc_dir));
        let share =
            |dir: &PathBuf| AnonymousShare::read(dir).map(|it| it.own).or_else(|| anonymous_bytes(dir));
        let has_fork = dirs.iter().filter_map(|dir| Stat::read(dir)).any(|stat| !stat.has_called_exec());
        // With workers, it cannot be told to whom the first process has lent its pages.
        let lender = (has_fork && self.family().workers().is_empty()).then_some(&self.proc_dir);
        let lent = lender.and_then(|dir| AnonymousShare::read(dir)).map_or(0, |it| it.lent);
        dirs.iter().filter_map(share).sum::<u64>().saturating_sub(lent)
    }
}

fn started(pid: u32) -> Option<u64> {
    Some(Stat::of_living(pid)?.started)
}

/// The living children of `parents` that are not among them.
fn children_of(parents: &[u32]) -> Vec<u32> {
    let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    let mut pids = Vec::new();
    // Not every kernel lists them. Going through all processes is slow on a large machine.
    if Path::new("/proc/thread-self/children").exists() {
        for thread in parents.iter().flat_map(|&parent| entries(proc_dir(parent).join("task"))) {
            let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pids.extend(listed.split_ascii_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
        }
    } else {
        pids.extend(
            entries("/proc".into()).filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()),
        );
    }
    // Under PID 1, the helper's parent is the program's child.
    let others = pids
        .into_iter()
        .filter(|pid| ![parent_id(), std::process::id()].contains(pid) && !parents.contains(pid));
    others.filter(|&pid| Stat::of_living(pid).is_some_and(|stat| parents.contains(&stat.parent))).collect()
}
