//! What leaving heaplens on costs, beside plain tikv-jemallocator. Needs valgrind and wrk.
//!
//! Run it with `--no-default-features`: under `jemalloc_pprof`, jemalloc's own sampler runs too.

#[path = "../../tests/common/mod.rs"]
mod common;
mod service;
mod workloads;

use std::path::PathBuf;
use std::process::Command;

use self::common::output_of;

heaplens::allocator!();

const ROUNDS: usize = 7;
const OFF: &str = "prof:false";

/// A program, and jemalloc's options for it.
#[derive(Clone)]
struct Subject {
    program: PathBuf,
    options: &'static str,
}

fn main() {
    if workloads::run(|| heaplens::serve("127.0.0.1:0").unwrap().local_addr().to_string()) {
        return;
    }
    let stock = Subject { program: build_stock(), options: "prof:true" };
    let ours = Subject { program: std::env::current_exe().unwrap(), ..stock };
    let only = std::env::args().nth(1).filter(|word| !word.starts_with('-'));
    let is_wanted = |part: &str| only.as_ref().is_none_or(|only| only == part);
    if is_wanted("allocations") {
        compare_allocations(&stock.with(OFF), &stock, &ours);
    }
    if is_wanted("pairs") {
        compare_pairs(&stock, &ours);
    }
    if is_wanted("instructions") {
        service::compare_instructions(&stock, &ours);
    }
    if is_wanted("throughput") {
        service::compare_throughput(&stock, &ours);
    }
}

fn compare_allocations(off: &Subject, stock: &Subject, ours: &Subject) {
    let every = "prof:true,lg_prof_sample:0";
    let [base, theirs, own] = time_loops([off, &stock.with(every), &ours.with(every)], 64, 200_000);
    let (theirs, own) = (theirs - base, own - base);
    println!("A sample: stock {theirs:.0} ns, heaplens {own:.0} ns, ratio {:.2}", own / theirs);

    for (size, count) in [(64, 30_000_000), (4096, 10_000_000), (1 << 20, 200_000)] {
        let [base, theirs, own] = time_loops([off, stock, ours], size, count);
        println!("Only allocating {size} B: off {base:.1} ns, stock {theirs:.1} ns, heaplens {own:.1} ns");
    }
}

fn compare_pairs(stock: &Subject, ours: &Subject) {
    const PAIRS: usize = 2_560_000;
    for (gibibytes, threads) in [("0", "1"), ("1", "1"), ("16", "1"), ("16", "64")] {
        let [theirs, own] = [stock, ours].map(|subject| {
            let tool =
                ["--tool=callgrind", "--callgrind-out-file=/dev/null", "--toggle-collect=*replace_blocks*"];
            let mut valgrind = subject.under_valgrind(&tool);
            let report =
                valgrind.args(["pairs", gibibytes, threads, &PAIRS.to_string()]).output().expect("valgrind");
            assert!(report.status.success(), "{}", String::from_utf8_lossy(&report.stderr));
            instructions(&report.stderr) / PAIRS as f64
        });
        println!(
            "Instructions for an unsampled pair, {gibibytes} GiB, {threads} threads: stock {theirs:.1}, heaplens {own:.1}"
        );
    }
}

/// The least time of several rounds, in which the subjects take turns.
fn time_loops(subjects: [&Subject; 3], size: usize, count: usize) -> [f64; 3] {
    let time = |subject: &Subject| -> f64 {
        output_of(subject.command().args(["loop", &size.to_string(), &count.to_string()]))
            .trim()
            .parse()
            .unwrap()
    };
    let rounds: Vec<[f64; 3]> = (0..ROUNDS).map(|_| subjects.map(time)).collect();
    std::array::from_fn(|index| rounds.iter().map(|round| round[index]).fold(f64::MAX, f64::min))
}

fn build_stock() -> PathBuf {
    let build =
        ["bench", "--bench", "overhead_stock", "--no-default-features", "--no-run", "--message-format=json"];
    let messages = output_of(Command::new(env!("CARGO")).args(build));
    let messages = messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let built = messages.into_iter().find(|message| message["target"]["name"] == "overhead_stock").unwrap();
    built["executable"].as_str().unwrap().into()
}

fn instructions(valgrind_report: &[u8]) -> f64 {
    let report = String::from_utf8_lossy(valgrind_report);
    let count = report.lines().find_map(|line| line.split_once("refs:")).expect(&report).1;
    count.replace(',', "").trim().parse().unwrap()
}

impl Subject {
    fn with(&self, options: &'static str) -> Self {
        Self { options, ..self.clone() }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("_RJEM_MALLOC_CONF", self.options);
        command
    }

    /// Under valgrind, which counts instructions. The history goes by the clock, so it is left out.
    fn counting(&self) -> Command {
        self.under_valgrind(&["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"])
    }

    fn under_valgrind(&self, tool: &[&str]) -> Command {
        let mut command = Command::new("valgrind");
        command.args(tool).arg(&self.program);
        command.env("_RJEM_MALLOC_CONF", self.options).env("HEAPLENS_SNAPSHOT_INTERVAL", "off");
        command
    }
}
