//! Judges a program from its file.

use std::env;
use std::path::{Path, PathBuf};

use super::Diagnosis;
use crate::capture::{Finding, Severity, check_binary};
use crate::cli::terminal::shell_word;
use crate::error::{Error, Result};
use crate::symbols::{Elf, Linkage, ModuleFiles};

// String constants outlast stripping, where symbols do not.
const IN_ANY_JEMALLOC: &str = "<jemalloc>: ";
const IN_A_PROFILING_JEMALLOC: &str = "heap_v2/%";
const IN_A_PREFIXED_JEMALLOC: &str = "_RJEM_MALLOC_CONF";
const IN_OPTIONS_THAT_SAMPLE: &str = "prof:true";
const IN_THE_SERVER: &str = "HEAPLENS_LISTEN";
const IN_RUST: &str = "library/core/src/";

const ADD_HEAPLENS: &str = "Put `heaplens::allocator!();` in main.rs, and call `heaplens::serve` in main.";

pub(super) fn examine(name: &Path) -> Result<Diagnosis> {
    let path = locate(name)?;
    let file = Elf::open(&path).map_err(|error| {
        Error::new(
            error.kind(),
            format!("{error}; name a Linux program (for a script, its interpreter) or a URL"),
        )
    })?;
    let linkage = Linkage::of(&file)?;
    let files = ModuleFiles::with_debug_file(file, &path, Path::new("/"));

    let mut facts = vec![format!("file: {}", path.display())];
    facts.extend(files.binary.build_id.as_ref().map(|id| format!("build ID: {id}")));
    facts.extend(files.debug.as_ref().map(|debug| format!("debug file: {}", debug.path.display())));
    let mut findings = Vec::new();
    // A library allocates with whatever the program that loads it has.
    if linkage.is_program || linkage.holds(IN_ANY_JEMALLOC) {
        // A bare name would be looked for in PATH.
        let is_here = name.components().count() == 1 && name.exists();
        let program = if is_here { Path::new(".").join(name) } else { name.to_owned() };
        let run = format!("heaplens run -- {}", shell_word(&program.to_string_lossy()));
        let (allocator, problems) = judge_allocator(&linkage, &run);
        facts.push(format!("allocator: {allocator}"));
        findings = problems;
    }
    findings.extend(check_binary(&files));
    Ok(Diagnosis { facts, findings })
}

/// A bare name that is no file here is looked for in `PATH`.
fn locate(name: &Path) -> Result<PathBuf> {
    let dirs = env::var_os("PATH").filter(|_| name.components().count() == 1 && !name.exists());
    let in_path =
        dirs.and_then(|dirs| env::split_paths(&dirs).map(|dir| dir.join(name)).find(|at| at.is_file()));
    in_path.as_deref().unwrap_or(name).canonicalize().map_err(|cause| {
        let action = format!("read {} (name a program, or a URL like http://127.0.0.1:9334)", name.display());
        Error::io(action, &cause)
    })
}

fn judge_allocator(linkage: &Linkage, run: &str) -> (&'static str, Vec<Finding>) {
    if linkage.holds(IN_ANY_JEMALLOC) {
        return ("jemalloc, built in", judge_built_in(linkage));
    }
    if linkage.libraries.iter().any(|library| library.starts_with("libjemalloc")) {
        let finding = Finding::new(
            Severity::Hint,
            "The program loads jemalloc as a library, which samples only if it was built with profiling and \
             starts with prof:true.",
            format!(
                "Start it with `{run}`, or with MALLOC_CONF=prof:true,prof_final:true for a dump at exit."
            ),
        );
        return ("jemalloc, as a shared library", vec![finding]);
    }
    let has_glibc = linkage.loader.as_ref().is_some_and(|loader| loader.contains("/ld-linux"));
    let fix = match (linkage.holds(IN_RUST), has_glibc) {
        _ if linkage.holds("runtime.mallocgc") || linkage.holds("runtime: out of memory") => {
            "Go has a heap profiler of its own: import net/http/pprof, and give heaplens the URL of /debug/pprof/heap."
                .to_owned()
        }
        (true, true) => format!("{ADD_HEAPLENS} Or, with no rebuild, start it with `{run}`."),
        (true, false) => format!("Build it for a -linux-gnu target. {ADD_HEAPLENS}"),
        (false, true) => format!("Start it with `{run}`, which needs no rebuild."),
        (false, false) => "Link it dynamically against glibc, and start it with `heaplens run`.".to_owned(),
    };
    let cause = "The program does not use jemalloc, so by itself it gives no heap dumps.";
    ("not jemalloc", vec![Finding::new(Severity::Error, cause, fix)])
}

fn judge_built_in(linkage: &Linkage) -> Vec<Finding> {
    if !linkage.holds(IN_A_PROFILING_JEMALLOC) {
        return vec![Finding::new(
            Severity::Error,
            "Its jemalloc was built without profiling.",
            "Turn on tikv-jemallocator's `profiling` feature, or configure jemalloc with --enable-prof.",
        )];
    }
    let mut findings = Vec::new();
    // The library's own advice has these words too, in a sentence.
    if linkage.after(IN_OPTIONS_THAT_SAMPLE).all(|rest| rest.starts_with(b", ")) {
        let variable =
            if linkage.holds(IN_A_PREFIXED_JEMALLOC) { IN_A_PREFIXED_JEMALLOC } else { "MALLOC_CONF" };
        findings.push(Finding::new(
            Severity::Warning,
            "Nothing in the file switches sampling on, and that cannot be done after the start.",
            format!("Start it with {variable}=prof:true, or in Rust, use `heaplens::allocator!();`."),
        ));
    }
    if linkage.holds(IN_THE_SERVER) {
        findings.push(Finding::new(
            Severity::Hint,
            "The file has heaplens in it, but only the running service can show that sampling is on.",
            "Start it, and run `heaplens doctor` on its URL.",
        ));
    } else if linkage.is_program && linkage.holds(IN_RUST) {
        findings.push(Finding::new(Severity::Hint, "The program does not serve its profiles.", ADD_HEAPLENS));
    }
    findings
}
