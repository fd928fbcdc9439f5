//! `heaplens::measure` beside the dhat crate in its testing mode, in turns. Both must give the same figures.

mod workload;

use std::process::Command;
use std::time::Instant;

heaplens::allocator!();

const ROUNDS: usize = 9;

fn with_heaplens() -> Vec<u64> {
    let began = Instant::now();
    let ((), usage) = heaplens::measure(workload::run);
    vec![
        began.elapsed().as_micros() as u64,
        usage.leaked.bytes,
        usage.allocated.bytes,
        usage.allocated.blocks,
    ]
}

fn with_dhat() -> Vec<u64> {
    let output =
        Command::new(env!("CARGO")).args(["bench", "--quiet", "--bench", "measure_dhat"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn main() {
    let rounds = [(); ROUNDS].map(|()| [with_heaplens(), with_dhat()]);
    assert!(rounds.iter().all(|[ours, theirs]| ours[1..] == theirs[1..]), "{rounds:?}");
    let [ours, theirs] = [0, 1].map(|side| {
        let mut times = rounds.each_ref().map(|round| round[side][0]);
        times.sort_unstable();
        times[ROUNDS / 2] as f64 / 1000.0
    });
    println!(
        "{} blocks: heaplens {ours:.0} ms, dhat {theirs:.0} ms, {:.1} times as fast",
        rounds[0][0][3],
        theirs / ours
    );
}
