//! Classifies a frame by what it does: allocator, runtime, dispatch or ordinary code. Whose code it is, is
//! its origin.

use super::name_parts::{crate_of, scope_and_name, split_impl};
use super::origin::library_name;
use super::{Frame, Mapping, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Code,
    /// An allocator never calls back into the program, so every frame beneath it is the allocator's too.
    Allocator,
    /// It only starts threads, polls futures and calls closures.
    Plumbing,
    /// A dependency that holds what others put in it.
    Container,
    /// A server handing a request on. Its callers, such as middleware, only wait for the answer.
    Dispatch,
    /// A runtime polling a task. Whoever drives the runtime, such as `main`, has no part in what the task does.
    Task,
    /// A runtime starting a task or a thread.
    Spawn,
}

/// Stands for an address that is known to be the allocator's, though it has no name.
pub(crate) const UNNAMED_ALLOCATOR: &str = "[jemalloc]";

/// Also under the prefixes that allocators give their symbols.
const ALLOCATOR_FUNCTIONS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "mallocx",
    "rallocx",
    "xallocx",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "malloc_default",
    "imalloc",
    "imalloc_body",
    "do_rallocx",
    "prof_backtrace",
    "prof_backtrace_impl",
    "prof_tctx_create",
    "prof_alloc_prep",
    "fallback_impl",
    "newImpl",
    "runtime.mallocgc",
    UNNAMED_ALLOCATOR,
];
const SYMBOL_PREFIXES: &[&str] = &["", "je_", "tc_", "mi_", "__libc_", "__GI___libc_"];
const ALLOCATOR_PATHS: &[&str] = &[
    "_rjem_",
    "tc_new",
    "operator new",
    "alloc::alloc::",
    "alloc::raw_vec::",
    "tikv_jemallocator::",
    "jemallocator::",
    "heaplens_recorder::",
    "heaplens::target::local::jemalloc::",
    // Their names in stored profiles of format version 1.
    "heaplens::sys::allocator::",
    "heaplens::sys::hooks::",
    "std::allocator<",
    "std::allocator::",
    "std::allocator_traits",
    "std::__new_allocator",
    "__gnu_cxx::new_allocator",
    "std::__1::allocator",
    "std::__1::__libcpp_allocate",
];
/// rustc writes these where `#[global_allocator]` stands, so their file and module are the user's.
const RUST_SHIM_PREFIXES: &[&str] = &["__rust_", "__rg_", "__rdl_"];
const RUST_SHIMS: &[&str] = &["alloc", "alloc_zeroed", "realloc"];
const ALLOCATOR_LIBRARIES: &[&str] = &["libjemalloc", "libtcmalloc", "libtcmalloc_minimal", "libmimalloc"];

const PLUMBING_FUNCTIONS: &[&str] = &[
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__GI___clone",
    "__GI___clone3",
    "thread_start",
    "__rust_try",
    "execute_native_thread_routine",
    "runtime.main",
    "runtime.goexit",
];
const PLUMBING_PATHS: &[&str] = &[
    "std::rt::",
    "std::panic::",
    "std::panicking::",
    "core::panic::",
    "std::thread::",
    "std::sys::backtrace::",
    "std::sys_common::backtrace::",
    "std::sys::thread::",
    "std::sys::pal::unix::thread::",
    "core::ops::function::",
    "core::future::",
    "core::pin::Pin",
    "alloc::boxed::call",
    "tokio::runtime::",
    "tokio::loom::",
    "tokio::task::coop::",
    "tokio::task::local::",
    "tokio::macros::",
    "tracing::instrument::",
    "futures_executor::",
    "async_task::",
    "async_executor::",
];

const TASK_PATHS: &[&str] = &["tokio::runtime::task::raw::", "tokio::runtime::task::harness::"];

pub(super) const CONTAINER_CRATES: &[&str] =
    &["bytes", "dashmap", "hashbrown", "indexmap", "slab", "smallvec", "tinyvec", "allocator_api2"];

const DISPATCH_PATHS: &[&str] = &[
    "axum::routing::",
    "axum::handler::",
    "axum::middleware::",
    "hyper::server::conn::",
    "hyper_util::server::conn::",
    "hyper::proto::h2::server::",
    "tower_http::",
    "tonic::server::",
    "tonic::service::router::",
    "actix_web::handler::",
    "actix_web::route::",
    "actix_http::h1::dispatcher::",
    "warp::filter::service::",
];

impl Role {
    /// Whether it says nothing of why memory was allocated.
    pub(super) fn is_runtime(self) -> bool {
        matches!(self, Self::Plumbing | Self::Task)
    }

    /// Whether the frames outside it only wait for those inside.
    pub(super) fn ends_blame(self) -> bool {
        matches!(self, Self::Dispatch | Self::Task)
    }

    pub(super) fn of(frame: &Frame, origin: Origin, mapping: Option<&Mapping>) -> Self {
        let (subject, implemented) = split_impl(&frame.function);
        let is_under = |paths: &[&str]| paths.iter().any(|path| subject.starts_with(path));
        let implements =
            |paths: &[&str]| paths.iter().any(|path| implemented.is_some_and(|it| it.starts_with(path)));
        let (_, name) = scope_and_name(&frame.function);
        if is_allocator(frame, name, mapping)
            || is_under(ALLOCATOR_PATHS)
            || implements(&["core::alloc::global::GlobalAlloc"])
        {
            return Self::Allocator;
        }
        // The user's own function may be called `clone` or `start_thread`.
        if origin == Origin::Application && !frame.file.is_empty() {
            return Self::Code;
        }
        let is_foreign = origin != Origin::Application;
        if is_foreign
            && matches!(name, "spawn" | "spawn_blocking" | "spawn_local")
            && !frame.function.ends_with('}')
        {
            Self::Spawn
        } else if name == "poll" && is_under(TASK_PATHS) && !frame.function.ends_with('}') {
            Self::Task
        } else if PLUMBING_FUNCTIONS.contains(&subject)
            || is_under(PLUMBING_PATHS)
            || implements(&["core::ops::function::"])
        {
            Self::Plumbing
        } else if is_foreign
            && matches!(name, "poll" | "call" | "run")
            && (is_under(DISPATCH_PATHS) || implements(DISPATCH_PATHS))
        {
            Self::Dispatch
        } else if is_foreign && crate_of(subject).is_some_and(|name| CONTAINER_CRATES.contains(&name)) {
            Self::Container
        } else {
            Self::Code
        }
    }
}

/// `name` is the last part of the frame's.
fn is_allocator(frame: &Frame, name: &str, mapping: Option<&Mapping>) -> bool {
    let is_one_of = |text: &str, prefixes: &[&str], names: &[&str]| {
        prefixes.iter().any(|prefix| text.strip_prefix(prefix).is_some_and(|rest| names.contains(&rest)))
    };
    let unqualified = frame.function.split(['<', '(']).next().unwrap_or_default();
    is_one_of(unqualified, SYMBOL_PREFIXES, ALLOCATOR_FUNCTIONS)
        || is_one_of(name, RUST_SHIM_PREFIXES, RUST_SHIMS)
        || mapping.and_then(library_name).is_some_and(|library| ALLOCATOR_LIBRARIES.contains(&library))
        // Folded stacks have no mappings.
        || frame.function.starts_with("libjemalloc") && frame.is_unnamed()
        || frame.file.contains("/jemalloc/internal/")
        || frame.file.ends_with("src/jemalloc.c")
}
