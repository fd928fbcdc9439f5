//! Judges a program from its file.

use std::env;
use std::path::{Path, PathBuf};

use super::diagnosis::Diagnosis;
use crate::cli::linkage::{Allocator, Constants, Linkage, PrivateAllocator};
use crate::cli::output::terminal::shell_word;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::symbols::{Elf, ModuleFiles};
use crate::target::{check_build_id, check_names};

const ADD_HEAPLENS: &str = "Put `heaplens::allocator!();` in main.rs, and call `heaplens::serve` in main.";

pub(super) fn examine(name: &Path) -> Result<Diagnosis> {
    let path = locate(name)?;
    let file = Elf::open(&path)
        .map_err(|error| error.with_fix("name a Linux program (for a script, its interpreter) or a URL"))?;
    let linkage = Linkage::read(&path, "", u64::MAX)?;
    let files = ModuleFiles::with_debug_file(file, &path, Path::new("/"));

    let mut facts = vec![format!("file: {}", path.display())];
    facts.extend(files.binary.build_id.as_ref().map(|id| format!("build ID: {id}")));
    facts.extend(files.debug.as_ref().map(|debug| format!("debug file: {}", debug.path.display())));
    let mut findings = Vec::new();
    // A library allocates with whatever the program that loads it has.
    if files.binary.is_program || has_jemalloc_built_in(&linkage) {
        // A bare name would be looked for in PATH.
        let is_here = name.components().count() == 1 && name.exists();
        let program = if is_here { Path::new(".").join(name) } else { name.to_owned() };
        let run = format!("heaplens run -- {}", shell_word(&program.to_string_lossy()));
        let (allocator, problems) = judge_allocator(&linkage, files.binary.is_program, &run);
        facts.push(format!("allocator: {allocator}"));
        findings = problems;
    }
    findings.extend(check_names(&files).into_iter().chain(check_build_id(&files)));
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

fn has_jemalloc_built_in(linkage: &Linkage) -> bool {
    matches!(
        linkage.allocator,
        Allocator::Exported { is_jemalloc: true, .. } | Allocator::Private(PrivateAllocator::Jemalloc)
    )
}

fn judge_allocator(linkage: &Linkage, is_program: bool, run: &str) -> (&'static str, Vec<Finding>) {
    if linkage.constants.heaplens_wrapper {
        return ("the program's own choice, behind heaplens", vec![ask_the_service()]);
    }
    if has_jemalloc_built_in(linkage) {
        return ("jemalloc, built in", judge_built_in(linkage.constants, is_program));
    }
    if matches!(linkage.allocator, Allocator::Shared { is_jemalloc: true, .. }) {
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
    let has_glibc = linkage.has_loader_named("ld-linux");
    let fix = match (linkage.constants.rust, has_glibc) {
        _ if linkage.allocator == Allocator::Private(PrivateAllocator::Go) => {
            "Go has a heap profiler of its own: import net/http/pprof, and give heaplens the URL of /debug/pprof/heap."
                .to_owned()
        }
        (true, true) => format!("{ADD_HEAPLENS} Or, with no rebuild, start it with `{run}`."),
        (true, false) => {
            "Put `heaplens::allocator!(std::alloc::System);` in main.rs, and call `heaplens::serve` in main.".to_owned()
        }
        (false, true) => format!("Start it with `{run}`, which needs no rebuild."),
        (false, false) => "Link it dynamically against glibc, and start it with `heaplens run`.".to_owned(),
    };
    let cause = "The program does not use jemalloc, so by itself it gives no heap dumps.";
    ("not jemalloc", vec![Finding::new(Severity::Error, cause, fix)])
}

fn judge_built_in(constants: Constants, is_program: bool) -> Vec<Finding> {
    if !constants.jemalloc_with_profiling {
        return vec![Finding::new(
            Severity::Error,
            "Its jemalloc was built without profiling.",
            "Turn on tikv-jemallocator's `profiling` feature, or configure jemalloc with --enable-prof.",
        )];
    }
    let mut findings = Vec::new();
    if !constants.options_that_sample {
        let variable = if constants.jemalloc_with_prefix { "_RJEM_MALLOC_CONF" } else { "MALLOC_CONF" };
        findings.push(Finding::new(
            Severity::Warning,
            "Nothing in the file switches sampling on, and that cannot be done after the start.",
            format!("Start it with {variable}=prof:true, or in Rust, use `heaplens::allocator!();`."),
        ));
    }
    if constants.heaplens_server {
        findings.push(ask_the_service());
    } else if is_program && constants.rust {
        findings.push(Finding::new(Severity::Hint, "The program does not serve its profiles.", ADD_HEAPLENS));
    }
    findings
}

fn ask_the_service() -> Finding {
    Finding::new(
        Severity::Hint,
        "The file has heaplens in it, but only the running service can show that sampling is on.",
        "Start it, and run `heaplens doctor` on its URL.",
    )
}
