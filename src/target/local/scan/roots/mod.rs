//! Lists this process's roots.
//!
//! All writable memory starts as `Other`, and gets a better kind only where there is evidence for one. So what
//! cannot be found out, or changes meanwhile, costs a name and never leaves memory unscanned.

mod descriptors;
mod interrupt;
mod segments;
mod signal_stacks;
mod tasks;
#[cfg(all(test, target_env = "gnu"))]
mod tests;

use std::fs::File;
use std::sync::Mutex;

use self::descriptors::Descriptors;
use self::signal_stacks::SignalStacks;
use self::tasks::Task;
use crate::error::{Error, Result};
use crate::scan::{HiddenRange, Interrupt, Registers, Root, RootKind, Roots};
use crate::sync::lock;
use crate::target::inspect::areas::{Areas, inner_words, root};
use crate::target::inspect::thread_state::RED_ZONE;
use crate::target::inspect::writable::Writable;

/// Its lock also lets only one caller at a time borrow a signal.
static SIGNAL_STACKS: Mutex<SignalStacks> = Mutex::new(SignalStacks::new());

/// `excluded` may be in any order, and may overlap.
pub(super) fn list(excluded: &[HiddenRange], interrupt: Interrupt) -> Result<Roots> {
    let memory = File::open("/proc/self/mem").map_err(|cause| Error::io("open /proc/self/mem", &cause))?;
    let segments = segments::read();
    let descriptors = Descriptors::learn(&memory, &segments);
    let mut signal_stacks = lock(&SIGNAL_STACKS);
    let tasks = tasks::list(interrupt).map_err(|cause| Error::io("list /proc/self/task", &cause))?;
    let writable = File::open("/proc/self/maps")
        .and_then(Writable::read)
        .map_err(|cause| Error::io("read /proc/self/maps", &cause))?;

    let mut threads = ThreadAreas { left_out: excluded.to_vec(), ..ThreadAreas::default() };
    threads.left_out.extend(descriptors::own_stack().map(HiddenRange::new));
    signal_stacks.update(&tasks, &memory);
    for task in &tasks {
        threads.add(task, descriptors.as_ref(), writable.main_stack, signal_stacks.of(task.id));
    }
    drop(signal_stacks);

    let mut areas = Areas::new(&writable.all);
    areas.mark(segments.statics.iter().map(|range| root(range.get(), RootKind::Statics)).collect());
    areas.mark(threads.signal_stacks);
    areas.mark(threads.stacks);
    areas.mark(threads.locals);
    areas.mark(threads.program_locals);
    areas.mark(threads.arguments);
    areas.remove(threads.left_out);
    if let Some(descriptors) = &descriptors {
        let unknown = areas.unknown().filter(|area| writable.is_anonymous(area.start));
        let ended = unknown.flat_map(|area| descriptors.ended_stacks(area));
        let dead = ended.flat_map(|stack| descriptors.argument_in(stack.end).into_iter().chain([stack]));
        areas.mark(dead.map(|range| root(range, RootKind::DeadStack)).collect());
    }

    let of_application = || tasks.iter().filter(|task| !task.is_own);
    let registers = |task: &Task| Registers { thread: task.name.clone(), values: task.registers.clone() };
    Ok(Roots {
        areas: areas.into_roots(),
        registers: of_application().filter(|task| !task.registers.is_empty()).map(registers).collect(),
        unread_threads: of_application().filter(|task| !task.has_all_registers).count(),
        code: segments.code,
        constants: segments.constants,
    })
}

/// Each list is laid over those before it.
#[derive(Default)]
struct ThreadAreas {
    signal_stacks: Vec<Root>,
    stacks: Vec<Root>,
    locals: Vec<Root>,
    program_locals: Vec<Root>,
    arguments: Vec<Root>,
    left_out: Vec<HiddenRange>,
}

impl ThreadAreas {
    fn add(
        &mut self,
        task: &Task,
        descriptors: Option<&Descriptors>,
        main_stack: Option<HiddenRange>,
        signal_stack: Option<HiddenRange>,
    ) {
        let found = descriptors.and_then(|descriptors| descriptors.of_thread(task.id));
        let stack = found.as_ref().and_then(|found| found.stack.clone());
        if task.is_own {
            self.left_out.extend(stack.map(HiddenRange::new));
            return;
        }
        if let Some(found) = found {
            let kind = |program_offset| RootKind::ThreadLocals { thread: task.name.clone(), program_offset };
            self.locals.push(root(found.locals, kind(None)));
            self.arguments.extend(found.argument.map(|word| root(word, RootKind::DeadStack)));
            if let Some(block) = found.program_locals {
                let skipped = block.start.wrapping_neg() % 8;
                self.program_locals.push(root(block.start + skipped..block.end, kind(Some(skipped))));
            }
        }
        let is_main = task.id as u32 == std::process::id();
        let stack = stack.or(main_stack.filter(|_| is_main).map(HiddenRange::get));
        let Some((stack, pointer)) = stack.zip(task.stack_pointer.map(|pointer| pointer.get())) else {
            return;
        };
        // On another stack, the thread may have frames anywhere in its own.
        if !stack.contains(&pointer) || signal_stack.is_some_and(|range| range.get().contains(&pointer)) {
            return;
        }
        let edge = pointer.saturating_sub(RED_ZONE).max(stack.start) & !7;
        self.stacks.push(root(stack.start..edge, RootKind::DeadStack));
        self.stacks.push(root(edge..stack.end, RootKind::Stack { thread: task.name.clone() }));
        self.signal_stacks
            .extend(signal_stack.map(|range| root(inner_words(range.get()), RootKind::DeadStack)));
    }
}
