//! One process of the family: its blocks, its code, and whether it is still there.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use heaplens_recorder::elf::{ADDRESS_BITS, UNKNOWN_LIBRARY};
use heaplens_recorder::records::Block;

use super::libraries::{Libraries, Placement};
use crate::cli::remote::stat::{Stat, anonymous_bytes, proc_dir, status_field};
use crate::format::maps;
use crate::profile::{Mapping, ProcessAddress};

/// A block that a recorder has listed. A fork shares it, and it is live until the last process has let it go.
pub(in crate::cli::remote) struct Listed {
    pub(in crate::cli::remote) address: u64,
    pub(in crate::cli::remote) block: Block,
    /// How many blocks the family had listed before it.
    pub(in crate::cli::remote) serial: u64,
}

/// The code that a program had when it started. Its forks have the same.
#[derive(Default)]
pub(in crate::cli::remote) struct Layout {
    code: Vec<Mapping>,
    /// The process's. The thread that loads the agent may have another.
    pub(super) name: String,
    /// As in [`Stat::stack`].
    stack: u64,
}

pub(in crate::cli::remote) struct Member {
    pub(in crate::cli::remote) pid: u32,
    pub(super) name: String,
    /// As in `4242 (nginx)`.
    pub(super) label: String,
    /// For each set, by the recorder's numbers.
    pub(in crate::cli::remote) blocks: [HashMap<u32, Arc<Listed>>; 2],
    pub(super) layout: Arc<Layout>,
    agent: Range<u64>,
    /// By the recorder's marks, and by the place in the layout.
    pub(super) marked: HashMap<u64, Placement>,
    placed: HashMap<usize, Placement>,
    is_fork: bool,
    /// As in [`Stat::started`], unless it was gone before it was heard of.
    started: Option<u64>,
    inherited_memory: u64,
}

impl Layout {
    pub(in crate::cli::remote) fn new(pid: u32, maps: &[u8]) -> Self {
        let code =
            maps::loads(&String::from_utf8_lossy(maps)).into_iter().flat_map(|load| load.code).collect();
        let name = status_field(&proc_dir(pid), "Name").unwrap_or_default();
        Self { code, name, stack: Stat::read(&proc_dir(pid)).map_or(0, |stat| stat.stack) }
    }
}

impl Listed {
    pub(in crate::cli::remote) fn is_witness(&self) -> bool {
        self.block.detail == 0
    }

    /// For a sample, the bytes that it stands for.
    pub(super) fn estimate(&self) -> u64 {
        (f64::from_bits(self.block.detail) * self.block.bytes as f64) as u64
    }
}

impl Member {
    pub(super) fn new(layout: Arc<Layout>, agent: Range<u64>) -> Self {
        let (name, label, blocks, marked, placed) = Default::default();
        let (pid, is_fork, started, inherited_memory) = (0, false, None, 0);
        Self { pid, name, label, blocks, layout, agent, marked, placed, is_fork, started, inherited_memory }
    }

    /// A child that has none of this one's blocks yet.
    pub(super) fn fork(&self) -> Self {
        let inherited_memory = anonymous_bytes(&proc_dir(self.pid)).unwrap_or(0);
        Self { is_fork: true, inherited_memory, ..Self::new(self.layout.clone(), self.agent.clone()) }
    }

    pub(super) fn named(self, pid: u32, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(name).into_owned();
        let started = Stat::read(&proc_dir(pid)).map(|stat| stat.started);
        Self { pid, label: format!("{pid} ({name})"), name, started, ..self }
    }

    /// Overwrites `into` with the family's addresses, and leaves out the agent's frames.
    pub(super) fn translate(
        &mut self,
        stack: &[u64],
        shares_layout: bool,
        libraries: &mut Libraries,
        into: &mut Vec<u64>,
    ) {
        into.clear();
        for &frame in stack {
            let (mark, address) = (frame >> ADDRESS_BITS, frame & ((1 << ADDRESS_BITS) - 1));
            if self.agent.contains(&address) {
                continue;
            }
            let placement = if mark != 0 {
                let unknown = (mark == UNKNOWN_LIBRARY).then_some(Placement::UNKNOWN);
                // Otherwise it is no address at all, as at the top of some coroutines' stacks.
                let Some(placement) = self.marked.get(&mark).copied().or(unknown) else { break };
                Some(placement)
            } else if shares_layout {
                None
            } else {
                let code = &self.layout.code;
                let found =
                    code.iter().position(|code| code.contains(ProcessAddress(address.wrapping_sub(1))));
                found.map(|at| *self.placed.entry(at).or_insert_with(|| libraries.place(&code[at], false)))
            };
            into.push(placement.map_or(address, |placement| placement.apply(address)));
        }
    }

    pub(super) fn is_in_agent(&self, address: u64) -> bool {
        self.agent.contains(&address)
    }

    /// A PID may have been given out again.
    pub(super) fn is(&self, now: &Stat) -> bool {
        self.started == Some(now.started)
    }

    /// Whether the process has ended, or become another program. `now` is what its PID stands for.
    pub(super) fn has_left(&self, now: Option<Stat>) -> bool {
        let Some(now) = now else { return true };
        let has_moved = now.stack != 0 && self.layout.stack != 0 && now.stack != self.layout.stack;
        !self.is(&now) || if self.is_fork { now.has_called_exec() } else { has_moved }
    }

    pub(super) fn inherited_memory(&self) -> u64 {
        self.inherited_memory
    }
}
