//! C++ names: without parameters, and with lambdas as `scope::{lambda#1}`.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex_lite::Regex;

use super::bounded::BoundedString;
use super::fallback::leading_names;

/// Each attempt parses the symbol again.
const MAX_CUTS: usize = 48;

/// Compilers add to the mangling faster than demanglers follow. What they add, such as concepts, stands in
/// template arguments and parameters, so a symbol that cannot be read whole is read up to those.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    // Two small letters are an operator, which is too little to go by if the rest makes no sense.
    let may_have_tail = !symbol.strip_prefix("_Z")?.starts_with(|it: char| it.is_ascii_lowercase());
    let parsed =
        Symbol::with_tail(symbol.as_bytes()).ok().filter(|(_, tail)| tail.is_empty() || may_have_tail);
    let whole = parsed.and_then(|(parsed, _)| print(&parsed));
    let before_requires_clause = || {
        let mut cuts = symbol.match_indices('Q').take(MAX_CUTS);
        cuts.find_map(|(cut, _)| print(&Symbol::new(&symbol.as_bytes()[..cut]).ok()?))
    };
    Some(tidy(&whole.or_else(before_requires_clause).or_else(|| outline(symbol))?))
}

fn print(symbol: &Symbol<&[u8]>) -> Option<String> {
    let mut name = BoundedString::default();
    symbol.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type()).ok()?;
    Some(name.0)
}

fn outline(symbol: &str) -> Option<String> {
    // Each further `Z` says that the function is local to the one whose name follows.
    let rest = symbol.strip_prefix("_Z")?;
    let outer = rest.trim_start_matches('Z');
    let end = if outer.starts_with('N') { "E" } else { "" };
    let cuts: Vec<usize> = outer.match_indices('I').map(|(index, _)| index).take(MAX_CUTS).collect();
    let before_arguments = cuts.iter().rev().find_map(|&cut| {
        let name = print(&Symbol::new(format!("_Z{}{end}v", &outer[..cut]).as_bytes()).ok()?)?;
        Some(name + "<...>")
    });
    let mut name = before_arguments.or_else(|| leading_names(outer.trim_start_matches(['N', 'K', 'L'])))?;

    static LAMBDA: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"ENK?(?:Ul.*?E(\d*)_|\d+(\$_\d+))cl").ok());
    let mut lambdas = LAMBDA.as_ref()?.captures_iter(outer);
    for _ in 0..(rest.len() - outer.len()).min(MAX_CUTS) {
        name += &match lambdas.next().map(|found| (found.get(1), found.get(2))) {
            // The first has no number, and the second has 0.
            Some((Some(number), _)) => {
                format!("::{{lambda#{}}}", number.as_str().parse::<u32>().map_or(1, |it| u64::from(it) + 2))
            }
            Some((_, Some(clangs))) => format!("::{}::operator()()", clangs.as_str()),
            _ => "::{local}".to_owned(),
        };
    }
    Some(name.strip_suffix("()()").map_or(name.clone(), |start| format!("{start}()")))
}

fn tidy(name: &str) -> String {
    let name = name.split(" [clone ").next().unwrap_or(name);
    let name = name.strip_suffix(" const").unwrap_or(name);
    // The tag says which ABI the return type has, and DWARF's names lack it.
    let name = rewrite(name, "[abi:", |rest| Some((String::new(), rest.split_once(']')?.1)));
    // The demangler writes a literal's suffix before its operator.
    let name = rewrite(&name, "operator_", |rest| {
        let (suffix, rest) = rest.split_once("::operator \"\"")?;
        Some((format!("operator\"\"_{suffix}"), rest))
    });
    // clang's name for a lambda that cannot be seen from outside its file.
    let name = rewrite(&name, "$_", |rest| {
        let (number, rest) = rest.split_once("::operator()")?;
        Some((format!("{{lambda#{}}}", u64::from(number.parse::<u32>().ok()?) + 1), rest))
    });
    [
        ("}::operator()", "}"),
        ("{lambda()#", "{lambda#"),
        (") const::", ")::"),
        ("()::", "::"),
        ("::friend ", "::"),
        // An empty pack.
        (", >", ">"),
    ]
    .iter()
    .fold(name, |name, (from, to)| name.replace(from, to))
}

