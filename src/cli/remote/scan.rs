//! Scans the first process for holders, from outside. No thread is stopped or signalled, so no registers are read.
#![allow(unsafe_code)]

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use heaplens_recorder::side_stacks_elsewhere;
use object::Endianness;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};

use super::agent_file::OWN_FILES;
use super::facts::Facts;
use super::{Remote, jemalloc};
use crate::analysis::breakdown::Allocator;
use crate::error::{Error, Result};
use crate::format::maps;
use crate::scan::heap_map::glibc;
use crate::scan::{
    self, HeapMap, Hidden, HiddenRange, Interrupt, Limits, Memory, Process, Registers, Root, RootKind, Roots,
    ScannedHeap, thread_stack,
};
use crate::target::Scanning;
use crate::target::inspect::areas::{Areas, root};
use crate::target::inspect::memory::KernelMemory;
use crate::target::inspect::segments::{Segment, Segments};
use crate::target::inspect::thread_state::{RED_ZONE, State};
use crate::target::inspect::writable::Writable;
use crate::target::inspect::{glibc_start, progress};
use crate::target::records::join::{LISTENING_TIME, join, scan_twice_if_moved};

struct Scanned<'a> {
    remote: &'a Remote,
    facts: &'a Facts,
    memory: &'a KernelMemory,
    /// How many blocks had been listed when the scan began.
    listed_count: u64,
}

impl Scanning for Remote {
    fn scan(&self, limits: &dyn Limits, budget: Option<u64>) -> Result<ScannedHeap> {
        let (facts, memory) = (&self.current()?.1, &self.open_memory()?);
        if !matches!(facts.allocator, Allocator::Jemalloc | Allocator::Glibc) {
            return Err(Error::unavailable(
                "Holders are not supported on this allocator, only on jemalloc and on glibc's malloc.",
            )
            .with_fix("Run the program without it while you look for the leak."));
        }
        for (is_listening, time) in [(1, LISTENING_TIME), (0, Default::default())] {
            self.file.journal.controls.is_listening.store(is_listening, Relaxed);
            self.file.announce();
            std::thread::sleep(time);
        }
        let view = self.view()?;
        let mut heap = scan_twice_if_moved(|| {
            let process = Scanned { remote: self, facts, memory, listed_count: self.family().listed_count };
            let (found, lasting) = (scan::scan(&process, limits)?, self.own_blocks(process.listed_count));
            join(found, &view, &|visit| lasting.for_each(visit), budget)
        })?;
        if !self.family().workers().is_empty() {
            let pid = self.pid;
            heap.stacks.note(format!("Only process {pid} was scanned. For a worker, run the program with --children none, and `heaplens attach` to that worker."));
        }
        Ok(heap)
    }
}

impl Process for Scanned<'_> {
    fn memory(&self) -> &dyn Memory {
        self.memory
    }

    fn map(&self, limits: &dyn Limits) -> Result<HeapMap> {
        let let_threads_run = || progress::let_threads_run(&self.remote.proc_dir);
        if self.facts.allocator == Allocator::Jemalloc {
            let facts = self.facts.jemalloc.as_ref().ok_or_else(jemalloc::unknown_layout)?;
            let walker = jemalloc::locate(facts, &self.remote.writable(), self.memory, limits)?;
            let mut map = walker.map(self.memory, &let_threads_run, limits)?;
            for (probe, _) in facts.probes {
                map.find(probe).into_iter().for_each(|block| map.remove(block));
            }
            return Ok(map);
        }
        let stat = fs::read(self.remote.proc_dir.join("stat")).unwrap_or_default();
        let ([stat, maps], version) = (
            [stat, self.remote.read_maps()].map(|text| String::from_utf8_lossy(&text).into_owned()),
            &self.facts.glibc_version,
        );
        glibc::map(&glibc_start::read(&stat, &maps, version, None), self.memory, &let_threads_run, limits)?
            .ok_or_else(|| {
                Error::unavailable(format!(
                    "Holders need glibc's own records, and those of {version} are not as expected."
                ))
                .with_fix("Start the program under `heaplens run`, without `--allocator keep`.")
            })
    }

    fn roots(&self, map: &HeapMap, _interrupt: Interrupt) -> Result<Roots> {
        let maps = String::from_utf8_lossy(&self.remote.read_maps()).into_owned();
        let (own, others): (Vec<_>, Vec<_>) =
            maps.split_inclusive('\n').partition(|line| line.contains(OWN_FILES));
        let (writable, segments) = (self.remote.writable(), self.segments(&others.concat()));
        let (stacks, registers, unread_threads) = self.threads(&writable);

        let mut areas = Areas::new(&writable.all);
        areas.mark(segments.statics.iter().map(|range| root(range.get(), RootKind::Statics)).collect());
        areas.mark(stacks);
        let side_stacks =
            side_stacks_elsewhere(self.facts.side_stacks, |address| self.memory.word(address & !7));
        let mut left_out = Writable::read(own.concat().as_bytes()).unwrap_or_default().all;
        left_out.extend(side_stacks.chain([self.facts.agent.clone()]).map(HiddenRange::new));
        areas.remove([&left_out, map.areas(), map.private()].concat());
        Ok(Roots {
            areas: areas.into_roots(),
            registers,
            unread_threads,
            code: segments.code,
            constants: segments.constants,
        })
    }

    fn recorded(&self) -> Vec<Hidden> {
        let mut addresses = Vec::new();
        self.remote
            .own_blocks(self.listed_count)
            .for_each(&mut |(address, _)| addresses.push(Hidden::new(address as u64)));
        addresses
    }
}

