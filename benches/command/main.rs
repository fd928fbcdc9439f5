//! From dump to SVG: `heaplens flame` beside `jeprof --collapsed | flamegraph.pl`.
//!
//! `cargo bench --bench command` needs jeprof, binutils, GNU time and flamegraph.pl (in `PATH`, or
//! named by `FLAMEGRAPH_PL`). It fails if a target is missed.

mod dump;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

const HEAPLENS: &str = env!("CARGO_BIN_EXE_heaplens");
const MIN_SPEEDUP: f64 = 50.0;
const MAX_MIB: f64 = 200.0;
const MAX_GROWTH: f64 = 20.0;
/// With `--all-frames`, heaplens draws every frame that the peer does.
const VARIANTS: [&str; 2] = ["flame", "flame --all-frames"];

struct Cost {
    cpu_seconds: f64,
    wall_seconds: f64,
    peak_mib: f64,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` also runs this, without the flag and unoptimized.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    let program = dump::Program::read(Path::new(HEAPLENS));
    println!(
        "program: {} MB; stacks {} deep\n",
        fs::metadata(HEAPLENS).unwrap().len() / 1_000_000,
        dump::DEPTH
    );
    println!(
        "{:>7}  {:<36} {:>8} {:>8} {:>9} {:>8}",
        "stacks", "command", "CPU s", "wall s", "peak MiB", "SVG MB"
    );
    let mut verdicts = Vec::new();

    fs::write(dir.join("dump.heap"), program.dump(10_000)).unwrap();
    let script =
        r#"jeprof --collapsed "$HEAPLENS" dump.heap | tee peer.folded | perl "$FLAMEGRAPH_PL" >out.svg"#;
    let peer = measure(dir, 10_000, "jeprof --collapsed | flamegraph.pl", script, 1);
    let folded = fs::read_to_string(dir.join("peer.folded")).unwrap();
    let peer_total: i64 =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
    for variant in VARIANTS {
        let speedup = peer.cpu_seconds / flame(dir, 10_000, variant, 10).cpu_seconds;
        // jeprof rounds each stack down, and heaplens to the nearest byte.
        assert!(drawn_total(dir).abs_diff(peer_total) <= 10_000, "the totals differ");
        let claim = format!("{variant}: {speedup:.0} times less CPU at 10,000 stacks (target {MIN_SPEEDUP})");
        verdicts.push((speedup >= MIN_SPEEDUP, claim));
    }

    fs::write(dir.join("dump.heap"), program.dump(100_000)).unwrap();
    for variant in VARIANTS {
        let peak = flame(dir, 100_000, variant, 2).peak_mib;
        verdicts
            .push((peak < MAX_MIB, format!("{variant}: {peak:.0} MiB at 100,000 stacks (target {MAX_MIB})")));
    }

    verdicts.extend(scaling(dir));

    println!();
    verdicts
        .iter()
        .for_each(|(is_met, claim)| println!("{} {claim}", if *is_met { "met   " } else { "MISSED" }));
    if verdicts.iter().all(|(is_met, _)| *is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Near the readers' limits, ten times the input may cost a little over ten times as much.
fn scaling(dir: &Path) -> Vec<(bool, String)> {
    let inputs = [
        ("folded", 4_900_000, dump::folded as fn(usize) -> String),
        ("mappings", 60_000, dump::with_mappings),
    ];
    let mut verdicts = Vec::new();
    for (name, largest, input) in inputs {
        for command in ["top", "flame"] {
            let [small, large] = [largest / 10, largest].map(|count| {
                fs::write(dir.join("input"), input(count)).unwrap();
                let script = format!(r#"ulimit -v 3000000; "$HEAPLENS" {command} input >out.svg"#);
                measure(dir, count, &format!("heaplens {command}, {name}"), &script, 1)
            });
            let (time, memory) =
                (large.cpu_seconds / small.cpu_seconds.max(0.01), large.peak_mib / small.peak_mib);
            let claim = format!(
                "{command}, {name}: ten times the input takes {time:.0} times the CPU, {memory:.0} times the memory (target {MAX_GROWTH})"
            );
            verdicts.push((time.max(memory) <= MAX_GROWTH, claim));
        }
    }
    verdicts
}

fn flame(dir: &Path, stacks: usize, variant: &str, runs: u32) -> Cost {
    let script = format!(r#""$HEAPLENS" {variant} dump.heap >out.svg"#);
    measure(dir, stacks, &format!("heaplens {variant}"), &script, runs)
}

/// The mean of `runs`, and the peak of the largest single process.
fn measure(dir: &Path, stacks: usize, name: &str, script: &str, runs: u32) -> Cost {
    let output = Command::new("time")
        .args(["-o", "cost", "-f", "%U %S %e %M", "bash", "-eo", "pipefail", "-c"])
        .arg(format!("for _ in $(seq {runs}); do {script}; done"))
        .env("HEAPLENS", HEAPLENS)
        .env("FLAMEGRAPH_PL", flamegraph_pl())
        .env_remove("DEBUGINFOD_URLS")
        .current_dir(dir)
        .output()
        .expect("GNU time is not installed");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    let report = fs::read_to_string(dir.join("cost")).unwrap();
    let numbers: Vec<f64> = report.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let cost = Cost {
        cpu_seconds: (numbers[0] + numbers[1]) / f64::from(runs),
        wall_seconds: numbers[2] / f64::from(runs),
        peak_mib: numbers[3] / 1024.0,
    };
    let Cost { cpu_seconds, wall_seconds, peak_mib } = cost;
    let svg = fs::metadata(dir.join("out.svg")).unwrap().len() as f64 / 1e6;
    println!("{stacks:>7}  {name:<36} {cpu_seconds:>8.3} {wall_seconds:>8.3} {peak_mib:>9.0} {svg:>8.1}");
    cost
}

fn flamegraph_pl() -> std::ffi::OsString {
    const DEBIAN: &str = "/usr/share/perl5/Devel/NYTProf";
    let dirs = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&dirs).chain([DEBIAN.into()]).map(|dir| dir.join("flamegraph.pl"));
    let found = env::var_os("FLAMEGRAPH_PL").or_else(|| Some(places.find(|path| path.is_file())?.into()));
    found.expect("flamegraph.pl is not in PATH; set FLAMEGRAPH_PL")
}

fn drawn_total(dir: &Path) -> i64 {
    let svg = fs::read_to_string(dir.join("out.svg")).unwrap();
    roxmltree::Document::parse(&svg).unwrap().root_element().attribute("data-total").unwrap().parse().unwrap()
}
