//! Where a C program's memory is: under `heaplens run`, and by its PID alone.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::support::*;

fn program() -> String {
    build("memory.c", &["-pthread"])
}

fn under_run(state: &str, options: &str) -> Value {
    let running = Running::start(
        run(&[&*program(), state]).env("MALLOC_CONF", options).env("HEAPLENS_SNAPSHOT_INTERVAL", "off"),
    );
    serde_json::from_str(&running.get("/memory")).unwrap()
}

#[track_caller]
fn assert_size(memory: &Value, pointer: &str, mebibytes: Range<f64>) {
    assert!(
        mebibytes.contains(&(memory.pointer(pointer).unwrap().as_f64().unwrap() / MIB)),
        "{pointer} in {memory:#}"
    );
}

#[test]
fn written_blocks_are_live_and_a_reservation_is_not() {
    let memory = under_run("written", "dirty_decay_ms:-1");
    assert_size(&memory, "/parts/live_heap", 198.0..203.0);
    assert_size(&memory, "/untouched", 0.0..2.0);
    assert_size(&memory, "/parts/freed_not_returned", 0.0..2.0);
    assert!(memory["largest_gap"].is_null(), "{memory:#}");
    assert_size(&under_run("reserved", ""), "/untouched", 197.0..226.0);
}

#[test]
fn the_caches_of_idle_threads_are_not_live() {
    let memory = under_run("idle", "tcache_max:32768,prof_active:false");
    // Each of the 100 caches has a table, in whole pages of jemalloc's. On AArch64 those are 64 KiB.
    assert_size(&memory, "/allocated", 0.0..8.0);
    assert_size(&memory, "/within_parts/thread_caches", 50.0..200.0);
    assert!(memory["summary"].to_string().contains("`tcache_max:1024` to MALLOC_CONF"), "{memory:#}");
}

#[test]
fn fragmentation_has_its_size_class_and_its_site() {
    let memory = under_run("thinned", "lg_prof_sample:18");
    assert_size(&memory, "/size_classes/0/free", 85.0..92.0);
    let class = &memory["size_classes"][0];
    assert!(class["size"] == 256 && class["sites"][0]["function"] == "keep_one_in_ten", "{memory:#}");
}

/// It ends when this is dropped, which closes its input.
fn alone(state: &str) -> Child {
    let mut child =
        Command::new(program()).arg(state).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn memory_of(pid: impl ToString) -> Command {
    let mut command = Command::new(HEAPLENS);
    command.args(["memory", &pid.to_string()]);
    command
}

fn json_of(child: &Child) -> Value {
    serde_json::from_str(&output_of(memory_of(child.id()).arg("--json"))).unwrap()
}

#[track_caller]
fn assert_refusal(output: Output, code: i32, words: &str) {
    assert!(output.status.code() == Some(code) && text(&output.stderr).contains(words), "{output:?}");
    assert!(output.stdout.is_empty());
}

#[test]
fn a_pid_needs_nothing_inside_the_process() {
    let mut child = alone("mixed");
    let (memory, table) = (json_of(&child), output_of(&mut memory_of(child.id())));
    assert_size(&memory, "/parts/glibc_arenas", 100.0..106.0);
    assert_size(&memory, "/parts/other_anonymous", 40.0..45.0);
    assert_size(&memory, "/parts/shared_memory", 19.0..21.0);
    let parts = memory["parts"].as_object().unwrap().values();
    assert_eq!(memory["rss"], parts.map(|bytes| bytes.as_u64().unwrap()).sum::<u64>());
    assert!(
        ["\n  Arenas of C's malloc ", "From outside, live blocks cannot"].iter().all(|it| table.contains(it)),
        "{table}"
    );
    child.wait().unwrap();
}

#[test]
fn a_zombie_is_one_only_when_its_last_thread_has_ended() {
    let mut child = alone("headless");
    wait_for("the main thread to end", || is_gone(child.id()).then_some(()));
    assert_size(&json_of(&child), "/parts/other_anonymous", 30.0..36.0);

    drop(child.stdin.take());
    let threads = || std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().count();
    wait_for("the other thread to end", || (threads() == 1).then_some(()));
    assert_refusal(memory_of(child.id()).output().unwrap(), 1, "is a zombie");
    child.wait().unwrap();
}

#[test]
fn what_is_no_process_is_refused() {
    // Above the kernel's highest.
    assert_refusal(memory_of(4_194_305).output().unwrap(), 1, "there is no process 4194305");
    for target in ["", "redis", "99999999999"] {
        assert_refusal(memory_of(target).output().unwrap(), 2, "neither a URL nor a PID");
    }
}

#[test]
#[ignore = "needs root, to become another user"]
fn another_users_process_is_refused_with_the_fix() {
    let (mut child, dir) = (alone(""), tempfile::tempdir().unwrap());
    // That user may not reach the target directory.
    let copy = dir.path().join("heaplens");
    output_of(Command::new("install").arg(HEAPLENS).arg(&copy));
    output_of(Command::new("chmod").arg("755").arg(dir.path()));
    let output = Command::new(copy).args(["memory", &child.id().to_string()]).uid(65_534).output().unwrap();
    assert_refusal(output, 1, "as the process's user or as root");
    child.wait().unwrap();
}
