//! `allocator!()`.

/// Makes jemalloc the program's allocator, sampling every 512 KiB from the first allocation.
///
/// Put it once in the program's `main.rs`, in place of any other `#[global_allocator]`. On a platform
/// without profiling support it does nothing, and the routes say so.
///
/// ```
/// heaplens::allocator!();
///
/// fn main() {
///     assert!(heaplens::snapshot().is_ok());
/// }
/// ```
#[macro_export]
macro_rules! allocator {
    () => {
        $crate::__declare_allocator!($crate::__private::Allocator, $crate::__private::ALLOCATOR);
    };
}

#[cfg(profiling)]
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_allocator {
    ($allocator:ty, $value:expr) => {
        const _: () = {
            #[global_allocator]
            static ALLOCATOR: $allocator = $value;

            // jemalloc reads one of these two, depending on whether any dependency turns its prefix off.
            #[unsafe(export_name = "_rjem_malloc_conf")]
            static PREFIXED_OPTIONS: &u8 = $crate::__private::OPTIONS;
            #[unsafe(export_name = "malloc_conf")]
            static UNPREFIXED_OPTIONS: &u8 = $crate::__private::OPTIONS;

            #[used]
            #[unsafe(link_section = ".init_array")]
            static BEFORE_MAIN: extern "C" fn() = $crate::__private::before_main;
        };
    };
}

#[cfg(not(profiling))]
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_allocator {
    ($allocator:ty, $value:expr) => {};
}
