//! The self-check of this process's allocator.

use std::env;
use std::hint::black_box;

use heaplens_recorder::{ledger, unwind};

use super::{allocator, jemalloc};
use crate::finding::{Finding, Severity};

pub(super) const ADD_THE_MACRO: &str =
    "Put `heaplens::allocator!();` in the program's main.rs, in place of any other #[global_allocator].";

/// What rules out any profile for as long as the process lives.
pub(super) fn obstacle() -> Option<Finding> {
    let before = jemalloc::bytes_allocated_by_this_thread();
    drop(black_box(Box::new(0_u64)));
    if jemalloc::bytes_allocated_by_this_thread() == before {
        return Some(Finding::new(
            Severity::Error,
            "The program's global allocator is not jemalloc.",
            ADD_THE_MACRO,
        ));
    }
    let variable = jemalloc::options_variable();
    let cause = "jemalloc started with profiling off, and it cannot be switched on later.";
    let fix = match (allocator::is_declared(), ignored_variable()) {
        (true, _) => format!("Take prof:false out of {variable}, and restart."),
        (false, Some(ignored)) => {
            format!("This build ignores {ignored}: set {variable}=prof:true, and restart.")
        }
        (false, None) => format!("Restart with {variable}=prof:true, or use `heaplens::allocator!();`."),
    };
    (!jemalloc::can_sample()).then(|| Finding::new(Severity::Error, cause, fix))
}

pub(super) fn shortcomings() -> Vec<Finding> {
    let variable = jemalloc::options_variable();
    let mut findings = Vec::new();
    if let Some(ignored) = ignored_variable() {
        let cause = format!("{ignored} is set, and this build of jemalloc ignores it.");
        findings.push(Finding::new(Severity::Warning, cause, format!("Put those options in {variable}.")));
    }
    if jemalloc::keeps_every_stack() {
        let cause = "prof_accum is on, so jemalloc's own records grow without bound.";
        let fix = format!("Take prof_accum:true out of {variable}; heaplens counts alloc_space without it.");
        findings.push(Finding::new(Severity::Warning, cause, fix));
    }
    if env::var_os("HEAPLENS_UNWINDER")
        .is_some_and(|choice| !["", "heaplens", "jemalloc"].iter().any(|known| choice == *known))
    {
        let cause = "HEAPLENS_UNWINDER names no unwinder, so the default is in use.";
        findings.push(Finding::new(Severity::Warning, cause, "Set it to heaplens or jemalloc."));
    }
    if jemalloc::can_sample() && !allocator::is_declared() && !ledger::is_complete() {
        let cause = "heaplens did not see this process from its start, so live memory is read from jemalloc's dump: \
                     slower, without spans, and with odd large blocks counted up to 25% high.";
        findings.push(Finding::new(Severity::Hint, cause, ADD_THE_MACRO));
    }
    if unwind::misses_frames() {
        let cause = "Stacks miss frames, because the program lacks unwind tables. Rust before 1.92 leaves them out \
                     under panic = \"abort\".";
        let fix = "Build with RUSTFLAGS=\"-C force-unwind-tables=yes\", or with a newer Rust.";
        findings.push(Finding::new(Severity::Warning, cause, fix));
    }
    if !unwind::follows_late_libraries() {
        let cause = "This glibc is older than 2.35, so a stack may end early in a library that is loaded after the start.";
        let fix = "Build such libraries with frame pointers, or set HEAPLENS_UNWINDER=jemalloc.";
        findings.push(Finding::new(Severity::Hint, cause, fix));
    }
    findings
}

fn ignored_variable() -> Option<&'static str> {
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    let read = jemalloc::options_variable();
    ["MALLOC_CONF", "_RJEM_MALLOC_CONF"]
        .into_iter()
        .find(|name| *name != read && is_set(name) && !is_set(read))
}
