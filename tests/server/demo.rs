//! The demo, and the commands that go with the server.

use std::process::Command;

use crate::common::{Demo, folded_total, get, output_of, wait_for, wait_for_gauge};

fn heaplens(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heaplens"));
    command.args(arguments);
    command
}

#[test]
fn the_leak_is_named_and_sigterm_ends_it_cleanly() {
    let mut demo = Demo::start(&["--leak-rate", "1GiB"], &[]);
    wait_for_gauge(demo.address, "heaplens_allocated_bytes", 256 << 20);
    let by_span = get(demo.address, "/flamegraph?format=folded&group_by=span").text();
    // The cache and the pages hold the rest, and the leak stops at 256 MiB.
    assert!((140 << 20..=310 << 20).contains(&folded_total(&by_span, "[span checkout]")), "{by_span}");
    assert!(get(demo.address, "/flamegraph").text().contains("demo::checkout::leak_receipt"));

    let address = demo.address.to_string();
    output_of(&mut heaplens(&["healthcheck", &address]));
    output_of(Command::new("sh").args(["-c", &format!("kill -TERM {}", demo.process.id())]));
    assert!(demo.process.wait().unwrap().success());
    assert_eq!(heaplens(&["healthcheck", &address]).output().unwrap().status.code(), Some(1));
}

#[test]
fn track_lists_the_leak_and_leaves_tracking_as_it_found_it() {
    let (demo, dir) = (Demo::start(&[], &[]), tempfile::tempdir().unwrap());
    let is_tracking = || get(demo.address, "/status").json()["tracking"] == true;
    let table = output_of(
        heaplens(&["track", &demo.url, "--for", "2s", "-o", "tracked.svg"]).current_dir(dir.path()),
    );
    let row = table.lines().find(|row| row.contains("leak_receipt")).expect(&table);
    assert!(row.contains("request > checkout") && row.contains("checkout.rs:"), "{row}");
    assert!(std::fs::read_to_string(dir.path().join("tracked.svg")).unwrap().contains("leak_receipt"));
    assert!(!is_tracking());

    let mut interrupted = heaplens(&["track", &demo.url, "--for", "1h", "--json"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the start", || is_tracking().then_some(()));
    assert!(
        output_of(&mut heaplens(&["track", &demo.url, "--for", "0", "--json"])).contains("\"active\": true")
    );
    output_of(Command::new("sh").args(["-c", &format!("kill -INT {}", interrupted.id())]));
    assert!(interrupted.wait().unwrap().success() && !is_tracking());
}
