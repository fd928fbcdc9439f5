//! Selects the heaps and prints the table. Each row comes from a fresh process, one at a time.

mod answer;
mod application;
mod heap;
mod measure;
#[allow(dead_code, reason = "the `server` benchmark uses the rest")]
#[path = "../../server/meter.rs"]
mod meter;

use std::process::{Command, Stdio};

use self::heap::Shape;
use self::measure::{Figures, Outcome};

/// Before a size and a shape, it has this very process measured, which suits a profiler too.
const ONE: &str = "--one";
const DEFAULT_GIB: [f64; 2] = [1.0, 10.0];
/// From this size on, only the hash maps are run unless shapes are named.
const LARGE_GIB: f64 = 10.0;
const TARGET_PAUSE_MS_PER_GIB: f64 = 50.0;
const TARGET_SECONDS_PER_GIB: f64 = 5.0;
const TARGET_EXTRA_PERCENT: f64 = 10.0;

pub fn run(allocator: &str) {
    let (mut sizes, mut shapes, mut is_one) = (Vec::new(), Vec::new(), false);
    // Cargo adds `--bench`.
    for argument in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match (argument.parse::<f64>(), Shape::ALL.into_iter().find(|shape| shape.name() == argument)) {
            (Ok(gib), _) if gib > 0.0 => sizes.push(gib),
            (_, Some(shape)) => shapes.push(shape),
            _ if argument == ONE => is_one = true,
            _ => panic!("{argument} is neither a size in GiB nor one of {:?}", Shape::ALL.map(Shape::name)),
        }
    }
    if is_one {
        let (&[gib], &[shape]) = (&sizes[..], &shapes[..]) else { panic!("{ONE} takes a size and a shape") };
        return println!("{}", serde_json::to_string(&measure::measure(shape, gib)).unwrap());
    }
    println!(
        "| Allocator | Shape | Heap, GiB | Objects, millions | Pause, ms | No scan, ms | `fork()`, ms | \
         Answer, s | CPU, s | Extra, MiB | Of the heap | Missed |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|");
    let mut wrong = 0;
    for &gib in if sizes.is_empty() { &DEFAULT_GIB[..] } else { &sizes } {
        let usual = if gib < LARGE_GIB { &Shape::ALL[..] } else { &[Shape::Map, Shape::Shuffled] };
        for &shape in if shapes.is_empty() { usual } else { &shapes } {
            let figures = in_own_process(shape, gib);
            wrong += usize::from(figures.outcome == Outcome::Wrong);
            print_row(allocator, shape, gib, figures);
        }
    }
    assert!(wrong == 0, "{wrong} of the answers were wrong");
}

fn in_own_process(shape: Shape, gib: f64) -> Figures {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args([ONE, &gib.to_string(), shape.name()]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{} at {gib} GiB: {}", shape.name(), output.status);
    serde_json::from_slice(&output.stdout).unwrap()
}

fn print_row(allocator: &str, shape: Shape, gib: f64, figures: Figures) {
    let Figures { heap_mib, objects, scan, no_scan, fork, seconds, extra_mib, outcome } = figures;
    let extra_percent = 100.0 * extra_mib / heap_mib;
    let targets = [
        ("pause", scan.pause.own_ms > TARGET_PAUSE_MS_PER_GIB * gib),
        ("time", seconds > TARGET_SECONDS_PER_GIB * gib),
        ("memory", extra_percent >= TARGET_EXTRA_PERCENT),
        ("gave up", outcome == Outcome::GaveUp),
        ("wrong answer", outcome == Outcome::Wrong),
    ];
    let missed: Vec<_> = targets.iter().filter(|(_, is_missed)| *is_missed).map(|(name, _)| *name).collect();
    println!(
        "| {allocator} | {} | {:.2} | {:.1} | {} | {no_scan} | {fork} | {seconds:.1} | {:.1} | {extra_mib:.0} | \
         {extra_percent:.1}% | {} |",
        shape.name(),
        heap_mib / 1024.0,
        objects as f64 / 1e6,
        scan.pause,
        scan.others_cpu_seconds,
        missed.join(", ")
    );
}
