//! Turns what the linker and DWARF call a function into what a person calls it.

mod bounded;
mod cpp;
mod fallback;
mod rust;

pub(super) use self::rust::qualify;

/// Rust without hashes, C++ without parameters, and neither with the optimizer's suffixes, so that a
/// function has one name in every build.
pub(crate) fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let plain = without_clone_suffix(symbol);
    rust::demangle(symbol).or_else(|| cpp::demangle(plain)).unwrap_or_else(|| plain.to_owned())
}

pub(super) fn is_rust(symbol: &str) -> bool {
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
