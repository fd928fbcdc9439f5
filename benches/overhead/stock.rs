//! The workloads on plain tikv-jemallocator. The `overhead` benchmark runs this.

mod workloads;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    workloads::run(String::new);
}
