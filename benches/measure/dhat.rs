//! The workload under the dhat crate. The `measure` benchmark runs this, and reads its one line.

mod workload;

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

fn main() {
    let began = std::time::Instant::now();
    let _profiler = dhat::Profiler::builder().testing().build();
    workload::run();
    let stats = dhat::HeapStats::get();
    println!(
        "{} {} {} {}",
        began.elapsed().as_micros(),
        stats.curr_bytes,
        stats.total_bytes,
        stats.total_blocks
    );
}
