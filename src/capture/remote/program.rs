//! Tells from a program's file whether the agent can be loaded into it, and what it would see there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use memchr::memmem;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, ReadCache};

use super::blind_spots::GO_ALLOCATOR;
use super::preload::AGENT_WITH_JEMALLOC;
use super::protocol::Exec;
use crate::error::{Error, Result};
use crate::symbols::{Parsed, loader_of, needed_libraries};
use crate::sys::launch;

const THIS_ARCHITECTURE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };
/// The kernel's limit on scripts that are run by scripts.
const MAX_INTERPRETERS: usize = 5;
/// Libraries that replace malloc.
const OTHER_ALLOCATORS: [&str; 9] = [
    "libtcmalloc",
    "libmimalloc",
    "libsnmalloc",
    "libhardened_malloc",
    "libtbbmalloc_proxy",
    "libasan",
    "libhwasan",
    "liblsan",
    "libtsan",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allocator {
    /// The C library's, which ours replaces.
    System,
    /// Its own shared or exported jemalloc, which it keeps.
    Jemalloc,
    /// It has this built in, and only what goes to the C library's beside it can be seen.
    Private(&'static str),
}

/// An error is a reason not to load the agent, and completes a sentence about the program.
pub(super) fn inspect(file: &Path, exec: &Exec) -> Result<Allocator> {
    let mut file = file.to_owned();
    for _ in 0..MAX_INTERPRETERS {
        match interpreter_of(&file).map_err(|cause| unreadable(&file, &cause))? {
            Some(interpreter) => file = exec.base.join(interpreter),
            None => break,
        }
    }
    let opened = File::open(&file).map_err(|cause| unreadable(&file, &cause))?;
    let mode = opened.metadata().map_err(|cause| unreadable(&file, &cause))?.mode();
    let refusal = |reason: &str| Error::unavailable(format!("{} {reason}", file.display()));
    if mode & 0o4000 != 0 || mode & 0o2010 == 0o2010 {
        return Err(refusal(
            "is setuid or setgid, so the loader ignores LD_PRELOAD; run a copy without that bit",
        ));
    }
    if launch::effective_user() != 0 && launch::has_capabilities(&file) {
        return Err(refusal(
            "has file capabilities, so the loader ignores LD_PRELOAD; run a copy without them",
        ));
    }
    let cache = ReadCache::new(opened);
    let parsed = Parsed::parse(&cache)
        .ok()
        .filter(|parsed| parsed.architecture() == THIS_ARCHITECTURE)
        .ok_or_else(|| refusal("is not a 64-bit program for this processor; use a build that is"))?;
    check_loader(&parsed).map_err(refusal)?;
    allocator_of(&parsed, &file, exec.own_preload()).map_err(|reason| refusal(&reason))
}

fn unreadable(file: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("read {}", file.display()), cause)
}

/// What runs `file` if it is a script. Without a `#!` line, that is the shell.
fn interpreter_of(file: &Path) -> io::Result<Option<PathBuf>> {
    if !fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut head = Vec::new();
    File::open(file)?.take(256).read_to_end(&mut head)?;
    Ok(match head.strip_prefix(b"#!") {
        Some(line) => {
            let word = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default();
            Some(OsStr::from_bytes(word).into())
        }
        None if head.starts_with(b"\x7fELF") => None,
        None => Some("/bin/sh".into()),
    })
}

/// A loader that cannot satisfy the agent would refuse to start the program at all.
fn check_loader(parsed: &Parsed) -> Result<(), &'static str> {
    let loader = loader_of(parsed).map(|path| Path::new(OsStr::from_bytes(path))).ok_or(
        "is statically linked, so its malloc cannot be replaced; use a dynamically linked build, or if it only \
         starts another program, put `heaplens run --` directly before that one",
    )?;
    let name = loader.file_name().unwrap_or_default().as_bytes();
    if name.starts_with(b"ld-musl") {
        return Err("is built for musl, and the agent needs glibc; use a glibc build");
    }
    if !name.starts_with(b"ld-linux") {
        return Err("does not use glibc's loader, which the agent needs; use a glibc build");
    }
    // With Nix, one machine has several.
    let libc = fs::canonicalize(loader).map(|loader| loader.with_file_name("libc.so.6"));
    match libc.and_then(fs::read) {
        Ok(libc)
            if !glibc_versions(AGENT_WITH_JEMALLOC).all(|version| memmem::find(&libc, version).is_some()) =>
        {
            Err("uses an older glibc than heaplens was built for; build heaplens against that one")
        }
        _ => Ok(()),
    }
}

