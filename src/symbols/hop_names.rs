//! Names what lies on a path to memory in a live process: variables, and the types that functions were built for.
//!
//! Addresses may come in any order. Nothing fails: what cannot be read has no name.

use std::collections::BTreeMap;
use std::fs::File;

use super::generic_names::{self, Function};
use super::lookup_budget::LookupBudget;
use super::symbol_table::SymbolKind;
use super::variables::variables_at;
use super::{Finder, ModuleFiles, ProcessFiles, task_calls};
use crate::profile::{LinkAddress, Mapping, ProcessAddress};

pub(crate) struct HopNames<'a> {
    pub(crate) files: ProcessFiles,
    pub(crate) mappings: Vec<Mapping>,
    /// Gives the budget for one module.
    pub(crate) new_budget: &'a dyn Fn() -> LookupBudget,
}

impl HopNames<'_> {
    pub(crate) fn statics(&self, addresses: &[ProcessAddress]) -> Vec<Option<String>> {
        self.by_module(addresses, |files, addresses| {
            variables_at(files, SymbolKind::Static, addresses, &(self.new_budget)())
        })
    }

    /// `offsets` are into the program's block of thread-locals.
    pub(crate) fn thread_locals(&self, offsets: &[u64]) -> Vec<Option<String>> {
        let (mut names, path) = (vec![None; offsets.len()], self.files.program_path());
        let program = self.mappings.iter().find(|mapping| Some(&mapping.path) == path.as_ref());
        if let Some(files) = program.and_then(|program| self.files.clone().find(program).ok()) {
            let wanted = offsets.iter().map(|&offset| LinkAddress(offset)).zip(0..).collect();
            fill(&mut names, wanted, |offsets| {
                variables_at(&files, SymbolKind::ThreadLocal, offsets, &(self.new_budget)())
            });
        }
        names
    }

    /// Each address's frames, innermost first, or else its symbol. `memory` is the process's.
    pub(crate) fn generic_names(
        &self,
        addresses: &[ProcessAddress],
        memory: Option<&File>,
    ) -> Vec<Vec<String>> {
        let mut functions = self.functions(addresses);
        if let Some(memory) = memory {
            task_calls::add_types(&mut functions, addresses, memory, |callees| self.functions(callees));
        }
        let names =
            |Function { symbol, frames, .. }| if frames.is_empty() { Vec::from_iter(symbol) } else { frames };
        functions.into_iter().map(names).collect()
    }

    fn functions(&self, addresses: &[ProcessAddress]) -> Vec<Function> {
        self.by_module(addresses, |files, addresses| {
            generic_names::functions_at(files, addresses, &(self.new_budget)())
        })
    }

    /// Mappings are only of code, but a module's data lies above that. So an address goes to the nearest one below.
    fn by_module<T: Clone + Default>(
        &self,
        addresses: &[ProcessAddress],
        look_up: impl Fn(&ModuleFiles, &[LinkAddress]) -> Vec<T>,
    ) -> Vec<T> {
        let mut modules =
            Vec::from_iter(self.mappings.iter().filter(|mapping| mapping.path.starts_with('/')));
        modules.sort_unstable_by_key(|mapping| mapping.start);
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (index, &address) in addresses.iter().enumerate() {
            if let Some(module) = modules.partition_point(|mapping| mapping.start <= address).checked_sub(1) {
                groups.entry(module).or_default().push(index);
            }
        }
        let mut found = vec![T::default(); addresses.len()];
        for (module, indexes) in groups {
            let Ok(files) = self.files.clone().find(modules[module]) else { continue };
            let Some(bias) = files.binary.bias_of_code(modules[module]) else { continue };
            let wanted = indexes.into_iter().map(|index| (bias.link_address(addresses[index]), index));
            fill(&mut found, wanted.collect(), |addresses| look_up(&files, addresses));
        }
        found
    }
}

/// `wanted` has addresses, each with its place in `found`. `look_up` gets them sorted, and each once.
fn fill<T: Clone>(
    found: &mut [T],
    mut wanted: Vec<(LinkAddress, usize)>,
    look_up: impl FnOnce(&[LinkAddress]) -> Vec<T>,
) {
    wanted.sort_unstable();
    let groups = || wanted.chunk_by(|a, b| a.0 == b.0);
    for (same, answer) in groups().zip(look_up(&Vec::from_iter(groups().map(|same| same[0].0)))) {
        same.iter().for_each(|&(_, index)| found[index] = answer.clone());
    }
}
