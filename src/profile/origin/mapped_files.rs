//! Classifies a mapped file: the C library, an installed package, or part of the program.

use super::kind::Origin;
use crate::profile::Mapping;

const C_LIBRARIES: &[&str] = &[
    "libc",
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libresolv",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libgcc_s",
];
/// Each package has a directory of its own under these.
const STORES: &[&str] = &["/nix/store/", "/gnu/store/"];
/// Packages share these.
const SYSTEM_DIRS: &[&str] = &[
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/libexec/",
    "/usr/bin/",
    "/usr/sbin/",
    "/lib/",
    "/lib64/",
    "/bin/",
    "/sbin/",
];
const PACKAGE_DIRS: &[&str] =
    &["site-packages", "dist-packages", "node_modules", "gems", ".conan", ".conan2"];

/// For each mapping: the highest origin that code in it can have.
pub(super) fn classify_all(mappings: &[Mapping]) -> Vec<Origin> {
    let is_program = |mapping: &&Mapping| mapping.path.starts_with('/') && library_name(mapping).is_none();
    let program = mappings.iter().find(is_program);
    mappings.iter().map(|mapping| classify(mapping, program)).collect()
}

pub(super) fn classify(mapping: &Mapping, program: Option<&Mapping>) -> Origin {
    let Some(name) = library_name(mapping) else {
        return if mapping.path == "[vdso]" { Origin::Standard } else { Origin::Application };
    };
    if C_LIBRARIES.contains(&name)
        || name == "ld"
        || name.starts_with("ld-linux")
        || name.starts_with("ld-musl")
    {
        return Origin::Standard;
    }
    let is_packaged =
        is_installed(&mapping.path) || mapping.path.split('/').any(|dir| PACKAGE_DIRS.contains(&dir));
    // The whole of node is libnode.so, and PostgreSQL's modules lie beside its programs.
    let is_part_of = |program: &Mapping| {
        let package = package_dir(&program.path);
        name.strip_prefix("lib").is_some_and(|name| name == without_version(program.file_name()))
            || package.is_some() && package == package_dir(&mapping.path)
    };
    if is_packaged && !program.is_some_and(is_part_of) { Origin::Dependency } else { Origin::Application }
}

/// `libc` of `libc.so.6` and of `libc-2.31.so`. `None` for a program.
pub(in crate::profile) fn library_name(mapping: &Mapping) -> Option<&str> {
    let file = mapping.file_name();
    let name = file.split_once(".so.").map(|(name, _)| name);
    name.or(file.strip_suffix(".so")).or(file.strip_suffix(".node")).map(without_version)
}

fn without_version(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// Whether a package manager put the file there.
pub(crate) fn is_installed(path: &str) -> bool {
    STORES.iter().chain(SYSTEM_DIRS).any(|dir| path.starts_with(dir))
}

/// The directory that holds one package's files and no other's.
fn package_dir(path: &str) -> Option<&str> {
    let inside = STORES.iter().chain(SYSTEM_DIRS).find_map(|dir| path.strip_prefix(dir))?;
    let (dir, rest) = inside.split_once('/')?;
    // Debian's `/usr/lib/x86_64-linux-gnu` is everybody's.
    if dir.contains("-linux-") && !STORES.iter().any(|store| path.starts_with(store)) {
        return rest.split_once('/').map(|(dir, _)| dir);
    }
    Some(dir)
}