/// Each `GLIBC_2.34` and the like, with its closing zero.
fn glibc_versions(object: &[u8]) -> impl Iterator<Item = &[u8]> {
    memmem::find_iter(object, "GLIBC_2.")
        .filter_map(|start| object[start..].split_inclusive(|&byte| byte == 0).next())
}

fn allocator_of(parsed: &Parsed, file: &Path, own_preload: &OsStr) -> Result<Allocator, String> {
    let defines = |name: &str| {
        parsed
            .dynamic_symbols()
            .any(|symbol| !symbol.is_undefined() && symbol.name_bytes() == Ok(name.as_bytes()))
    };
    if defines("malloc") {
        return defines("mallctl").then_some(Allocator::Jemalloc).ok_or_else(|| {
            "has a private allocator built in, in place of malloc; build it with the system allocator".into()
        });
    }
    let preloaded = own_preload.as_bytes().split(|byte| b": ".contains(byte));
    for path in preloaded.chain(needed_libraries(parsed)) {
        let name = String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        if name.starts_with("libjemalloc") {
            return match lacks_profiling(Path::new(OsStr::from_bytes(path))) {
                true => Err(format!(
                    "uses a {name} that was built without profiling; run it without that library"
                )),
                false => Ok(Allocator::Jemalloc),
            };
        }
        if OTHER_ALLOCATORS.iter().any(|allocator| name.starts_with(allocator)) {
            return Err(format!("uses its own allocator, {name}; run it without that library"));
        }
    }
    if parsed.section_by_name(".go.buildinfo").is_some() {
        return Ok(Allocator::Private(GO_ALLOCATOR));
    }
    // Messages survive stripping. CPython has mimalloc too, but leaves it unused.
    Ok(match constants_hold(parsed, file, ["<jemalloc>: ", "mimalloc: ", "/rustc/"]) {
        [true, ..] => Allocator::Private("jemalloc"),
        [_, true, true] => Allocator::Private("mimalloc"),
        _ => Allocator::System,
    })
}

/// Such a jemalloc complains of our options. Where only the loader can find it, the agent tells later.
fn lacks_profiling(jemalloc: &Path) -> bool {
    jemalloc.is_absolute()
        && fs::read(jemalloc).is_ok_and(|bytes| memmem::find(&bytes, b"heap_v2/").is_none())
}

/// Reads a piece at a time, and not too much, because the program is waiting.
fn constants_hold<const N: usize>(parsed: &Parsed, file: &Path, texts: [&str; N]) -> [bool; N] {
    const PIECE: usize = 256 << 10;
    const OVERLAP: usize = 32;
    const MAX_BYTES: u64 = 32 << 20;
    let mut found = [false; N];
    let range = parsed.section_by_name(".rodata").and_then(|section| section.file_range());
    let (Some((start, size)), Ok(file)) = (range, File::open(file)) else { return found };
    let mut piece = vec![0; PIECE + OVERLAP];
    for offset in (0..size.min(MAX_BYTES)).step_by(PIECE) {
        let length = file.read_at(&mut piece, start.saturating_add(offset)).unwrap_or(0);
        let length = length.min((size - offset) as usize);
        for (found, text) in found.iter_mut().zip(texts) {
            *found |= memmem::find(&piece[..length], text.as_bytes()).is_some();
        }
    }
    found
}
