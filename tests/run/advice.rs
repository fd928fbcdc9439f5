//! Advice names only what the user of this program can change.

use crate::support::*;

const FOR_RUST: [&str; 4] = ["strip = false", "Cargo", "RUSTFLAGS", "`unprefixed`"];

#[track_caller]
fn assert_advice(program: &[&str], expected: &[&str], unexpected: &[&str]) {
    let running = Running::start(&mut run(program));
    let advice = running.get("/status") + &running.get("/memory");
    assert!(expected.iter().all(|words| advice.contains(words)), "{advice}");
    assert!(!FOR_RUST.iter().chain(unexpected).any(|words| advice.contains(words)), "{advice}");
}

#[test]
fn a_stripped_c_program_is_told_nothing_of_cargo() {
    assert_advice(
        &[&build("leak.c", &["-s", "-Wl,--build-id=none"])],
        &["Deploy it unstripped", "-Wl,--build-id"],
        &[],
    );
}

#[test]
#[ignore = "needs Debian's python3, and node"]
fn each_interpreter_is_told_of_its_own_heap() {
    let python = "import sys; kept = [(n, str(n)) for n in range(10**6)]; print('ready', flush=True); sys.stdin.read()";
    assert_advice(
        &["/usr/bin/python3", "-c", python],
        &["PYTHONMALLOC", "-dbgsym", "a runtime's own heap"],
        &[],
    );
    let node = "globalThis.kept = Array.from({length: 3e6}, (_, n) => ({n})); console.log('ready'); process.stdin.resume()";
    assert_advice(&["node", "-e", node], &["heapsnapshot"], &["PYTHONMALLOC"]);
}
