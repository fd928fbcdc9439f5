//! The alternate stacks on which threads were interrupted.
//!
//! The kernel saves the registers there, and they stay after the handler has returned. In later scans they would
//! pass for holders, so the stacks are remembered for as long as that frame is seen to be there.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::interrupt::SignalStack;
use super::tasks::Task;
use crate::scan::HiddenRange;

/// By thread.
pub(super) struct SignalStacks(BTreeMap<i32, SignalStack>);

impl SignalStacks {
    pub(super) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn update(&mut self, tasks: &[Task], memory: &File) {
        let is_intact = |stack: &SignalStack| {
            let mut word = [0; 8];
            memory.read_exact_at(&mut word, stack.witness.get()).is_ok()
                && u64::from_ne_bytes(word) == stack.range.get().start
        };
        let earlier = |task: &Task| self.0.get(&task.id).copied().filter(|_| !task.has_all_registers);
        let current = |task: &Task| task.signal_stack.or_else(|| earlier(task).filter(is_intact));
        self.0 = tasks.iter().filter_map(|task| Some((task.id, current(task)?))).collect();
    }

    pub(super) fn of(&self, thread: i32) -> Option<HiddenRange> {
        self.0.get(&thread).map(|stack| stack.range)
    }
}
