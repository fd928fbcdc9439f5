//! The processes that write to one journal, and the sum of what they have recorded.
//!
//! # Invariants
//!
//! - A block counts once, under the process that allocated it, for as long as any process has it.
//! - A process that has left costs nothing: what it ever allocated is booked under its program's name.
//! - The first process stays after its end, so that its last profile can be taken.
//! - Only the first process's witnesses are kept, since only it is scanned for holders.

mod events;
mod libraries;
mod member;
mod tracked;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use heaplens_recorder::journal::Set;
use heaplens_recorder::replica::Replica;

use self::libraries::Libraries;
pub(super) use self::member::{Layout, Listed, Member};
use self::tracked::Tracked;
use super::facts::Facts;
use super::stat::Stat;
use crate::target::records::cpu_tally::Tally;

/// A child that has not spoken by then was never made, or is not followed.
const BIRTH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Family {
    pub(super) ledger: &'static Replica,
    pub(super) tracked: Tracked,
    /// For each set.
    pub(super) epochs: [u64; 2],
    pub(super) libraries: Libraries,
    /// The CPU profiles that are being taken, and the processes and threads that have ticked for them.
    pub(super) tallies: Vec<Tally>,
    pub(super) ticking: HashSet<u64>,
    first_pid: u32,
    /// The first process's number, and what it said when it last started a program.
    pub(super) first: Option<(u64, Facts)>,
    members: HashMap<u64, Member>,
    unborn: HashMap<u64, (Instant, Member)>,
    /// The programs that have asked for the journal, by PID.
    expected: HashMap<u32, (Instant, Arc<Layout>)>,
    /// Descendants that are no members, by PID, each with its [`Stat::started`]. An orphan is known only from here.
    pub(super) outsiders: HashMap<u32, u64>,
    pub(super) has_had_workers: bool,
    /// Most forks only go on to exec.
    pub(super) has_had_sampled_workers: bool,
    pub(super) listed_count: u64,
    stack: Vec<u64>,
}

impl Family {
    pub(super) fn new(first_pid: u32, epoch: u64) -> Self {
        Self {
            ledger: Box::leak(Box::default()),
            tracked: Tracked::new(),
            epochs: [epoch; 2],
            libraries: Libraries::default(),
            tallies: Vec::new(),
            ticking: HashSet::new(),
            first_pid,
            first: None,
            members: HashMap::new(),
            unborn: HashMap::new(),
            expected: HashMap::new(),
            outsiders: HashMap::new(),
            has_had_workers: false,
            has_had_sampled_workers: false,
            listed_count: 0,
            stack: Vec::new(),
        }
    }

    /// The process is about to tell that it has started a program with this `layout`.
    pub(super) fn expect(&mut self, pid: u32, layout: Layout) {
        let earlier =
            Vec::from_iter(self.members.iter().filter(|(_, member)| member.pid == pid).map(|(id, _)| *id));
        self.first.take_if(|(id, _)| earlier.contains(id));
        earlier.into_iter().for_each(|id| self.remove(id));
        self.expected.insert(pid, (Instant::now(), Arc::new(layout)));
    }

    pub(super) fn first_member(&self) -> Option<&Member> {
        self.members.get(&self.first.as_ref()?.0)
    }

    fn is_first(&self, id: u64) -> bool {
        self.first.as_ref().is_some_and(|(first, _)| *first == id)
    }

    /// The numbers and PIDs of all but the first.
    pub(super) fn workers(&self) -> Vec<(u64, u32)> {
        self.members
            .iter()
            .filter(|(id, _)| !self.is_first(**id))
            .map(|(id, member)| (*id, member.pid))
            .collect()
    }

    /// The PID of each worker, and the anonymous memory that it was born with.
    pub(super) fn inherited_memory(&self) -> Vec<(u32, u64)> {
        let workers = self.members.iter().filter(|(id, _)| !self.is_first(**id));
        workers.map(|(_, member)| (member.pid, member.inherited_memory())).collect()
    }

    /// Each once, whoever has it.
    pub(super) fn for_each_listed(&self, set: Set, mut visit: impl FnMut(&Listed)) {
        let mut seen = HashSet::new();
        for listed in self.members.values().flat_map(|member| member.blocks[set as usize].values()) {
            if Arc::strong_count(listed) == 1 || seen.insert(listed.serial) {
                visit(listed);
            }
        }
    }

    /// The sampled bytes that the first process does not have.
    pub(super) fn heap_of_workers(&self) -> u64 {
        let mut all = 0;
        self.for_each_listed(Set::Sampled, |listed| all = listed.estimate().saturating_add(all));
        let own =
            self.first_member().into_iter().flat_map(|first| first.blocks[Set::Sampled as usize].values());
        own.fold(all, |rest, listed| rest.saturating_sub(listed.estimate()))
    }

    /// Lets go of those that have left. `seen` was read before the events that have been applied.
    pub(super) fn sweep(&mut self, seen: Vec<(u64, Option<Stat>)>) {
        for (id, now) in seen {
            let Some(member) = self.members.get(&id).filter(|member| member.has_left(now)) else { continue };
            self.outsiders.extend(now.filter(|now| member.is(now)).map(|now| (member.pid, now.started)));
            self.remove(id);
        }
        let overdue = Vec::from_iter(self.unborn.extract_if(|_, (since, _)| since.elapsed() > BIRTH_TIMEOUT));
        overdue.into_iter().for_each(|(_, (_, member))| self.release_all(member));
        self.expected
            .retain(|pid, (since, _)| since.elapsed() < BIRTH_TIMEOUT || Stat::of_living(*pid).is_some());
    }

    /// Forgets every block of `set`, and voids the events that are on their way. The sites are the caller's to clear.
    pub(super) fn begin_epoch(&mut self, set: Set) -> u64 {
        let unborn = self.unborn.values_mut().map(|(_, member)| member);
        self.members
            .values_mut()
            .chain(unborn)
            .for_each(|member| member.blocks[set as usize] = HashMap::new());
        self.epochs[set as usize] = self.epochs[set as usize].wrapping_add(1);
        self.epochs[set as usize]
    }

    fn remove(&mut self, id: u64) {
        if let Some(member) = self.members.remove(&id) {
            self.release_all(member);
        }
    }

    fn release_all(&mut self, member: Member) {
        for (set, blocks) in [Set::Sampled, Set::Tracked].into_iter().zip(member.blocks) {
            blocks.into_values().for_each(|listed| self.release(set, listed));
        }
    }

    fn release(&mut self, set: Set, listed: Arc<Listed>) {
        let Some(listed) = Arc::into_inner(listed) else { return };
        if set == Set::Tracked {
            return self.tracked.remove(listed.block);
        }
        if !listed.is_witness() {
            self.ledger.uncount(listed.block);
        }
        self.ledger.release(listed.block);
    }
}
