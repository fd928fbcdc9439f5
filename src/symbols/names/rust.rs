//! Rust names, from symbols and from the short names that line tables keep.

use std::fmt::Write;

use super::bounded::BoundedString;
use super::fallback::leading_names;

const STANDARD_CRATES: [&str; 3] = ["std", "core", "alloc"];

/// Without hashes, and without the suffixes that LLVM adds to its copies of a function.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    let is_v0 = symbol.starts_with("_R");
    let mut ends = symbol.match_indices('.').map(|(index, _)| index).chain([symbol.len()]);
    let end = ends.find(|&end| is_v0 || has_hash(&symbol[..end]))?;
    let mut name = BoundedString::default();
    match rustc_demangle::try_demangle(&symbol[..end]) {
        Ok(parsed) if write!(name, "{parsed:#}").is_ok() => Some(name.0),
        _ if is_v0 => outline(symbol),
        _ => None,
    }
}

/// The older mangling is C++'s, with a hash as the last name.
fn has_hash(symbol: &str) -> bool {
    let hash =
        symbol.as_bytes().last_chunk::<20>().and_then(|end| end.strip_prefix(b"17h")?.strip_suffix(b"E"));
    hash.is_some_and(|hash| hash.iter().all(u8::is_ascii_hexdigit))
}

/// The path from the first crate that a v0 symbol names.
fn outline(symbol: &str) -> Option<String> {
    let (_, root) = symbol.split_once('C').filter(|(before, _)| before.contains('N'))?;
    leading_names(root.strip_prefix('s').map_or(Some(root), |hashed| Some(hashed.split_once('_')?.1))?)
}

/// `debug = "line-tables-only"` keeps only the last word of an inlined Rust function's name, such as
/// `poll<T>`. Its module is read from the file that it stands in, and so is its crate if that is certain.
pub(in crate::symbols) fn qualify(short_name: &str, file: &str) -> String {
    let Some(path) = file.strip_suffix(".rs") else { return short_name.to_owned() };
    let name = short_name.split_once('<').map_or(short_name, |(name, _)| name);
    let parts: Vec<&str> = path.split('/').collect();
    let source_dir = parts.iter().rposition(|&part| part == "src").filter(|&at| parts[..at] != ["", "usr"]);
    let in_source_dir = source_dir.map(|at| (crate_in(&parts[..at]), &parts[at + 1..]));
    // A few crates have no `src`.
    let in_crate_dir = || (1..parts.len()).find_map(|at| Some((Some(crate_in(&parts[..at])?), &parts[at..])));
    let found = in_source_dir.filter(|(_, module)| module.iter().skip(1).all(|part| !part.contains('.')));
    let (krate, module) = match found.or_else(in_crate_dir) {
        Some((_, ["bin", program, module @ ..])) => (Some(program.replace('-', "_")), module),
        Some(found) => found,
        None => return name.to_owned(),
    };
    let is_root = matches!(module, ["lib" | "main"]) && (krate.is_some() || !name.starts_with('{'));
    let module = if is_root || !module.iter().all(|part| is_identifier(part)) { &[] } else { module };
    let module = module.iter().copied().filter(|&part| part != "mod");
    krate.as_deref().into_iter().chain(module).chain([name]).collect::<Vec<_>>().join("::")
}

/// The crate whose directory this is, if the toolchain or a package manager put it there. A user's own
/// directory may have any name.
fn crate_in(dir: &[&str]) -> Option<String> {
    if let Some(at) = dir.iter().rposition(|&part| part == "library").filter(|&at| is_toolchain(&dir[..at])) {
        return Some(match dir[at + 1..] {
            // These are compiled into another crate.
            ["backtrace"] => "std::backtrace_rs".to_owned(),
            ["stdarch" | "portable-simd", "crates", name @ ("core_arch" | "core_simd")] => {
                format!("core::{name}")
            }
            [name] => name.replace('-', "_"),
            _ => return None,
        });
    }
    let name = match *dir {
        [.., "store", package] => without_version(package.split_once("-cargo-package-")?.1)?,
        [.., "git", "checkouts", repository, _revision] => repository.rsplit_once('-')?.0,
        [.., name] if is_in_git_checkout(dir) => name,
        [.., parent, name] if is_vendor_dir(parent) => without_version(name).unwrap_or(name),
        [.., "rust", "deps", name] => without_version(name)?,
        [.., name] if dir.iter().rev().skip(1).take(3).any(|part| holds_packages(part)) => {
            without_version(name)?
        }
        _ => return None,
    };
    Some(name.replace('-', "_"))
        .filter(|name| is_identifier(name) && !STANDARD_CRATES.contains(&name.as_str()))
}

/// rustup's `/rustc/HASH`, its `rust-src` component, and the unpacked `rustc-1.95.0-src` that nixpkgs and
/// distributions build from.
fn is_toolchain(dir: &[&str]) -> bool {
    match *dir {
        [.., "rustlib", "src", "rust"] => true,
        ["", "rustc", id] => {
            is_version(id) || id.len() >= 7 && id.bytes().all(|digit| digit.is_ascii_hexdigit())
        }
        [.., name] => {
            name.strip_prefix("rustc-").is_some_and(|rest| is_version(rest) || rest.ends_with("-src"))
        }
        [] => false,
    }
}

