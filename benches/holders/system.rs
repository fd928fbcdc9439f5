//! The `holders` benchmark on glibc's malloc.

mod bench;

heaplens::allocator!(std::alloc::System);

fn main() {
    bench::run("glibc");
}

/// What a request for so many bytes gets: a multiple of 16, less the header.
fn block_size(bytes: usize) -> u64 {
    (bytes as u64 + 8).next_multiple_of(16) - 8
}
