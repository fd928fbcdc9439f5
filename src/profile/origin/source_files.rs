//! Classifies a source file: standard library, dependency or application. Paths are matched by whole
//! directories, in the layouts that build tools make. Directories that a file shares with the program's
//! `main` are ignored.

use super::crates::{is_in_standard_package, is_well_known};
use super::kind::Origin;
use crate::profile::Frame;

/// Holds one directory for each dependency.
const VENDOR_DIRS: &[&str] = &[
    "vendor",
    "vendored",
    "cargo-vendor-dir",
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "_deps",
    "node_modules",
    "site-packages",
    "vcpkg_installed",
    ".conan",
    ".conan2",
];
/// Also vendor directories, but only beside the program's own sources: anybody may have such a directory
/// higher up.
const SIBLING_VENDOR_DIRS: &[&str] = &["deps", "external", "extern", "subprojects"];
const GLIBC_DIRS: &[&str] = &["sysdeps", "nptl", "csu", "libio", "stdio-common"];

/// `main_file` is empty when unknown. `toolchains` are what [`toolchain_of`] found in other files.
pub(super) fn classify(frame: &Frame, main_file: &str, toolchains: &[&str]) -> Origin {
    let file = &*frame.file;
    let dirs = dirs_of(file);
    let shared = dirs.iter().zip(dirs_of(main_file)).take_while(|(own, main)| *own == main).count();
    let is_main_dir = shared > 1 && shared == dirs_of(main_file).len();
    let is_under = |toolchain: &&str| file.strip_prefix(toolchain).is_some_and(|rest| rest.starts_with('/'));
    if !is_main_dir
        && (is_rust_standard(file, &dirs) || toolchains.iter().any(is_under) || is_standard(frame, &dirs))
    {
        Origin::Standard
    } else if package_at(file, &dirs, shared, !main_file.is_empty()).is_some() {
        Origin::Dependency
    } else {
        Origin::Application
    }
}

/// The directory that a Rust compiler's sources were in, if `file` is surely one of them. Each distribution
/// has its own.
pub(super) fn toolchain_of(file: &str) -> Option<&str> {
    let (root, _) =
        file.split_once("/library/alloc/src/").or_else(|| file.split_once("/library/std/src/"))?;
    // A remapped root may be that of everything else too.
    (root.matches('/').count() > 1 || root.contains("rust")).then_some(root)
}

/// The crate that a file of a Rust dependency belongs to, by Cargo's habit of naming it after its package.
pub(crate) fn dependency_crate(file: &str) -> Option<String> {
    let dirs = dirs_of(file);
    let package = package_at(file, &dirs, 0, false).filter(|_| file.ends_with(".rs"))?;
    let src = dirs.iter().rposition(|dir| *dir == "src").filter(|src| *src > package);
    // A checkout is `NAME-HASH/REVISION`, with its crate at the top or in a directory further down.
    let is_checkout = dirs[..package].ends_with(&["checkouts"]);
    let name = match src {
        Some(src) if is_checkout && src > package + 2 => dirs[src - 1],
        _ if is_checkout => dirs[package].rsplit_once('-')?.0,
        _ => package_name(dirs[package]),
    };
    Some(name.replace('-', "_"))
}

/// For people: a dependency's file from its package on, and the standard library's from `library/`.
pub(crate) fn short_path(location: &str) -> &str {
    let file = location.rsplit_once(':').map_or(location, |(file, _)| file);
    let dirs = dirs_of(file);
    let from = |index: usize| &location[dirs[..index].iter().map(|dir| dir.len() + 1).sum::<usize>()..];
    if is_rust_standard(file, &dirs) {
        return dirs.iter().rposition(|dir| matches!(*dir, "library" | "deps")).map_or(location, from);
    }
    let is_cached =
        |package: &usize| dirs[..*package].contains(&"registry") || file.starts_with("/nix/store/");
    let package = package_at(file, &dirs, 0, false).filter(is_cached).map(from);
    package.map_or(location, |path| path.split_once("-cargo-package-").map_or(path, |(_, rest)| rest))
}

/// `cart.rs:7`, or `cart/mod.rs:7`: enough to tell the file, if that fits a headline.
pub(crate) fn end_of_path(location: &str) -> Option<&str> {
    const MAX_LENGTH: usize = 32;
    let mut ends = location.rmatch_indices('/').map(|(at, _)| &location[at + 1..]).chain([location]);
    let end = ends.find(|end| !["mod.rs", "lib.rs", "src/"].iter().any(|common| end.starts_with(common)));
    end.or(location.rsplit('/').next()).filter(|end| end.chars().count() <= MAX_LENGTH)
}

fn dirs_of(file: &str) -> Vec<&str> {
    let mut dirs: Vec<&str> = file.split(['/', '\\']).collect();
    dirs.pop();
    dirs
}