/// After each `opening`, `read` may give a replacement and the text that is left.
fn rewrite(mut text: &str, opening: &str, read: impl Fn(&str) -> Option<(String, &str)>) -> String {
    let mut result = String::new();
    while let Some((before, rest)) = text.split_once(opening) {
        let (replacement, rest) = read(rest).unwrap_or_else(|| (opening.to_owned(), rest));
        result += before;
        result += &replacement;
        text = rest;
    }
    result + text
}

#[cfg(test)]
mod tests {
    use crate::symbols::names::demangle;

    /// The symbols are gcc 12's and clang 19's.
    #[test]
    fn todays_manglings_are_read() {
        for (symbol, name) in [
            ("_ZN4shop4nameB5cxx11Ev", "shop::name"),
            ("_ZN4shop12_GLOBAL__N_16Ledger3addEv", "shop::(anonymous namespace)::Ledger::add"),
            ("_ZN4shopL6helperEi.__uniq.310114228931822347796777761197651180484", "shop::helper"),
            ("_ZN4shop5serveEi.resume", "shop::serve"),
            ("_ZN4shop5serveEPZNS_5serveEiE22_ZN4shop5serveEi.Frame.actor", "shop::serve"),
            ("_ZN4shop3bigIiQgtstT_Li2EEEvS1_", "shop::big<int>"),
            ("_ZN4shop4CartIiE3putEiQsr3stdE8integralIT_E", "shop::Cart<int>::put"),
            ("_ZN4shop4CartIiEF4swapERS1_S2_Qsr3stdE8integralIT_E", "shop::Cart<int>::swap"),
            ("_ZN4shop4CartIiED2EvQoontu24__has_trivial_destructorT_Entu4__okS1_E", "shop::Cart<int>::~Cart"),
            ("_ZN4shopli3_kgEy", "shop::operator\"\"_kg"),
            ("_ZN4shop4makeIiJEEEvv", "shop::make<int>"),
            ("_ZN4shop5fixedITnDaLi3EEEvv", "shop::fixed<3>"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn lambdas_are_numbered_within_their_function() {
        for (symbol, name) in [
            ("_ZZ15register_uploadvENKUlvE_clEv", "register_upload::{lambda#1}"),
            ("_ZZN4shop3runEiENKUliE3_clEi", "shop::run(int)::{lambda(int)#5}"),
            ("_ZZN4shop3runEiENK3$_1clIiEEDaT_", "shop::run(int)::{lambda#2}<int>"),
            ("_ZZZN4shop3runEiENK3$_3clEvENKUlvE_clEv", "shop::run(int)::{lambda#4}::{lambda#1}"),
            ("_ZZN4shop4CartclEvENKUlvE_clEv", "shop::Cart::operator()::{lambda#1}"),
            ("_ZNK4shop6globalMUlvE_clEv", "shop::global::{lambda#1}"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn what_cannot_be_read_whole_keeps_its_scope_and_name() {
        for (symbol, name) in [
            ("_ZN4shop3addITkSt8integraliEEvT_", "shop::add<...>"),
            ("_ZN4shop4CartIiEC2ITkSt8copyableiEET_", "shop::Cart<int>::Cart<...>"),
            ("_ZN4shop4CartIiEpLITkSt8integraliEERS1_T_", "shop::Cart<int>::operator+=<...>"),
            ("_ZZN4shop3addITkSt8integraliEEvT_ENKUlvE0_clEv", "shop::add<...>::{lambda#2}"),
            ("_ZZN4shop3addITkSt8integraliEEvT_ENK3$_0clEv", "shop::add<...>::{lambda#1}"),
            ("_ZZN4shop3addITkSt8integraliEEvT_EN5Guard4dropEv", "shop::add<...>::{local}"),
            ("_ZN4shop4Cart9trunc", "shop::Cart::..."),
            ("_Zork", "_Zork"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
