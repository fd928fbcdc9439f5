//! Starts the recorder on whichever allocator the program has: before `main` if the macro is there, and otherwise
//! at the first use.

use std::alloc::Layout;
use std::sync::OnceLock;

use heaplens_recorder::unwind;

use super::backend::Backend;
#[cfg(jemalloc)]
use super::jemalloc::Jemalloc;
use super::other_allocator::OtherAllocator;
use super::size_classes;
use crate::analysis::breakdown::Allocator;

static SETUP: OnceLock<Setup> = OnceLock::new();
/// Set by `allocator!(tikv_jemallocator::Jemalloc)`, whose backend treats it like any other allocator.
#[cfg(jemalloc)]
pub(super) static WRAPS_JEMALLOC: OnceLock<bool> = OnceLock::new();

pub(super) struct Setup {
    pub(super) backend: Box<dyn Backend>,
    /// Whether the program's allocator is behind the wrapper.
    pub(super) is_declared: bool,
    /// Otherwise libgcc's walks the stacks, as in jemalloc.
    pub(super) has_own_unwinder: bool,
    /// Blocks from before sampling was first switched on are unsampled.
    pub(super) started_sampling: bool,
}

/// For `allocator!()`.
#[cfg(jemalloc)]
pub extern "C" fn before_main() {
    start(true, |unwinds| Box::new(Jemalloc::start(true, unwinds)));
}

/// For `allocator!(A)`.
pub extern "C" fn before_main_on<A: 'static>() {
    #[cfg(jemalloc)]
    WRAPS_JEMALLOC.get_or_init(size_classes::is_jemalloc::<A>);
    start_on_other(size_classes::allocator::<A>(), size_classes::of::<A>());
}

fn start_on_other(allocator: Allocator, usable_size: unsafe fn(*mut u8, Layout) -> usize) {
    // `heaplens doctor` knows such a program by this text, which the linker drops from any other.
    std::hint::black_box("HEAPLENS_WRAPS_AN_ALLOCATOR");
    start(true, |_| Box::new(OtherAllocator::start(allocator, usable_size)));
}

pub(super) fn get() -> &'static Setup {
    #[cfg(jemalloc)]
    return start(false, |unwinds| Box::new(Jemalloc::start(false, unwinds)));
    #[cfg(not(jemalloc))]
    return start(false, |_| Box::new(OtherAllocator::Undeclared));
}

/// Only the first call counts.
fn start(is_declared: bool, backend: impl FnOnce(bool) -> Box<dyn Backend>) -> &'static Setup {
    SETUP.get_or_init(|| {
        let is_wanted = std::env::var_os("HEAPLENS_UNWINDER").is_none_or(|choice| choice != "jemalloc");
        let has_own_unwinder = heaplens_recorder::prepare(is_declared) && is_wanted;
        if !has_own_unwinder {
            unwind::use_libgcc();
        }
        let backend = backend(has_own_unwinder);
        Setup { started_sampling: backend.sampling().active, backend, is_declared, has_own_unwinder }
    })
}
