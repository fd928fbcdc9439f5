//! Applies the journal's events. They come from other processes, so one that makes no sense is passed over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use heaplens_recorder::elf::{ADDRESS_BITS, UNKNOWN_LIBRARY};
use heaplens_recorder::journal::{Event, Set};
use heaplens_recorder::records::Block;
use heaplens_recorder::replica::Source;
use heaplens_recorder::tags::ThreadName;

use super::{Family, Listed, Member};
use crate::cli::remote::facts::Facts;
use crate::cli::remote::stat::proc_dir;
use crate::format::maps;
use crate::profile::{FileOffset, Mapping, ProcessAddress};
use crate::symbols::Build;
use crate::target::records::cpu_tally::Tick;

/// The recorder's own bound on its numbers.
const MAX_BLOCKS: u32 = 1 << 22;
const MAX_MEMBERS: usize = 1 << 16;

impl Family {
    pub(in crate::cli::remote) fn apply(&mut self, process: u64, event: Event<'_>) -> Option<()> {
        match event {
            Event::Started { pid, side_stacks, facts } => {
                self.start(process, pid, Facts::read(side_stacks, facts)?)
            }
            Event::Forking { child } => self.prepare_child(process, child),
            Event::Forked { pid, name, parent } => self.add_child(process, pid, name, parent),
            Event::Ended => (!self.is_first(process)).then(|| self.remove(process)),
            Event::Library { mark, start, end, offset, digest, lengths, text } => {
                let text = Vec::from_iter(text.iter().flat_map(|word| word.to_le_bytes()));
                let (build_id, rest) = text.split_at_checked(lengths[0] as usize)?;
                let path =
                    String::from_utf8_lossy(rest.get(..lengths[1] as usize).unwrap_or_default()).into_owned();
                let (start, end, offset) = (ProcessAddress(start), ProcessAddress(end), FileOffset(offset));
                let build_id = Build::new(build_id, digest).id;
                self.add_library(
                    process,
                    mark,
                    Mapping { start, end, offset, path, build_id, digest, ..Mapping::default() },
                )
            }
            Event::Added { set, epoch, id, address, bytes, detail, thread, stack } => {
                (epoch == self.epochs[set as usize] && id < MAX_BLOCKS && bytes >> ADDRESS_BITS == 0)
                    .then_some(())?;
                let block = self.add_block(process, set, (bytes, detail), thread, stack)?;
                let listed = Arc::new(Listed { address, block, serial: self.listed_count });
                self.listed_count += 1;
                let old = self.members.get_mut(&process)?.blocks[set as usize].insert(id, listed);
                old.map(|old| self.release(set, old))
            }
            Event::Removed { set, epoch, id } => {
                (epoch == self.epochs[set as usize]).then_some(())?;
                let old = self.members.get_mut(&process)?.blocks[set as usize].remove(&id);
                old.map(|old| self.release(set, old))
            }
            Event::Missed { set, epoch, bytes } => {
                let replica = if set == Set::Sampled { self.ledger } else { self.tracked.sites };
                (epoch == self.epochs[set as usize]).then(|| replica.miss(bytes))
            }
            Event::Tick { kernel_thread, nanoseconds, thread, stack } => {
                self.translate(process, stack)?;
                let (member, thread_clock) = (self.members.get(&process)?, Duration::from_nanos(nanoseconds));
                let tick = Tick { kernel_thread, thread_clock, thread, stack: &self.stack };
                self.tallies.iter_mut().for_each(|tally| tally.add(&tick, member.label.bytes()));
                (!self.tallies.is_empty()).then(|| self.ticking.extend([kernel_thread]))
            }
        }
    }

    fn start(&mut self, process: u64, own_pid: u32, facts: Facts) -> Option<()> {
        // One that was attached to may know itself by another PID.
        let is_first =
            self.first.is_none() && (own_pid == self.first_pid || !self.expected.contains_key(&own_pid));
        let pid = if is_first { self.first_pid } else { own_pid };
        let (_, layout) = self.expected.remove(&pid)?;
        let name = layout.name.clone();
        self.members.insert(process, Member::new(layout, facts.agent.clone()).named(pid, name.as_bytes()));
        self.has_had_workers |= !is_first;
        is_first.then(|| self.first = Some((process, facts)))
    }

