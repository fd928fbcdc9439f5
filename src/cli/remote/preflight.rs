//! Tells from a program's file whether the agent can be loaded into it, and what it would see there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{Architecture, Endianness, Object, ObjectSymbol, ReadCache};

use super::protocol::Exec;
use super::stat::proc_dir;
use crate::cli::launch;
use crate::cli::linkage::{Allocator, Linkage, SANITIZERS, file_name};
use crate::error::{Error, Result};

const THIS_ARCHITECTURE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };
/// The kernel's limit on scripts that are run by scripts.
const MAX_INTERPRETERS: usize = 5;
/// The program is waiting, so not all of a huge file is searched.
const MAX_SEARCHED_BYTES: u64 = 32 << 20;

pub(super) struct Inspection {
    pub(super) allocator: Allocator,
    /// As from glibc 2.34 on.
    pub(super) has_threads_in_libc: bool,
}

/// An error is a reason not to load the agent. Process `pid` is about to start `file`.
pub(super) fn inspect(file: &Path, exec: &Exec, pid: u32) -> Result<Inspection> {
    check_root(pid)?;
    let mut file = file.to_owned();
    for _ in 0..MAX_INTERPRETERS {
        match interpreter_of(&file).map_err(|cause| unreadable(&file, &cause))? {
            Some(interpreter) => file = exec.base.join(interpreter),
            None => break,
        }
    }
    let metadata = File::open(&file).and_then(|opened| opened.metadata());
    let mode = metadata.map_err(|cause| unreadable(&file, &cause))?.mode();
    let check = || {
        check_privileges(&file, mode)?;
        let linkage = Linkage::read(&file, &exec.own_preload().to_string_lossy(), MAX_SEARCHED_BYTES)
            .ok()
            .filter(|linkage| linkage.architecture == THIS_ARCHITECTURE)
            .ok_or_else(|| refusal("is not a 64-bit program for this processor", "use a build that is"))?;
        let has_threads_in_libc = check_loader(&linkage)?;
        check_allocator(&linkage.allocator)
            .map(|()| Inspection { allocator: linkage.allocator, has_threads_in_libc })
    };
    check().map_err(|error: Error| Error {
        cause: format!("{} {}", file.display(), error.cause).into(),
        ..error
    })
}

fn check_root(pid: u32) -> Result<()> {
    let identity = |path: &Path| fs::metadata(path).map(|root| (root.dev(), root.ino()));
    match (identity(&proc_dir(pid).join("root")), identity(Path::new("/"))) {
        (Ok(theirs), Ok(ours)) if theirs != ours => {
            Err(Error::unavailable("the process has changed its root directory")
                .with_fix("start `heaplens run` inside the new root"))
        }
        _ => Ok(()),
    }
}

/// `cause` completes a sentence that starts with the program's name.
fn refusal(cause: impl Into<String>, fix: &str) -> Error {
    Error::unavailable(cause).with_fix(fix)
}

fn check_privileges(file: &Path, mode: u32) -> Result<()> {
    if mode & 0o4000 != 0 || mode & 0o2010 == 0o2010 {
        return Err(refusal(
            "is setuid or setgid, so the loader ignores LD_PRELOAD",
            "run a copy without that bit",
        ));
    }
    if !rustix::process::geteuid().is_root() && launch::has_capabilities(file) {
        return Err(refusal(
            "has file capabilities, so the loader ignores LD_PRELOAD",
            "run a copy without them",
        ));
    }
    Ok(())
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

/// A loader that cannot satisfy the agent would refuse to start the program at all. Says whether its libc has
/// the functions for threads.
fn check_loader(linkage: &Linkage) -> Result<bool> {
    let Some(loader) = &linkage.loader else {
        return Err(refusal(
            "is statically linked, so its malloc cannot be replaced",
            "use a dynamically linked build, or if it only starts another program, put `heaplens run --` directly \
             before that one",
        ));
    };
    if linkage.has_loader_named("ld-musl") {
        return Err(refusal("is built for musl, and the agent needs glibc", "use a glibc build"));
    }
    if !linkage.has_loader_named("ld-linux") {
        return Err(refusal("does not use glibc's loader, which the agent needs", "use a glibc build"));
    }
    // With Nix, one machine has several.
    let libc = fs::canonicalize(loader).and_then(|loader| File::open(loader.with_file_name("libc.so.6")));
    let defines = |libc: File| {
        let cache = ReadCache::new(libc);
        let file = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        let has =
            |name| file.dynamic_symbols().any(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name));
        Some([has("secure_getenv"), has("pthread_key_create")])
    };
    let [is_2_17, has_threads] = libc.ok().and_then(defines).unwrap_or([true; 2]);
    is_2_17.then_some(has_threads).ok_or_else(|| refusal("uses a glibc before 2.17", "run it on a newer one"))
}

fn check_allocator(allocator: &Allocator) -> Result<()> {
    match allocator {
        Allocator::Exported { has_mallctl: false, .. } => Err(refusal(
            "has a private allocator built in, in place of malloc",
            "build it with the system allocator",
        )),
        Allocator::Shared { path, .. } if SANITIZERS.iter().any(|name| file_name(path).starts_with(name)) => {
            Err(refusal(format!("uses a sanitizer, {}", file_name(path)), "use a build without it"))
        }
        _ => Ok(()),
    }
}
