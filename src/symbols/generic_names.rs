//! Names functions together with their type arguments, which Rust's older symbols leave out.

use super::ModuleFiles;
use super::dwarf::{self, Naming};
use super::file::ElfFile;
use super::lookup_budget::LookupBudget;
use super::resolve::BYTES_PER_ADDRESS;
use super::symbol_table::SymbolKind;
use super::symbolizer::MIN_DWARF_BYTES;
use super::variables::symbol_names;
use crate::profile::LinkAddress;

#[derive(Clone, Default)]
pub(super) struct Function {
    /// Demangled.
    pub(super) symbol: Option<String>,
    /// From the address to the function's end.
    pub(super) bytes_left: u64,
    /// DWARF's own names, innermost first. None if it has no entry for the function.
    pub(super) frames: Vec<String>,
}

/// The function at each of the sorted `addresses`.
pub(super) fn functions_at(
    files: &ModuleFiles,
    addresses: &[LinkAddress],
    budget: &LookupBudget,
) -> Vec<Function> {
    let function = |(symbol, bytes_left)| Function { symbol: Some(symbol), bytes_left, frames: Vec::new() };
    let symbols = symbol_names(files, SymbolKind::Function, addresses, budget);
    let mut functions =
        Vec::from_iter(symbols.into_iter().map(|found| found.map(function).unwrap_or_default()));
    let Some(debug) = files.dwarf().filter(|_| budget.total() as u64 >= MIN_DWARF_BYTES) else {
        return functions;
    };

    let (batch, mut reservation) = (budget.total() / BYTES_PER_ADDRESS, budget.reserve());
    let mut add_frames = |file: &ElfFile, supplement: Option<&ElfFile>| {
        addresses.chunks(batch).zip(functions.chunks_mut(batch)).try_for_each(|(addresses, functions)| {
            dwarf::frames_at(
                (file, &debug.path),
                supplement,
                addresses,
                Naming::Own,
                budget,
                |index, found| {
                    let names = || found.iter().filter_map(|frame| Some(frame.function.as_ref()?.text()));
                    reservation.grow(names().map(|name| name.len() + size_of::<String>()).sum())?;
                    functions[index].frames = names().map(str::to_owned).collect();
                    Ok(())
                },
            )
        })
    };
    // The inner error is that the budget ran out, and what was found until then is sound.
    let outcome = debug.read(|file| match &files.supplement {
        Some(supplement) => supplement.read(|supplement| add_frames(file, Some(supplement))),
        None => Ok(add_frames(file, None)),
    });
    if !matches!(outcome, Ok(Ok(_))) {
        functions.iter_mut().for_each(|function| function.frames.clear());
    }
    functions
}