    fn prepare_child(&mut self, parent: u64, child: u64) -> Option<()> {
        let parent = self.members.get(&parent).filter(|_| self.unborn.len() < MAX_MEMBERS)?;
        let mut member = parent.fork();
        for (copy, blocks) in member.blocks.iter_mut().zip(&parent.blocks) {
            let inherited = blocks.iter().filter(|(_, listed)| !listed.is_witness());
            copy.extend(inherited.map(|(id, listed)| (*id, listed.clone())));
        }
        self.unborn.insert(child, (Instant::now(), member)).map(|(_, old)| self.release_all(old))
    }

    fn add_child(&mut self, process: u64, pid: u32, name: ThreadName, parent: u64) -> Option<()> {
        (!self.members.contains_key(&process) && self.members.len() < MAX_MEMBERS).then_some(())?;
        let announced = self.unborn.remove(&process).map(|(_, member)| member);
        let member = announced.or_else(|| self.members.get(&parent).map(Member::fork))?;
        self.members.insert(process, member.named(pid, name.bytes()));
        self.has_had_workers = true;
        Some(())
    }

    fn add_library(&mut self, process: u64, mark: u64, mut library: Mapping) -> Option<()> {
        let (is_first, member) = (self.is_first(process), self.members.get_mut(&process)?);
        (mark < UNKNOWN_LIBRARY && !member.is_in_agent(library.start.0)).then_some(())?;
        if !library.path.starts_with('/') {
            // The loader has it as the program gave it.
            let dir = proc_dir(member.pid);
            let text = std::fs::read(dir.join("maps")).unwrap_or_default();
            let mut code =
                maps::loads(&String::from_utf8_lossy(&text)).into_iter().flat_map(|load| load.code);
            let mapped = code.find(|code| code.contains(library.start) && code.path.starts_with('/'));
            let relative =
                || Some(std::fs::read_link(dir.join("cwd")).ok()?.join(&library.path).to_str()?.to_owned());
            let is_same = |code: &Mapping| library.path.is_empty() || code.file_name() == library.file_name();
            library.path =
                mapped.filter(is_same).map(|code| code.path).or_else(relative).unwrap_or(library.path);
        }
        member.marked.insert(mark, self.libraries.place(&library, is_first));
        Some(())
    }

    /// Leaves the stack in `self.stack`.
    fn translate(&mut self, process: u64, stack: &[u64]) -> Option<()> {
        let first_layout = self.first_member().map(|first| Arc::as_ptr(&first.layout));
        let member = self.members.get_mut(&process)?;
        member.translate(
            stack,
            first_layout == Some(Arc::as_ptr(&member.layout)),
            &mut self.libraries,
            &mut self.stack,
        );
        Some(())
    }

    fn add_block(
        &mut self,
        process: u64,
        set: Set,
        (bytes, detail): (u64, u64),
        thread: ThreadName,
        stack: &[u64],
    ) -> Option<Block> {
        let (is_first, weight) = (self.is_first(process), f64::from_bits(detail));
        let is_sample = (1.0..=(1_u64 << 56) as f64 / bytes.max(1) as f64).contains(&weight);
        (set == Set::Tracked || is_sample || is_first && detail == 0)
            .then(|| self.translate(process, stack))??;
        let member = self.members.get(&process)?;
        let source = Source { stack: &self.stack, thread, process: &member.label };
        if set == Set::Tracked {
            return Some(self.tracked.add(source, bytes, detail));
        }
        let block = self.ledger.hold(source, bytes, detail);
        if is_sample {
            self.has_had_sampled_workers |= !is_first;
            self.ledger.count(block, (!is_first).then_some(Source { process: &member.name, ..source }));
        }
        Some(block)
    }
}
