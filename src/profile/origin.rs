//! Tells whose code a frame is, from its name, its source file and its module.

use super::{Frame, Mapping};

/// Ordered from the least to the most interesting place to look for a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// An address without a name, or a frame that stands for no code.
    Unnamed,
    /// The language's standard library, and libc.
    Standard,
    Dependency,
    Application,
}

const STANDARD_CRATES: &[&str] = &["std", "core", "alloc", "hashbrown", "test", "__rustc", "__gnu_cxx"];
const STANDARD_SOURCES: &[&str] = &["/rustc/", "/rust/deps/", "/lib/rustlib/", "/include/c++/"];
const STANDARD_MODULES: &[&str] =
    &["libc.so", "libc-", "libm.so", "libpthread", "libstdc++", "libc++", "libgcc_s", "ld-linux", "ld-musl"];
const DEPENDENCY_SOURCES: &[&str] =
    &["/registry/src/", "/git/checkouts/", "/vendor/", "-vendor", "/third_party/", "/usr/include/"];
const DEPENDENCY_MODULE_DIRS: &[&str] = &["/usr/lib", "/lib/", "/lib64/"];
/// Without source files, only a crate's name can give it away. `serde` also covers `serde_json`.
const COMMON_CRATES: &[&str] = &[
    "actix",
    "anyhow",
    "arrow",
    "async",
    "axum",
    "boost",
    "bytes",
    "crossbeam",
    "dashmap",
    "futures",
    "h2",
    "http",
    "hyper",
    "indexmap",
    "log",
    "mio",
    "once",
    "parking",
    "prost",
    "rayon",
    "regex",
    "reqwest",
    "rustls",
    "serde",
    "sharded",
    "slab",
    "smallvec",
    "sqlx",
    "tokio",
    "tonic",
    "tower",
    "tracing",
];

/// Entry points of allocators. None calls back into its caller, so all below one is allocator too.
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
];
const ALLOCATOR_PREFIXES: &[&str] = &[
    "_rjem_",
    "je_",
    "tc_malloc",
    "tc_new",
    "operator new",
    "__rust_alloc",
    "__rust_realloc",
    "__rg_",
    "__rustc::__r",
    "alloc::alloc::",
    "alloc::raw_vec::",
    "tikv_jemallocator::",
    "heaplens::sys::allocator::",
    "heaplens::sys::hooks::",
    "std::allocator",
    "std::__new_allocator",
    "__gnu_cxx::new_allocator",
];

