//! What a profile costs the process, beside jemalloc_pprof. Each figure comes from a fresh process.

#[path = "../../tests/common/mod.rs"]
mod common;
mod heap;
mod large;
#[path = "../../tests/lines/library.rs"]
mod library;
mod meter;

use std::process::Command;

use self::meter::Cost;

heaplens::allocator!();

const TOOLS: [&str; 2] = ["heaplens", "jemalloc_pprof"];
const WARM_RUNS: usize = 5;

fn main() {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [large, library, functions] if large == "large" => {
            large::measure(library.as_ref(), functions.parse().unwrap())
        }
        // Cargo adds `--bench`.
        [large, _] if large == "large" => large::compare(),
        [tool, output, stacks] => measure(tool, output, stacks.parse().unwrap()),
        _ => compare(),
    }
}

fn compare() {
    println!("| Stacks | Output | Tool | First, ms | Warm, ms | Peak, MiB | Kept, MiB | Size, kB |");
    println!("|--:|---|---|--:|--:|--:|--:|--:|");
    for stacks in ["1000", "10000", "100000"] {
        for output in ["flamegraph", "pprof"] {
            for tool in TOOLS {
                let mut child = Command::new(std::env::current_exe().unwrap());
                child.args([tool, output, stacks]).env("_RJEM_MALLOC_CONF", "lg_prof_sample:0");
                print!("| {stacks} | {output} | {tool} | {}", common::output_of(&mut child));
            }
        }
    }
}

/// heaplens is asked over HTTP, with the client's time and memory counted in; the peer is called directly.
fn measure(tool: &str, output: &str, stacks: u32) {
    let config = heaplens::Config::new().snapshot_interval(std::time::Duration::ZERO);
    let address = config.serve("127.0.0.1:0").unwrap().local_addr();
    let _held = heap::with_distinct_stacks(stacks);
    let mut peer = jemalloc_pprof::PROF_CTL.as_ref().unwrap().try_lock().unwrap();
    let mut take = || match (tool, output) {
        ("heaplens", "flamegraph") => common::get(address, "/flamegraph").ok().body.len(),
        ("heaplens", _) => common::get(address, "/debug/pprof/heap").ok().body.len(),
        (_, "flamegraph") => peer.dump_flamegraph().unwrap().len(),
        _ => peer.dump_pprof().unwrap().len(),
    };

    let cost = Cost::begin();
    let (first, bytes) = meter::cpu_milliseconds(&mut take);
    let mut warm: Vec<f64> = (0..WARM_RUNS).map(|_| meter::cpu_milliseconds(&mut take).0).collect();
    warm.sort_by(f64::total_cmp);
    let (peak, kept) = cost.peak_and_kept_mebibytes();
    println!("{first:.0} | {:.1} | {peak:.1} | {kept:.1} | {} |", warm[WARM_RUNS / 2], bytes / 1000);
}
