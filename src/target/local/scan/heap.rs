//! Picks the walk for this process's allocator.

use crate::analysis::breakdown::Allocator;
use crate::error::{Error, Result};
use crate::scan::{HeapMap, Limits, Memory};
use crate::target::local::backend::Backend;

/// Quick, and reads no memory. [`map`] may still find that it does not know the allocator's version.
pub(super) fn check_support(backend: &dyn Backend) -> Result<()> {
    match allocator(backend) {
        #[cfg(jemalloc)]
        Allocator::Jemalloc => super::jemalloc_heap::check_support(),
        #[cfg(target_env = "gnu")]
        Allocator::Glibc => Ok(()),
        other => Err(unsupported(other)),
    }
}

#[cfg_attr(not(jemalloc), allow(unused_variables))]
pub(super) fn map(backend: &dyn Backend, memory: &dyn Memory, limits: &dyn Limits) -> Result<HeapMap> {
    match allocator(backend) {
        #[cfg(jemalloc)]
        Allocator::Jemalloc => super::jemalloc_heap::map(backend.own_arena(), memory, limits),
        #[cfg(target_env = "gnu")]
        Allocator::Glibc => super::glibc_heap::map(memory, limits),
        other => Err(unsupported(other)),
    }
}

fn allocator(backend: &dyn Backend) -> Allocator {
    #[cfg(jemalloc)]
    if crate::target::local::setup::WRAPS_JEMALLOC.get() == Some(&true) {
        return Allocator::Jemalloc;
    }
    backend.allocator()
}

fn unsupported(allocator: Allocator) -> Error {
    let (name, fix) = match allocator {
        _ if cfg!(not(jemalloc)) => ("musl", "Build for glibc, with `heaplens::allocator!();`."),
        Allocator::Mimalloc => ("mimalloc", "Use `heaplens::allocator!();` while you look for the leak."),
        _ => ("this allocator", "Use `heaplens::allocator!();` while you look for the leak."),
    };
    Error::unavailable(format!(
        "Holders are not supported on {name}, only on jemalloc and on glibc's malloc."
    ))
    .with_fix(fix)
}
