//! `allocator!()`.

/// Makes jemalloc the program's allocator, sampling every 512 KiB from the first allocation.
///
/// Put it once in the program's `main.rs`, in place of any other `#[global_allocator]`. On musl, and on a
/// platform without profiling support, it does nothing, and the routes say so.
///
/// ```
/// heaplens::allocator!();
///
/// fn main() {
///     assert!(heaplens::snapshot().is_ok());
/// }
/// ```
///
/// To keep another allocator, name it. That works on musl too, and where profiling is not supported it
/// declares the allocator alone.
///
/// ```
/// heaplens::allocator!(mimalloc::MiMalloc);
/// # fn main() { assert!(heaplens::snapshot().is_ok()); }
/// ```
///
/// For one that is no unit struct, give its type and a constant value.
///
/// ```
/// # use std::alloc::{GlobalAlloc, Layout, System};
/// # struct Limited<A>(A, usize);
/// # unsafe impl<A: GlobalAlloc> GlobalAlloc for Limited<A> {
/// #     unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
/// #         if layout.size() > self.1 { std::ptr::null_mut() } else { unsafe { self.0.alloc(layout) } }
/// #     }
/// #     unsafe fn dealloc(&self, block: *mut u8, layout: Layout) { unsafe { self.0.dealloc(block, layout) } }
/// # }
/// heaplens::allocator!(Limited<System> = Limited(System, 1 << 30));
/// # fn main() { assert!(heaplens::snapshot().is_ok()); }
/// ```
#[macro_export]
macro_rules! allocator {
    () => {
        $crate::__declare_allocator!($crate::__private::Allocator, $crate::__private::ALLOCATOR);
    };
    ($allocator:path $(,)?) => {
        $crate::__wrap_allocator!($allocator, $allocator);
    };
    ($allocator:ty = $value:expr $(,)?) => {
        $crate::__wrap_allocator!($allocator, $value);
    };
}

#[cfg(jemalloc)]
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_allocator {
    ($allocator:ty, $value:expr) => {
        $crate::__declare_with_setup!($allocator, $value, $crate::__private::before_main);

        // jemalloc reads one of these two, depending on whether any dependency turns its prefix off.
        const _: () = {
            #[unsafe(export_name = "_rjem_malloc_conf")]
            static PREFIXED_OPTIONS: &u8 = $crate::__private::PREFIXED_OPTIONS;
            #[unsafe(export_name = "malloc_conf")]
            static UNPREFIXED_OPTIONS: &u8 = $crate::__private::UNPREFIXED_OPTIONS;
        };
    };
}

#[cfg(not(jemalloc))]
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_allocator {
    ($allocator:ty, $value:expr) => {};
}

#[cfg(profiling)]
#[doc(hidden)]
#[macro_export]
macro_rules! __wrap_allocator {
    ($allocator:ty, $value:expr) => {
        $crate::__declare_with_setup!(
            $crate::__private::Recorded<$allocator>,
            $crate::__private::Recorded($value),
            $crate::__private::before_main_on::<$allocator>
        );
    };
}

#[cfg(not(profiling))]
#[doc(hidden)]
#[macro_export]
macro_rules! __wrap_allocator {
    ($allocator:ty, $value:expr) => {
        const _: () = {
            #[global_allocator]
            static HEAPLENS_ALLOCATOR: $allocator = $value;
        };
    };
}

#[cfg(profiling)]
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_with_setup {
    ($allocator:ty, $value:expr, $setup:expr) => {
        const _: () = {
            #[global_allocator]
            static HEAPLENS_ALLOCATOR: $allocator = $value;

            // The number puts it before the program's other constructors, whose blocks are then seen too.
            // Without a public name, it would keep LLVM from inlining the allocator, which has inline assembly.
            #[used]
            #[unsafe(export_name = "heaplens_before_main")]
            #[unsafe(link_section = ".init_array.00101")]
            static HEAPLENS_BEFORE_MAIN: extern "C" fn() = $setup;
        };
    };
}
