//! What cannot be profiled gets a clear message, and still runs.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

#[track_caller]
fn assert_runs_with_message(program: &str, message: &str) {
    let output = run(&[program, "once"]).output().unwrap();
    assert_eq!(output.status, Command::new(program).arg("once").output().unwrap().status);
    let stderr = text(&output.stderr);
    assert!(stderr.contains(message) && stderr.lines().count() == 1, "{stderr}");
}

#[test]
fn static_setuid_and_private_malloc_programs() {
    assert_runs_with_message(&build("leak.c", &["-static"]), "is statically linked");
    assert_runs_with_message(&build("private.c", &[]), "has a private allocator");
    let setuid = build("leak.c", &["-DSETUID"]);
    fs::set_permissions(&setuid, fs::Permissions::from_mode(0o4700)).unwrap();
    assert_runs_with_message(&setuid, "is setuid");
}

#[test]
#[ignore = "needs musl-gcc"]
fn a_musl_program() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("leak");
    output_of(Command::new("musl-gcc").arg(source_path("leak.c")).arg("-o").arg(&program));
    assert_runs_with_message(program.to_str().unwrap(), "is built for musl");
}

#[test]
fn a_static_program_behind_a_wrapper() {
    let mut running =
        Running::start(&mut run(&["env", &build("habits.c", &["-static", "-pthread"]), "hold"]));
    assert!(running.refusal("/flamegraph").contains("is statically linked"));
    let status: serde_json::Value = serde_json::from_str(&running.get("/status")).unwrap();
    assert!(
        status["ok"] == false && status["findings"].to_string().contains("is statically linked"),
        "{status}"
    );
    let (code, stderr) = running.finish();
    assert!(code == Some(0) && stderr.contains("is statically linked"), "{stderr}");
}

#[test]
fn a_rust_program_with_jemalloc_built_in() {
    let output = run(&[HEAPLENS, "--version"]).output().unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("private allocator"), "{output:?}");
}

#[test]
fn memory_that_does_not_come_from_malloc() {
    // At this interval, libc's few small blocks are never sampled.
    let running = Running::start(run(&[&*habits(), "mmap"]).env("MALLOC_CONF", "lg_prof_sample:40"));
    assert!(running.refusal("/flamegraph").contains("does not come from malloc"));
    assert!(running.get("/status").contains("does not come from malloc"));
}

#[test]
fn memory_that_does_not_come_from_malloc_still_has_a_history_and_leaves_evidence() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = run(&[&*habits(), "mmap"]);
    command.env("HEAPLENS_DUMP_DIR", dir.path()).envs([
        ("MALLOC_CONF", "lg_prof_sample:40"),
        ("HEAPLENS_SNAPSHOT_INTERVAL", "200ms"),
        ("HEAPLENS_MEMORY_LIMIT", "90MiB"),
    ]);
    let running = Running::start(&mut command);
    wait_for_history(running.address(), 3.0);
    wait_for("a profile near the limit", || running.get("/saved").contains("pct-").then_some(()));
    assert!(!running.get("/status").contains("fails"));
}

#[test]
fn profiling_turned_off_by_the_user() {
    let running = Running::start(run(&[&*habits(), "hold"]).env("MALLOC_CONF", "prof:false"));
    assert!(running.refusal("/hprof").contains("MALLOC_CONF"));
}

#[test]
fn a_taken_port_does_not_stop_the_program() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let output = run_with(&["--listen", &address], &["echo", "ran"]).output().unwrap();
    assert!(output.status.success() && output.stdout == b"ran\n");
    assert!(text(&output.stderr).contains(&address) && text(&output.stderr).contains("without profiling"));
}

#[test]
fn a_bad_variable_does_not_stop_the_program() {
    for name in ["HEAPLENS_LISTEN", "HEAPLENS_SNAPSHOT_INTERVAL", "HEAPLENS_TOKEN_FILE"] {
        let output = run(&["echo", "ran"]).env(name, "nonsense").output().unwrap();
        assert!(output.status.success() && output.stdout == b"ran\n", "{output:?}");
        assert!(text(&output.stderr).contains(name) && text(&output.stderr).contains("without profiling"));
    }
}

#[test]
fn a_limit_on_file_size_does_not_stop_the_program() {
    let script = r#"ulimit -f 1; exec "$0" run --listen 0 -- echo ran"#;
    let output = Command::new("sh").args(["-c", script, HEAPLENS]).output().unwrap();
    assert!(output.status.success() && output.stdout == b"ran\n", "{output:?}");
    assert!(text(&output.stderr).contains("without profiling"), "{output:?}");
}

#[test]
fn a_wrong_call_stops_before_the_program_starts() {
    let program = habits();
    for (options, program, code, message) in [
        (&["--listen", "nonsense"][..], "echo", 2, "nonsense"),
        (&["-o", "-"], "echo", 2, "streams belong to the program"),
        (&["-o", &program], &program, 2, "would be overwritten"),
        (&["-o", "/no/such/directory/a.svg"], "echo", 1, "cannot write"),
        (&["-o", "a.hprof", "--at", "peak"], "echo", 2, "--at does not go"),
        (&[], "no-such-program", 127, "no-such-program"),
        (&[], "/dev/null", 126, "/dev/null"),
    ] {
        let output = run_with(options, &[program, "hold"]).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{output:?}");
        assert!(text(&output.stderr).contains(message), "{output:?}");
    }
}
