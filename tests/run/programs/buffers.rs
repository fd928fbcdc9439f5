//! Holds 256 MiB in blocks of 4 KiB, on the system allocator.

#[inline(never)]
fn fill_cache() -> Vec<Vec<u8>> {
    (0..65_536).map(|_| Vec::with_capacity(4096)).collect()
}

fn main() {
    let cache = fill_cache();
    println!("ready");
    std::io::stdin().lines().count();
    std::hint::black_box(cache);
}