impl Scanned<'_> {
    /// From the program headers, which are loaded with each file's first page.
    fn segments(&self, maps: &str) -> Segments {
        let mut all = Vec::new();
        for base in maps::loads(maps).into_iter().filter_map(|load| Some(load.base?.0)) {
            let mut page = [0; 512];
            self.memory.read(base, &mut page);
            let (bytes, endian) = (object::bytes_of_slice(&page), Endianness::Little);
            let parsed = FileHeader64::<Endianness>::parse(bytes)
                .and_then(|header| header.program_headers(endian, bytes));
            let headers = parsed.unwrap_or_default().iter().filter(|header| {
                [object::elf::PT_LOAD, object::elf::PT_GNU_RELRO].contains(&header.p_type(endian))
            });
            let bias = base.wrapping_sub(
                headers.clone().map(|header| header.p_vaddr(endian) & !0xfff).min().unwrap_or(0),
            );
            all.extend(headers.map(|header| {
                let start = bias.wrapping_add(header.p_vaddr(endian));
                let range = HiddenRange::new(start..start.saturating_add(header.p_memsz(endian)));
                Segment {
                    kind: header.p_type(endian).0,
                    flags: header.p_flags(endian).0,
                    range,
                    is_of_program: false,
                }
            }));
        }
        Segments::new(all)
    }

    /// The stacks and the arguments of the threads that are waiting, and the number of all threads.
    fn threads(&self, writable: &Writable) -> (Vec<Root>, Vec<Registers>, usize) {
        let (mut stacks, mut registers, mut count) = (Vec::new(), Vec::new(), 0);
        for entry in fs::read_dir(self.remote.proc_dir.join("task")).into_iter().flatten().flatten() {
            let read = |name| {
                fs::read(entry.path().join(name))
                    .map(|text| String::from_utf8_lossy(&text).into_owned())
                    .unwrap_or_default()
            };
            let (thread, state) =
                (std::sync::Arc::<str>::from(read("comm").trim_end()), State::parse(&read("syscall")));
            let main_stack =
                writable.main_stack.filter(|_| entry.file_name() == *self.remote.pid.to_string());
            let pointer = match state {
                Some(State::Blocked { arguments, stack_pointer, .. }) => {
                    registers.push(Registers { thread: thread.clone(), values: arguments });
                    Some(stack_pointer.get())
                }
                _ => main_stack.map(|stack| stack.get().start),
            };
            count += 1;
            // Memory that is not known to be this thread's stack may be in use, also below the pointer.
            let stack_at = |pointer| {
                main_stack.map(HiddenRange::get).filter(|stack| stack.contains(&pointer)).or_else(|| {
                    let descriptor = robust_list(entry.file_name().to_str()?.parse().ok()?)?;
                    thread_stack::of_thread(self.memory, descriptor, pointer)
                })
            };
            if let Some((pointer, stack)) = pointer.and_then(|pointer| Some((pointer, stack_at(pointer)?))) {
                let edge = pointer.saturating_sub(RED_ZONE).max(stack.start) & !7;
                stacks.extend([
                    root(stack.start..edge, RootKind::DeadStack),
                    root(edge..stack.end, RootKind::Stack { thread }),
                ]);
            }
        }
        (stacks, registers, count.max(1))
    }
}

/// glibc keeps the head of a thread's list of robust mutexes in its descriptor, and tells the kernel where.
fn robust_list(id: i32) -> Option<u64> {
    let (mut head, mut size) = (0_usize, 0_usize);
    // SAFETY: the call writes only the two words.
    let outcome = unsafe { libc::syscall(libc::SYS_get_robust_list, id, &raw mut head, &raw mut size) };
    (outcome == 0).then_some(head as u64)
}
