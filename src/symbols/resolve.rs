//! Resolves a batch of addresses in one module. Nothing that it reads outlives the call.

use std::sync::Arc;

use hashbrown::HashSet;

use super::dwarf::{self, Name, Naming, RawFrame};
use super::file::ElfFile;
use super::lookup_budget::{LookupBudget, Reservation};
use super::symbol_table::{self, SymbolKind, SymbolTable};
use super::{ModuleFiles, names};
use crate::error::Result;
use crate::profile::{Frame, LinkAddress};

/// A generous estimate of the memory for one address while DWARF is read. Addresses beyond the budget go in
/// further batches.
pub(super) const BYTES_PER_ADDRESS: usize = 4 << 10;

/// Lets every frame share one copy of its function's and its file's name.
#[derive(Default)]
pub(crate) struct StringPool(HashSet<Arc<str>>);

impl StringPool {
    fn share(&mut self, text: &str) -> Arc<str> {
        self.0.get_or_insert_with(text, |text| text.into()).clone()
    }

    fn share_within(&mut self, text: &str, reservation: &mut Reservation) -> gimli::Result<Arc<str>> {
        if !self.0.contains(text) {
            reservation.grow(text.len() + 4 * size_of::<Arc<str>>())?;
        }
        Ok(self.share(text))
    }
}

/// The frames at each of the sorted `addresses`, innermost first; none where no symbol's range holds it.
///
/// If `budget` runs out, the remaining addresses get symbols without lines. [`LookupBudget::limit_hit`] then
/// says why.
pub(crate) fn resolve(
    files: &ModuleFiles,
    addresses: &[LinkAddress],
    budget: &LookupBudget,
    strings: &mut StringPool,
) -> Result<Vec<Arc<[Frame]>>> {
    let mut frames = files.symbol_table().read(|file| symbol_frames(file, addresses, budget, strings))?;
    let Some(debug) = files.dwarf().filter(|_| budget.limit_hit().is_none()) else { return Ok(frames) };
    // Code that is in no symbol's range is padding, or was made by the linker.
    let is_wanted = |&index: &usize| !frames[index].is_empty() || !files.symbol_table().has_symbol_table;
    let wanted: Vec<usize> = (0..addresses.len()).filter(is_wanted).collect();

    let mut reservation = budget.reserve();
    let mut add_lines = |file: &ElfFile, supplement: Option<&ElfFile>| {
        wanted.chunks((budget.total() / BYTES_PER_ADDRESS).max(1)).try_for_each(|batch| {
            let addresses: Vec<LinkAddress> = batch.iter().map(|&index| addresses[index]).collect();
            dwarf::frames_at(
                (file, &debug.path),
                supplement,
                &addresses,
                Naming::Whole,
                budget,
                |index, found| {
                    let frames = &mut frames[batch[index]];
                    if !found.is_empty() {
                        *frames = combine(frames.first(), &found, strings, &mut reservation)?;
                    }
                    Ok(())
                },
            )
        })
    };
    // Its only error is that the budget ran out.
    let _ = debug.read(|file| match &files.supplement {
        Some(supplement) => supplement.read(|supplement| add_lines(file, Some(supplement))),
        None => Ok(add_lines(file, None)),
    })??;
    Ok(frames)
}

fn symbol_frames(
    file: &ElfFile,
    addresses: &[LinkAddress],
    budget: &LookupBudget,
    strings: &mut StringPool,
) -> Vec<Arc<[Frame]>> {
    let tables = SymbolTable::all_of(file, budget);
    let functions = symbol_table::symbols_at(&tables, SymbolKind::Function, addresses);
    let functions =
        Vec::from_iter(functions.into_iter().map(|found| found.map(|(table, it)| (table, it.name))));
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_unstable_by_key(|&index| functions[index]);
    let mut frames = vec![Arc::<[Frame]>::default(); addresses.len()];
    for same in order.chunk_by(|&a, &b| functions[a] == functions[b]) {
        let symbol = functions[same[0]].and_then(|(table, name)| tables[table].name(name).ok());
        let Some(name) = symbol.map(|symbol| names::demangle(&symbol)).filter(|name| !name.is_empty()) else {
            continue;
        };
        let named = Arc::<[Frame]>::from([Frame {
            function: strings.share(&name),
            file: strings.share(""),
            line: 0,
        }]);
        same.iter().for_each(|&index| frames[index] = named.clone());
    }
    frames
}

fn combine(
    symbol: Option<&Frame>,
    found: &[RawFrame],
    strings: &mut StringPool,
    reservation: &mut Reservation,
) -> gimli::Result<Arc<[Frame]>> {
    reservation.grow((found.len() + 1) * size_of::<Frame>())?;
    let mut frames = Vec::with_capacity(found.len());
    for (index, frame) in found.iter().enumerate() {
        let file = frame.file.as_deref().unwrap_or_default();
        let function = match (&frame.function, symbol.filter(|_| index + 1 == found.len())) {
            // A lambda keeps one number, whether or not it was inlined.
            (Some(Name::Scoped(name)), _) if name.contains("{lambda#") => {
                strings.share_within(name, reservation)?
            }
            // rustc merges functions with the same code under all their symbols, and DWARF describes one of them.
            (Some(name), Some(symbol))
                if file.ends_with(".rs") && !may_be_symbol_of(&symbol.function, name.text()) =>
            {
                let text =
                    if let Name::Bare(name) = name { &names::qualify(name, file) } else { name.text() };
                strings.share_within(text, reservation)?
            }
            // The symbol table has the outermost function's whole name, which DWARF may not.
            (_, Some(symbol)) => symbol.function.clone(),
            (Some(Name::Bare(name)), _) => strings.share_within(&names::qualify(name, file), reservation)?,
            (Some(name), _) => strings.share_within(name.text(), reservation)?,
            (None, None) => continue,
        };
        if !function.is_empty() {
            frames.push(Frame { function, file: strings.share_within(file, reservation)?, line: frame.line });
        }
    }
    Ok(frames.into())
}

/// Closures and generic arguments are spelled differently in the two, so only a plain last word can tell.
fn may_be_symbol_of(symbol: &str, name: &str) -> bool {
    let word = name.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or_default();
    word.starts_with('{') || symbol.contains(word) || !symbol.contains("::")
}
