//! Turns what the linker and DWARF call a function into what a person calls it.

use cpp_demangle::DemangleOptions;

/// Rust without hashes, C++ without parameters, and neither with the optimizer's suffixes, so that a
/// function has one name in every build.
pub(crate) fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let name = format!("{rust:#}");
        return without_clone_suffix(&name).to_owned();
    }
    let symbol = without_clone_suffix(symbol.split('@').next().unwrap_or(symbol));
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    symbol.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| symbol.to_owned())
}

/// Gives the names that other tools wrote the form that ours have, so that they compare.
#[cfg(feature = "cli")]
pub(super) fn normalize(profile: &mut crate::profile::Profile) {
    let mut tidied = hashbrown::HashMap::new();
    for location in &mut profile.locations {
        if location
            .frames
            .iter()
            .any(|frame| is_mangled(&frame.function) || bare(&frame.function) != &*frame.function)
        {
            for frame in std::sync::Arc::make_mut(&mut location.frames) {
                let tidy = tidied.entry(frame.function.clone()).or_insert_with_key(|name| match bare(name) {
                    name if is_mangled(name) => std::sync::Arc::<str>::from(demangle(name)),
                    name => name.into(),
                });
                frame.function = tidy.clone();
            }
        }
    }
}

/// Without jeprof's `[inline]` and `<address>`, and without Rust's hash.
#[cfg(feature = "cli")]
fn bare(name: &str) -> &str {
    fn before_hex<'a>(name: &'a str, opening: &str, closing: &str) -> Option<&'a str> {
        let name = name.strip_suffix(closing)?;
        let (name, digits) = name.split_at_checked(name.len().checked_sub(16)?)?;
        name.strip_suffix(opening).filter(|_| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }
    let short = name.strip_suffix("[inline]").unwrap_or(name);
    let short = before_hex(short, "<", ">").unwrap_or(short);
    Some(before_hex(short, "::h", "").unwrap_or(short)).filter(|short| !short.is_empty()).unwrap_or(name)
}

/// Rust's older mangling is C++'s with a hash at the end.
pub(super) fn is_rust(symbol: &str) -> bool {
    rustc_demangle::try_demangle(symbol)
        .is_ok_and(|name| symbol.starts_with("_R") || format!("{name}") != format!("{name:#}"))
}

pub(super) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

fn without_clone_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 7] =
        [".llvm.", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".localalias"];
    &name[..SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

/// `debug = "line-tables-only"` keeps only the last word of an inlined Rust function's name, such as
/// `poll<T>`. Its module is read from the file that it stands in.
pub(super) fn qualify(short_name: &str, file: &str) -> String {
    // `--remap-path-prefix` may leave nothing before `src/`.
    let file = format!("/{file}");
    let Some((crate_dir, module)) = file.strip_suffix(".rs").and_then(|path| path.rsplit_once("/src/"))
    else {
        return short_name.to_owned();
    };
    let name = short_name.split_once('<').map_or(short_name, |(name, _)| name);
    let mut path: Vec<String> = crate_name(crate_dir).into_iter().collect();
    let is_root = matches!(module, "lib" | "main");
    if !is_root || (path.is_empty() && name.starts_with('{')) {
        path.extend(module.split('/').filter(|part| *part != "mod").map(str::to_owned));
    }
    path.push(name.to_owned());
    path.join("::")
}

/// Only the standard library's and a registry's directories are sure to be named after their crate.
fn crate_name(crate_dir: &str) -> Option<String> {
    let (parent, dir) = crate_dir.rsplit_once('/')?;
    if parent.ends_with("library") {
        return Some(dir.to_owned());
    }
    let is_version = |text: &str| text.split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok());
    let name = match dir.match_indices('-').find(|(index, _)| is_version(&dir[index + 1..])) {
        Some((index, _)) => &dir[..index],
        None if parent.ends_with("vendor") => dir,
        None => return None,
    };
    Some(name.replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_one_name_in_every_build() {
        assert_eq!(demangle("_ZN4shop4cart3add17h0123456789abcdefE.llvm.42"), "shop::cart::add");
        assert_eq!(demangle("_ZN4shop4Cart3addEi.cold"), "shop::Cart::add");
        assert_eq!(demangle("_Znwm"), "operator new");
        assert_eq!(demangle("load.constprop.0"), "load");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn short_names_gain_their_module() {
        for (short, file, full) in [
            ("grow<u8>", "/rustc/abc/library/alloc/src/raw_vec/mod.rs", "alloc::raw_vec::grow"),
            ("poll", "/c/registry/src/i/hyper-util-0.1.2/src/rt/io.rs", "hyper_util::rt::io::poll"),
            ("add", "/app/src/cart.rs", "cart::add"),
            ("add", "src/cart.rs", "cart::add"),
            ("add", "/app/src/main.rs", "add"),
            ("{async_fn#0}", "/app/src/main.rs", "main::{async_fn#0}"),
            ("operator<<", "/app/src/cart.cc", "operator<<"),
        ] {
            assert_eq!(qualify(short, file), full);
        }
    }
}
