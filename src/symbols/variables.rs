//! Names statics and thread-locals, from a module's symbol table.

use super::lookup_budget::LookupBudget;
use super::symbol_table::{self, SymbolKind, SymbolTable};
use super::{ModuleFiles, names};
use crate::profile::LinkAddress;

/// The variable at each of the sorted `addresses`.
pub(super) fn variables_at(
    files: &ModuleFiles,
    kind: SymbolKind,
    addresses: &[LinkAddress],
    budget: &LookupBudget,
) -> Vec<Option<String>> {
    let name = |(symbol, _): (String, u64)| Some(tidy(&symbol)?.to_owned());
    symbol_names(files, kind, addresses, budget).into_iter().map(|found| name(found?)).collect()
}

/// For each of the sorted `addresses`, its demangled symbol and how many bytes of that are left. Once `budget` is
/// spent, there are no more.
pub(super) fn symbol_names(
    files: &ModuleFiles,
    kind: SymbolKind,
    addresses: &[LinkAddress],
    budget: &LookupBudget,
) -> Vec<Option<(String, u64)>> {
    let read = |file: &_| {
        let tables = SymbolTable::all_of(file, budget);
        let symbols = symbol_table::symbols_at(&tables, kind, addresses);
        let key = |index: usize| symbols[index].map(|(table, symbol)| (table, symbol.name, symbol.address));
        let mut order: Vec<usize> = (0..addresses.len()).collect();
        order.sort_unstable_by_key(|&index| key(index));
        let (mut found, mut reservation) = (vec![None; addresses.len()], budget.reserve());
        for same in order.chunk_by(|&a, &b| key(a) == key(b)) {
            let Some((table, symbol)) = symbols[same[0]] else { continue };
            let Ok(name) = tables[table].name(symbol.name).map(|name| names::demangle(&name)) else {
                continue;
            };
            if reservation.grow(name.len().saturating_mul(same.len())).is_err() {
                break;
            }
            for &index in same {
                let left = symbol.address.saturating_add(symbol.size).bytes_after(addresses[index]);
                found[index] = Some((name.clone(), left.unwrap_or(0)));
            }
        }
        found
    };
    files.symbol_table().read(read).unwrap_or_else(|_| vec![None; addresses.len()])
}

/// The name as it stands in the source. `None` if the compiler made the variable up.
fn tidy(mut name: &str) -> Option<&str> {
    // The optimizer numbers the fields that it takes apart, and gcc a function's statics.
    while let Some((rest, _)) = name.rsplit_once('.').filter(|(_, number)| number.parse::<u64>().is_ok()) {
        name = rest;
    }
    let lazy = name
        .strip_suffix("::deref::__stability::LAZY")
        .and_then(|it| it.strip_prefix('<')?.split_once(" as "));
    if let Some((own, _)) = lazy {
        return Some(own);
    }
    let is_generated = |part: &str| part.starts_with('{') || part == "__getit";
    if let Some((mut rest, "VAL" | "__RUST_STD_INTERNAL_VAL" | "__KEY")) = name.rsplit_once("::") {
        while let Some((outer, _)) = rest.rsplit_once("::").filter(|(_, part)| is_generated(part)) {
            (rest, name) = (outer, outer);
        }
    }
    Some(name).filter(|name| !name.is_empty() && !name.starts_with(".L"))
}

#[cfg(test)]
mod tests {
    use super::tidy;

    #[test]
    fn what_macros_and_compilers_add_is_dropped() {
        for name in [
            "shop::CARTS",
            "shop::CARTS.0.1",
            "<shop::CARTS as core::ops::deref::Deref>::deref::__stability::LAZY",
            "shop::CARTS::{{constant}}::{{closure}}::VAL",
            "shop::CARTS::{K#0}::{closure#1}::__RUST_STD_INTERNAL_VAL",
            "shop::CARTS::__getit::__KEY",
        ] {
            assert_eq!(tidy(name), Some("shop::CARTS"), "{name}");
        }
        assert_eq!((tidy("shop::VAL"), tidy(".L_MergedGlobals.7")), (Some("shop::VAL"), None));
    }
}
