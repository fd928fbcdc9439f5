//! Other tools read the same from us.

use std::process::Command;

use crate::common::{folded_total, get, in_own_process, output_of};
use crate::cpu::{assert_three_to_one, under_load};
use crate::pprof::Profile;
use crate::{blocks, folded, server};

#[inline(never)]
fn hold_mixed_sizes() -> [Vec<Vec<u8>>; 3] {
    [blocks(1 << 19, 64), blocks(1 << 15, 4096), blocks(16, 8 << 20)]
}

#[track_caller]
fn assert_close(ours: f64, theirs: f64) {
    assert!(ours > 2e8 && (ours / theirs - 1.0).abs() < 0.01, "{ours} against {theirs}");
}

fn go_pprof(flags: &[&str], path: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let mut go = Command::new("go");
    go.args(["tool", "pprof", "-timeout=120"]).args(flags).arg(format!("http://{}{path}", server()));
    output_of(go.env("PPROF_TMPDIR", dir.path()).env("CGO_ENABLED", "0"))
}

/// The `cum` column, which jeprof and pprof both put fourth before or after the running sum.
fn cumulative(table: &str, function: &str) -> f64 {
    let row = table
        .lines()
        .find(|row| row.contains(function))
        .unwrap_or_else(|| panic!("no {function} in {table}"));
    row.split_whitespace().nth(3).unwrap().trim_end_matches(char::is_alphabetic).parse().unwrap()
}

#[test]
fn the_ledger_agrees_with_its_dump_as_jemalloc_pprof_reads_it() {
    in_own_process(&[], || {
        let _held = hold_mixed_sizes();
        drop(hold_mixed_sizes());
        let (ledger, dump) = (folded_total(&folded(""), ""), get(server(), "/hprof").ok().body);
        let parsed = pprof_util::parse_jeheap(&dump[..], None).unwrap();
        let theirs = Profile::open(&parsed.to_pprof(("inuse_space", "bytes"), ("space", "bytes"), None));
        assert_close(ledger as f64, theirs.sample.iter().map(|sample| sample.value[0] as f64).sum());
    });
}

#[test]
#[ignore = "needs jeprof"]
fn jeprof_gets_the_names_and_the_total_from_a_url() {
    in_own_process(&[], || {
        let (_held, dir) = (hold_mixed_sizes(), tempfile::tempdir().unwrap());
        let mut jeprof = Command::new("jeprof");
        jeprof.args(["--text", "--show_bytes", &format!("http://{}/pprof/heap", server())]);
        let table = output_of(jeprof.env("JEPROF_TMPDIR", dir.path()).current_dir(dir.path()));
        assert_close(
            folded_total(&folded(""), "hold_mixed_sizes") as f64,
            cumulative(&table, "server::peers::hold_mixed_sizes"),
        );
    });
}

#[test]
#[ignore = "needs go"]
fn go_pprof_gets_the_names_the_lines_and_the_total_from_a_url() {
    in_own_process(&[], || {
        let _held = hold_mixed_sizes();
        let table = go_pprof(&["-top", "-unit=B"], "/debug/pprof/heap");
        assert!(table.contains("Type: inuse_space"));
        assert_close(
            folded_total(&folded(""), "hold_mixed_sizes") as f64,
            cumulative(&table, "server::peers::hold_mixed_sizes"),
        );
        assert!(go_pprof(&["-top", "-lines"], "/debug/pprof/allocs").contains("tests/server/peers.rs:"));
    });
}

#[test]
#[ignore = "needs go"]
fn go_pprof_reads_a_three_to_one_load() {
    in_own_process(&[], || {
        // Go compiles its pprof at the first use.
        go_pprof(&["-raw"], "/debug/pprof/mutex");
        let table =
            under_load(|| go_pprof(&["-top", "-unit=ms"], "/debug/pprof/profile?seconds=4&frequency=999"));
        let (three, one) = (cumulative(&table, "three_parts"), cumulative(&table, "one_part"));
        println!("{three} ms to {one} ms");
        // Every kernel in use ticks at least once in 10 ms.
        assert_three_to_one(three, one, ((three + one) / 10.0) as i64);
    });
}
