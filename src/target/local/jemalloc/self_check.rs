//! The self-check of jemalloc and its options.

use std::env;
use std::hint::black_box;

use super::controls;
use crate::finding::{Finding, Severity};
use crate::target::local::backend::ADD_THE_MACRO;

/// What rules out any profile for as long as the process lives.
pub(super) fn obstacle(is_declared: bool) -> Option<Finding> {
    let before = controls::bytes_allocated_by_this_thread();
    drop(black_box(Box::new(0_u64)));
    if controls::bytes_allocated_by_this_thread() == before {
        return Some(Finding::new(
            Severity::Error,
            "The program's global allocator is not jemalloc.",
            format!(
                "{ADD_THE_MACRO} To keep your allocator, name it: `heaplens::allocator!(std::alloc::System);`."
            ),
        ));
    }
    let variable = controls::options_variable();
    let cause = "jemalloc started with profiling off, and it cannot be switched on later.";
    let fix = match (is_declared, ignored_variable()) {
        (true, _) => format!("Take prof:false out of {variable}, and restart."),
        (false, Some(ignored)) => {
            format!("This build ignores {ignored}: set {variable}=prof:true, and restart.")
        }
        (false, None) => format!("Restart with {variable}=prof:true, or use `heaplens::allocator!();`."),
    };
    (!controls::can_sample()).then(|| Finding::new(Severity::Error, cause, fix))
}

pub(super) fn shortcomings() -> Vec<Finding> {
    let variable = controls::options_variable();
    let mut findings = Vec::new();
    if let Some(ignored) = ignored_variable() {
        let cause = format!("{ignored} is set, and this build of jemalloc ignores it.");
        findings.push(Finding::new(Severity::Warning, cause, format!("Put those options in {variable}.")));
    }
    if controls::keeps_every_stack() && controls::samples_new_threads() {
        let cause = "prof_accum is on, so jemalloc's own records grow without bound.";
        let fix = format!("Take prof_accum:true out of {variable}; heaplens counts alloc_space without it.");
        findings.push(Finding::new(Severity::Warning, cause, fix));
    }
    findings
}

fn ignored_variable() -> Option<&'static str> {
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    let read = controls::options_variable();
    ["MALLOC_CONF", "_RJEM_MALLOC_CONF"]
        .into_iter()
        .find(|name| *name != read && is_set(name) && !is_set(read))
}
