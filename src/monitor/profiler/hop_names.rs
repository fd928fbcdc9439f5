//! Names the hops of a path to memory, as far as the budget allows. Each call reads files, so ask in batches.

use super::Profiler;
use crate::profile::ProcessAddress;
use crate::symbols::lookup_budget::LookupBudget;
use crate::symbols::{HopNames, ProcessFiles};
use crate::sync::lock;
use crate::target::own;

impl Profiler {
    /// The static that holds each address, in the program or a library.
    pub(crate) fn name_statics(&self, addresses: &[ProcessAddress]) -> Vec<Option<String>> {
        self.name_hops(addresses.len(), |names| names.statics(addresses))
    }

    /// The thread-local at each offset into the program's block of them.
    pub(crate) fn name_thread_locals(&self, program_offsets: &[u64]) -> Vec<Option<String>> {
        self.name_hops(program_offsets.len(), |names| names.thread_locals(program_offsets))
    }

    /// The frames at each address, innermost first, with type arguments and without a path: `new<shop::App>`.
    /// Where DWARF has no entry for the function, there is only its demangled symbol.
    pub(crate) fn generic_names(&self, addresses: &[ProcessAddress]) -> Vec<Vec<String>> {
        self.name_hops(addresses.len(), |names| names.generic_names(addresses, self.target.memory().as_ref()))
    }

    fn name_hops<T: Clone + Default>(&self, count: usize, name: impl FnOnce(&HopNames) -> Vec<T>) -> Vec<T> {
        let _work = self.budget.begin_at_once();
        if count == 0 || self.check_budget_for_profile().is_err() {
            return vec![T::default(); count];
        }
        let mappings = lock(&self.mappings).current(self.target()).unwrap_or_default();
        let (max_bytes, is_running_out) = (self.budget(), self.watch_budget());
        let new_budget = || LookupBudget::watched(max_bytes, is_running_out.clone());
        let names = name(&HopNames {
            files: ProcessFiles::new(self.target.proc_dir()),
            mappings,
            new_budget: &new_budget,
        });
        own::release_memory();
        names
    }
}

#[cfg(all(test, jemalloc))]
#[allow(unsafe_code)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;

    use super::*;
    use crate::clock::SystemClock;
    use crate::target::ThisProcess;

    fn profiler() -> Profiler {
        Profiler::new(Arc::new(ThisProcess::new()), Arc::new(SystemClock))
    }

    #[test]
    fn statics_and_thread_locals_of_this_process_are_named() {
        static TABLE: [AtomicU64; 16_000] = [const { AtomicU64::new(0) }; 16_000];
        let mut addresses = Vec::from_iter(TABLE.iter().map(|word| ProcessAddress(word.as_ptr() as u64)));
        // SAFETY: it only looks a name up.
        addresses.push(ProcessAddress(
            unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_IO_2_1_stdin_".as_ptr()) } as u64,
        ));
        let mut names = profiler().name_statics(&addresses);
        assert_eq!(names.pop().unwrap().unwrap(), "_IO_2_1_stdin_");
        assert!(
            names.len() == 16_000
                && names.iter().all(|name| name.as_ref().unwrap().ends_with("named::TABLE"))
        );

        let names = profiler().name_thread_locals(&Vec::from_iter((0..1 << 16).step_by(8)));
        assert!(names.contains(&Some("tokio::runtime::context::CONTEXT".to_owned())));
        assert_eq!(names.last(), Some(&None));
    }

    #[tokio::test]
    async fn a_tasks_poll_function_has_the_type_of_its_future() {
        async fn wait_for_stock() {}
        let task = tokio::spawn(wait_for_stock());
        // SAFETY: the handle is a pointer to the task, whose third word points to its vtable.
        let poll = unsafe { **std::mem::transmute_copy::<_, *const *const u64>(&task).add(2) };
        let names = profiler().generic_names(&[ProcessAddress(poll)]);
        let name = names[0].last().unwrap();
        assert!(name.starts_with("poll<") && name.contains("::wait_for_stock::{async_fn_env#0}"), "{name}");
    }
}