fn is_rust_standard(file: &str, dirs: &[&str]) -> bool {
    let is_toolchain = |dir: &&str| matches!(*dir, "rustc" | "rustlib") || dir.starts_with("rustc-");
    let in_library = dirs.windows(3).enumerate().any(|(at, three)| match three {
        ["library", "alloc" | "std", "src"] => true,
        ["library", ..] => dirs[..at].iter().any(is_toolchain) || at == 0 && three[1] == "core",
        _ => false,
    });
    let is_hash = |dir: &str| dir.len() == 40 && dir.bytes().all(|byte| byte.is_ascii_hexdigit());
    file.ends_with(".rs") && (in_library || matches!(dirs, ["", "rustc", hash, ..] if is_hash(hash)))
        || file.starts_with("/rust/deps/")
}

/// Whether the file is in the standard library of C, C++ or Go.
fn is_standard(frame: &Frame, dirs: &[&str]) -> bool {
    if frame.file.ends_with(".go") || frame.file.ends_with(".s") {
        return is_in_standard_package(&frame.function);
    }
    let is_glibc = || {
        let first = dirs.iter().find(|dir| !matches!(**dir, "." | ".."));
        first.is_some_and(|dir| GLIBC_DIRS.contains(dir))
            || dirs.iter().any(|dir| dir.starts_with("glibc-2."))
    };
    !frame.file.ends_with(".rs") && (dirs.windows(2).any(|pair| pair == ["include", "c++"]) || is_glibc())
}

/// Which of `dirs` is a dependency's package. The first `shared` lead to the program's `main` too.
fn package_at(file: &str, dirs: &[&str], shared: usize, is_main_known: bool) -> Option<usize> {
    let is_rust = file.ends_with(".rs");
    // What follows a crate's `src` are its modules, which may be called anything.
    let end = dirs
        .iter()
        .rposition(|dir| *dir == "src")
        .filter(|src| is_rust && !dirs[..*src].ends_with(&["registry"]));
    let dirs = &dirs[..end.unwrap_or(dirs.len())];
    let is_beside_main = |at: usize| {
        let has_own_root = is_main_known && (shared > 1 || !file.starts_with('/'));
        has_own_root && dirs[shared..at].iter().all(|dir| matches!(*dir, "." | ".."))
    };
    (shared.min(dirs.len())..dirs.len()).find(|&at| {
        let (dir, above) = (dirs[at], &dirs[..at]);
        let is_versioned = package_name(dir) != dir;
        let parent = above.last().copied().unwrap_or_default();
        match above {
            [.., "registry", "src", _] | [.., "cargo", "registry"] if dir != "src" => true,
            [.., "git", "checkouts"] => true,
            [.., "nix" | "gnu", "store"] if dir.contains("-cargo-package-") || dir.contains("-cargo-git") => {
                true
            }
            // What a build script made for a crate that wraps a C library.
            [.., "build"] if dir.contains("-sys-") && dirs.get(at + 1) == Some(&"out") => true,
            // `cargo vendor` writes to the workspace's root. A `vendor` further down holds the user's own crates.
            _ if VENDOR_DIRS.contains(&parent) && at > shared => {
                !is_rust || shared <= 1 || is_versioned || at == shared + 1 || parent != "vendor"
            }
            _ if is_rust && is_odd_vendor_dir(above) && is_well_known(&dir.replace('-', "_")) => true,
            _ if SIBLING_VENDOR_DIRS.contains(&parent) && at > shared && is_beside_main(at - 1) => true,
            _ if is_rust => {
                let is_vendored =
                    above.iter().any(|dir| dir.ends_with("-vendor") || dir.contains("-vendor-cargo-"));
                is_versioned && (is_vendored || is_main_known && at + 1 == dirs.len() || at == 0)
            }
            // Go's module cache, and installed headers.
            _ => {
                dir.contains("@v")
                    || dir == "include"
                        && matches!(above, ["", "usr"] | ["", "usr", "local"] | ["", _, "store", _])
            }
        }
    })
}

/// `cargo vendor` takes any name, but so may the user's own directories.
fn is_odd_vendor_dir(dirs: &[&str]) -> bool {
    dirs.iter().rev().take(2).any(|dir| *dir == ".cargo" || dir.to_ascii_lowercase().contains("vendor"))
}

/// `hyper-util` of `hyper-util-0.1.2` and of Nix's `HASH-cargo-package-hyper-util-0.1.2`.
fn package_name(dir: &str) -> &str {
    let name = dir.split_once("-cargo-package-").map_or(dir, |(_, name)| name);
    let is_version = |text: &str| {
        text.splitn(3, '.').filter(|part| part.starts_with(|c: char| c.is_ascii_digit())).count() == 3
            && text.split('.').next().is_some_and(|major| major.parse::<u64>().is_ok())
    };
    name.match_indices('-').find(|(at, _)| is_version(&name[at + 1..])).map_or(name, |(at, _)| &name[..at])
}
