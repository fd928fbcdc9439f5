//! Turns what the linker and DWARF call a function into what a person calls it.

mod cpp;
mod rust;

use std::fmt;

pub(super) use self::rust::qualify;

/// A symbol refers back to its own parts, so a short one can stand for a name of gigabytes.
const MAX_NAME_BYTES: usize = 64 << 10;

/// Fails rather than grow beyond [`MAX_NAME_BYTES`].
#[derive(Default)]
struct Bounded(String);

/// Rust without hashes, C++ without parameters, and neither with the optimizer's suffixes, so that a
/// function has one name in every build.
pub(crate) fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let plain = without_clone_suffix(symbol);
    rust::demangle(symbol).or_else(|| cpp::demangle(plain)).unwrap_or_else(|| plain.to_owned())
}

pub(crate) fn is_rust(symbol: &str) -> bool {
    rust::demangle(symbol).is_some()
}

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// Go's names have dots of their own, as in `main.coldStart`.
fn without_clone_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 9] =
        ["llvm", "cold", "part", "isra", "constprop", "lto_priv", "localalias", "__uniq", "specialized"];
    let is_suffix = |rest: &str| match rest.split_once('.') {
        Some((word, after)) => {
            let next = after.split('.').next().unwrap_or_default();
            SUFFIXES.contains(&word)
                && (SUFFIXES.contains(&next) || next.starts_with(|it: char| it.is_ascii_digit()))
        }
        None => matches!(rest, "cold" | "localalias"),
    };
    name.match_indices('.')
        .find(|(index, _)| is_suffix(&name[index + 1..]))
        .map_or(name, |(index, _)| &name[..index])
}

/// The last resort for either mangling: the names at the start of `mangled`, each of which follows its length.
fn leading_names(mut mangled: &str) -> Option<String> {
    let mut names = Vec::new();
    loop {
        let rest = mangled.trim_start_matches(|it: char| it.is_ascii_digit());
        let length = mangled[..mangled.len() - rest.len()].parse().ok().filter(|&length| length > 0);
        let Some((name, rest)) = length.and_then(|length| rest.split_at_checked(length)) else { break };
        names.push(name);
        mangled = rest;
    }
    (!names.is_empty()).then(|| names.join("::") + "::...")
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_one_name_in_every_build() {
        assert_eq!(demangle("_ZN4shop4Cart3addEi.cold"), "shop::Cart::add");
        assert_eq!(demangle("_Znwm@GLIBCXX_3.4"), "operator new");
        for symbol in ["load", "load.constprop.0", "load.part.0.cold", "load.cold", "load.__uniq.3101.llvm.7"]
        {
            assert_eq!(demangle(symbol), "load");
        }
        assert_eq!(demangle("main.coldStart"), "main.coldStart");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut_short() {
        let pairs = (1..30)
            .map(|n| format!("S0_IS{0}_S{0}_E", char::from_digit(n, 36).unwrap().to_ascii_uppercase()));
        assert_eq!(demangle(&format!("_Z3addI4PairIiiE{}Evv", pairs.collect::<String>())), "add<...>");
    }
}
