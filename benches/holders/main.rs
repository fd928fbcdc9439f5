//! What a scan for holders costs, on jemalloc. Arguments select sizes in GiB and shapes, as in `-- 1 map list`.

mod bench;

heaplens::allocator!();

fn main() {
    bench::run("jemalloc");
}

/// What a request for so many bytes gets.
#[allow(unsafe_code)]
fn block_size(bytes: usize) -> u64 {
    // SAFETY: it only computes a size class, and no size here is zero.
    unsafe { tikv_jemalloc_sys::nallocx(bytes, 0) as u64 }
}
