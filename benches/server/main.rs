//! What a profile costs the process, beside jemalloc_pprof. Each figure comes from a fresh process.

#[path = "../../tests/common/mod.rs"]
mod common;
mod heap;
mod large;
#[path = "../../tests/lines/library.rs"]
mod library;
mod meter;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::meter::Cost;

heaplens::allocator!();

const TOOLS: [&str; 2] = ["heaplens", "jemalloc_pprof"];
/// Both tools get every allocation. The peer needs jemalloc's own sampler, which heaplens can do without.
const MALLOC_CONF: &str = "lg_prof_sample:0,prof_thread_active_init:true";
const WARM_RUNS: usize = 9;
/// The targets are set at this many stacks.
const TARGET_STACKS: u32 = 10_000;
const TARGET_ROUNDS: usize = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Figures {
    first_ms: f64,
    warm_ms: f64,
    /// Of the first request.
    peak_mib: f64,
    /// After every request, with heaplens' history.
    kept_mib: f64,
    kept_files_mib: f64,
    bytes: usize,
}

fn main() {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [large, library, functions] if large == "large" => {
            large::measure(library.as_ref(), functions.parse().unwrap())
        }
        // Cargo adds `--bench`.
        [large, _] if large == "large" => large::compare(),
        [tool, output, stacks] => {
            println!("{}", serde_json::to_string(&measure(tool, output, stacks.parse().unwrap())).unwrap())
        }
        _ => compare(),
    }
}

fn compare() {
    println!(
        "| Stacks | Output | Tool | First, ms | Warm, ms | Peak, MiB | Kept, MiB | Of it files | Size, kB |"
    );
    println!("|--:|---|---|--:|--:|--:|--:|--:|--:|");
    let rows = |stacks| ["flamegraph", "pprof"].map(|output| print_rows(output, stacks));
    let [_, [[svg, peer_svg], [pprof, peer_pprof]], _] = [1_000, TARGET_STACKS, 100_000].map(rows);

    println!("\n| At {TARGET_STACKS} stacks | jemalloc_pprof ÷ heaplens | Target | |");
    println!("|---|--:|--:|---|");
    for (name, ratio, target) in [
        ("Warm SVG", peer_svg.warm_ms / svg.warm_ms, 20.0),
        ("Warm pprof", peer_pprof.warm_ms / pprof.warm_ms, 10.0),
        ("Peak memory of a first flamegraph", peer_svg.peak_mib / svg.peak_mib, 12.0),
        ("Memory kept afterwards, history included", peer_svg.kept_mib / svg.kept_mib, 50.0),
    ] {
        println!("| {name} | {ratio:.1} | {target} | {} |", if ratio >= target { "met" } else { "missed" });
    }
}

/// The tools take turns, and each is shown by its quickest process, since the machine's speed comes and goes.
fn print_rows(output: &str, stacks: u32) -> [Figures; 2] {
    let run = |tool: &str| -> Figures {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([tool, output, &stacks.to_string()]).env("_RJEM_MALLOC_CONF", MALLOC_CONF);
        serde_json::from_str(&common::output_of(&mut child)).unwrap()
    };
    let rounds: Vec<_> =
        (0..if stacks == TARGET_STACKS { TARGET_ROUNDS } else { 1 }).map(|_| TOOLS.map(run)).collect();
    std::array::from_fn(|tool| {
        let quickest = rounds.iter().map(|round| round[tool]).min_by(|a, b| a.warm_ms.total_cmp(&b.warm_ms));
        print_row(TOOLS[tool], output, stacks, quickest.unwrap())
    })
}

fn print_row(tool: &str, output: &str, stacks: u32, figures: Figures) -> Figures {
    let Figures { first_ms, warm_ms, peak_mib, kept_mib, kept_files_mib, bytes } = figures;
    println!(
        "| {stacks} | {output} | {tool} | {first_ms:.0} | {warm_ms:.1} | {peak_mib:.1} | {kept_mib:.1} | \
         {kept_files_mib:.1} | {} |",
        bytes / 1000
    );
    figures
}

/// heaplens is asked over HTTP, with the client's time and memory counted in; the peer is called directly.
fn measure(tool: &str, output: &str, stacks: u32) -> Figures {
    // This pauses sampling, and with it the history.
    let _held = heap::with_distinct_stacks(stacks);
    let config = heaplens::Config::new().snapshot_interval(Duration::from_millis(100));
    let address = config.serve("127.0.0.1:0").unwrap().local_addr();
    let mut peer = jemalloc_pprof::PROF_CTL.as_ref().unwrap().try_lock().unwrap();
    let mut take = || match (tool, output) {
        ("heaplens", "flamegraph") => common::get(address, "/flamegraph").ok().body.len(),
        ("heaplens", _) => common::get(address, "/debug/pprof/heap").ok().body.len(),
        (_, "flamegraph") => peer.dump_flamegraph().unwrap().len(),
        _ => peer.dump_pprof().unwrap().len(),
    };

    let cost = Cost::begin();
    let (first_ms, bytes) = meter::cpu_milliseconds(&mut take);
    let peak_mib = cost.peak_mebibytes();
    let mut warm: Vec<f64> = (0..WARM_RUNS).map(|_| meter::cpu_milliseconds(&mut take).0).collect();
    warm.sort_by(f64::total_cmp);
    if tool == "heaplens" {
        // Eight are enough for a verdict. Of a larger heap, they would take minutes to come.
        keep_history(address, if stacks <= TARGET_STACKS { 8 } else { 2 });
    }
    let (kept_mib, kept_files_mib) = (cost.kept_mebibytes(), cost.file_mebibytes());
    Figures { first_ms, warm_ms: warm[WARM_RUNS / 2], peak_mib, kept_mib, kept_files_mib, bytes }
}

/// Snapshots are taken only while sampling is on, so none has been counted in the time of a request.
fn keep_history(address: SocketAddr, snapshots: usize) {
    meter::control(c"prof.active", Some(true));
    while common::gauge(address, "heaplens_history_snapshots") < snapshots {
        std::thread::sleep(Duration::from_millis(500));
    }
    // No more snapshots are taken, so none is under way when memory is read. Those taken stay.
    meter::control(c"prof.active", Some(false));
}