/// Code that only starts threads, polls futures and calls closures.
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
const PLUMBING_PREFIXES: &[&str] = &[
    "std::rt::",
    "std::panic",
    "core::panic::",
    "std::thread::",
    "std::sys::backtrace::",
    "std::sys_common::backtrace::",
    "std::sys::thread::",
    "std::sys::pal::unix::thread::",
    "core::ops::function::",
    "core::future::",
    "core::pin::Pin",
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

impl Origin {
    pub(crate) fn of(frame: &Frame, mapping: Option<&Mapping>) -> Self {
        if frame.is_unnamed() {
            return Self::Unnamed;
        }
        let module = mapping.map_or(Self::Application, Self::of_module);
        module.min(Self::of_source(frame).unwrap_or_else(|| Self::of_name(&frame.function)))
    }

    pub(super) fn of_module(mapping: &Mapping) -> Self {
        let name = mapping.file_name();
        if starts_with_any(name, STANDARD_MODULES) {
            Self::Standard
        } else if name.contains(".so") && starts_with_any(&mapping.path, DEPENDENCY_MODULE_DIRS) {
            Self::Dependency
        } else {
            Self::Application
        }
    }

    fn of_source(frame: &Frame) -> Option<Self> {
        let is_under = |places: &[&str]| places.iter().any(|place| frame.file.contains(place));
        if is_under(STANDARD_SOURCES) || frame.file.starts_with("library/") {
            Some(Self::Standard)
        } else if is_under(DEPENDENCY_SOURCES) {
            Some(Self::Dependency)
        } else {
            (!frame.file.is_empty()).then_some(Self::Application)
        }
    }

    /// `<Type as Trait>::method` belongs to whichever of the two is nearer the application.
    fn of_name(function: &str) -> Self {
        let (subject, implemented) = split_impl(function);
        let of_path = |path: &str| {
            let root = path.split_once("::")?.0;
            let root = root.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()?;
            Some(if STANDARD_CRATES.contains(&root) {
                Self::Standard
            } else if COMMON_CRATES.contains(&root.split('_').next()?) {
                Self::Dependency
            } else {
                Self::Application
            })
        };
        match implemented {
            Some(implemented) => of_path(subject).max(of_path(implemented)).unwrap_or(Self::Standard),
            // A method of a primitive type, such as `<[u8]>::to_vec`.
            None if function.starts_with('<')
                && subject.split('>').next().is_some_and(|s| !s.contains("::")) =>
            {
                Self::Standard
            }
            None => of_path(subject).unwrap_or(Self::Application),
        }
    }
}

impl Frame {
    /// `0x1a2b`, `module+0x1a2b` or `[a remainder]`.
    pub(crate) fn is_unnamed(&self) -> bool {
        let name = &*self.function;
        name.is_empty() || name.starts_with("0x") || name.contains("+0x") || name.starts_with('[')
    }

    /// `cart::{async_fn#0}` may be any async function in cart.rs: line tables keep no more of its name.
    pub(crate) fn may_share_its_name(&self) -> bool {
        self.function
            .rsplit_once('#')
            .is_some_and(|(_, number)| number.ends_with('}') && !number.contains(':'))
    }

    pub(super) fn is_allocator(&self) -> bool {
        let (subject, implemented) = split_impl(&self.function);
        ALLOCATOR_FUNCTIONS.contains(&subject)
            || starts_with_any(subject, ALLOCATOR_PREFIXES)
            || implemented.is_some_and(|name| name.starts_with("core::alloc::global::GlobalAlloc"))
            || (subject.starts_with("libjemalloc") && self.is_unnamed())
            || self.file.contains("/jemalloc/internal/")
            || self.file.ends_with("src/jemalloc.c")
    }

    pub(super) fn is_plumbing(&self) -> bool {
        let (subject, implemented) = split_impl(&self.function);
        PLUMBING_FUNCTIONS.contains(&subject)
            || starts_with_any(subject, PLUMBING_PREFIXES)
            || implemented.is_some_and(|name| name.starts_with("core::ops::function::"))
            || subject.starts_with("alloc::boxed::call")
    }
}

/// Splits `<Type as Trait>::method` into `Type` and `Trait>::method`. Other names only lose a leading `<`.
fn split_impl(function: &str) -> (&str, Option<&str>) {
    let Some(inner) = function.strip_prefix('<') else {
        return (function, None);
    };
    let mut depth = 0_usize;
    for (index, character) in inner.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if inner[..index].ends_with('-') => {}
            '>' if depth == 0 => break,
            '>' => depth -= 1,
            ' ' if depth == 0 && inner[index..].starts_with(" as ") => {
                return (inner[..index].trim_start_matches('<'), Some(&inner[index + 4..]));
            }
            _ => {}
        }
    }
    (inner.trim_start_matches('<'), None)
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_alone_tell_whose_code_it_is() {
        for (name, origin) in [
            ("shop::cart::add", Origin::Application),
            ("load_table", Origin::Application),
            ("<shop::Cart as core::clone::Clone>::clone", Origin::Application),
            ("<alloc::vec::Vec<T> as shop::Grow>::grow", Origin::Application),
            ("<alloc::vec::Vec<shop::Cart>>::push", Origin::Standard),
            ("<T as alloc::string::ToString>::to_string", Origin::Standard),
            ("<[u8]>::to_vec", Origin::Standard),
            ("void std::vector<int>::_M_realloc_insert<int>(int&&)", Origin::Standard),
            ("serde_json::de::from_slice", Origin::Dependency),
            ("shop+0x1f00", Origin::Unnamed),
        ] {
            assert_eq!(Origin::of(&Frame::named(name), None), origin, "{name}");
        }
    }

    #[test]
    fn a_source_file_outweighs_the_name() {
        let frame = |name: &str, file: &str| Frame { file: file.into(), ..Frame::named(name) };
        let obscure = frame("obscure::parse", "/home/ci/.cargo/registry/src/index/obscure-1.0.0/src/lib.rs");
        assert_eq!(Origin::of(&obscure, None), Origin::Dependency);
        assert_eq!(Origin::of(&frame("http_gateway::route", "/app/src/main.rs"), None), Origin::Application);
    }
}