fn is_in_git_checkout(dir: &[&str]) -> bool {
    dir.windows(5).any(|parts| parts[..2] == ["git", "checkouts"])
}

fn is_vendor_dir(name: &str) -> bool {
    name == "vendor" || ["-vendor", "-vendor-dir", "-vendor.tar.gz"].iter().any(|end| name.ends_with(end))
}

/// Cargo's and Debian's registries, and the directories that crane fills with links.
fn holds_packages(name: &str) -> bool {
    matches!(name, "registry" | "cargo_registry")
        || name.starts_with("index.crates.io-")
        || ["-vendor-cargo-deps", "-vendor-registry", "-linkLockedDeps"].iter().any(|end| name.ends_with(end))
}

fn without_version(name: &str) -> Option<&str> {
    name.match_indices('-').find(|(index, _)| is_version(&name[index + 1..])).map(|(index, _)| &name[..index])
}

fn is_version(text: &str) -> bool {
    text.split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok())
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

#[cfg(test)]
mod tests {
    use super::qualify;
    use crate::symbols::names::demangle;

    const HASH: &str = "0c3k1hx5zq0wq1jv8m2y7d9f4l6n8p0r";

    #[test]
    fn both_manglings_lose_their_hashes_and_suffixes() {
        for symbol in [
            "_ZN4shop4cart3add17h0123456789abcdefE",
            "_ZN4shop4cart3add17h0123456789abcdefE.llvm.42",
            "_ZN4shop4cart3add17h0123456789abcdefE.1207",
            "_RNvNtCs1234abcd_4shop4cart3add",
            "_RNvNtCs1234abcd_4shop4cart3add.specialized.1",
        ] {
            assert_eq!(demangle(symbol), "shop::cart::add");
        }
        assert_eq!(demangle("_RINvNtCs1234abcd_4shop4cart3add~E"), "shop::cart::add::...");
        assert_eq!(demangle("_RC4_set_key"), "_RC4_set_key");
    }

    #[test]
    fn the_standard_library_is_known_from_every_toolchain() {
        for toolchain in [
            "/rustc/59807616e1fa2540724bfbac14d7976d7e4a3860",
            "/build/rustc-1.95.0-src",
            "/usr/src/rustc-1.63.0",
            "/builddir/build/BUILD/rustc-1.79.0-src",
            "/home/ci/.rustup/toolchains/stable/lib/rustlib/src/rust",
        ] {
            let file = format!("{toolchain}/library/alloc/src/raw_vec/mod.rs");
            assert_eq!(qualify("grow<u8>", &file), "alloc::raw_vec::grow", "{file}");
        }
    }

    #[test]
    fn a_dependency_is_known_wherever_it_was_put() {
        for dir in [
            "/home/ci/.cargo/registry/src/index.crates.io-1949cf8c6b5b557f/hyper-util-0.1.2",
            "/usr/share/cargo/registry/hyper-util-0.1.2",
            &format!("/nix/store/{HASH}-cargo-package-hyper-util-0.1.2"),
            &format!("/nix/store/{HASH}-vendor-cargo-deps/c19b7c6f/hyper-util-0.1.2-rc.1"),
            "/build/cargo-vendor-dir/hyper-util-0.1.2",
            "/app/vendor/hyper-util",
            "/rust/deps/hyper-util-0.1.2",
            "/home/ci/.cargo/git/checkouts/hyper-util-1a2b3c4d5e6f7a8b/9c0d1e2",
            "/home/ci/.cargo/git/checkouts/hyper-1a2b3c4d5e6f7a8b/9c0d1e2/crates/hyper-util",
        ] {
            assert_eq!(qualify("poll", &format!("{dir}/src/rt/io.rs")), "hyper_util::rt::io::poll", "{dir}");
        }
        assert_eq!(qualify("hash", "/c/registry/src/index.crates.io-1949/fnv-1.0.7/lib.rs"), "fnv::hash");
    }

    #[test]
    fn other_directories_name_no_crate() {
        for dir in [
            "/app/",
            "",
            "/home/me/library/core/",
            "/home/me/rustc/notes/library/core/",
            "/home/me/shop-0.1.0/",
            "/usr/src/app/",
            &format!("/nix/store/{HASH}-shop-0.1.0/"),
            "/c/git/checkouts/kit-1a2b3c4d5e6f7a8b/9c0d1e2/core/",
        ] {
            assert_eq!(qualify("add", &format!("{dir}src/cart.rs")), "cart::add", "{dir}");
        }
    }

    #[test]
    fn only_what_can_be_a_module_is_taken_for_one() {
        for (short, file, full) in [
            ("add", "/app/src/main.rs", "add"),
            ("{async_fn#0}", "/app/src/main.rs", "main::{async_fn#0}"),
            ("add", "/app/src/bin/load-test.rs", "load_test::add"),
            ("add<u8>", "/usr/src/app/tests/cart.rs", "add"),
            ("add", "/home/me/src/my-shop/tests/cart.rs", "add"),
            ("operator<<", "/app/src/cart.cc", "operator<<"),
        ] {
            assert_eq!(qualify(short, file), full);
        }
    }
}
