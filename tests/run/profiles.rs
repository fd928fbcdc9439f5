//! What the profiles show.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

#[test]
fn a_planted_leak_is_named_by_file_and_line() {
    let source = fs::read_to_string(source_path("leak.c")).unwrap();
    let line = source.lines().position(|line| line.contains("/* the leak */")).unwrap() + 1;
    let running = Running::start(run(&[build("leak.c", &[])]).env("HEAPLENS_SNAPSHOT_INTERVAL", "200ms"));
    let suspect = running.only_suspect();
    assert_eq!(suspect["function"], "remember_request");
    assert!(suspect["location"].as_str().unwrap().ends_with(&format!("leak.c:{line}")), "{suspect}");
}

#[test]
fn the_heap_routes_are_of_the_program() {
    let program = habits();
    let running = Running::start(&mut run(&[&*program, "hold"]));
    assert!(running.banner.contains(&format!("profiling process {}", running.child.id())));
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
    assert!(!running.get("/flamegraph?format=folded&all_frames=1").contains("heaplens"));
    assert!(running.get("/hprof").starts_with("heap_v2/524288\n"));
    assert!(running.get("/pprof/cmdline").starts_with(&program));
    assert!(running.get("/flamegraph").contains("hold") && running.get("/").contains("hold"));
    for path in ["/debug/pprof/heap", "/debug/pprof/allocs", "/memory", "/metrics", "/status", "/healthz"] {
        assert!(!running.get(path).is_empty(), "{path}");
    }
}

#[test]
fn sampling_is_switched_from_outside() {
    let running = Running::start(&mut run(&[build("leak.c", &[])]));
    assert_eq!(running.request("POST", "/sampling/stop").0, 200);
    assert_eq!(running.request("POST", "/sampling/start?interval=64Ki").0, 200);
    assert!(running.get("/hprof").starts_with("heap_v2/65536\n"));
    let allocated = gauge(running.address(), "heaplens_allocated_bytes");
    wait_for_gauge(running.address(), "heaplens_allocated_bytes", allocated + (12 << 20));
    let folded = running.folded();
    assert!(mib_of(&folded, "remember_request") >= 3.0, "{folded}");
    assert_eq!(mib_of(&folded, "load_table"), 0.0);
}

#[test]
fn profiles_are_saved_near_the_memory_limit_with_a_port_or_without() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for listen in ["127.0.0.1:0", "off", &taken.local_addr().unwrap().to_string()] {
        let directory = tempfile::tempdir().unwrap();
        let mut command = run_with(&["--listen", listen], &[build("leak.c", &["-DTOUCH"])]);
        let _running = Running::start(
            command.env("HEAPLENS_DUMP_DIR", directory.path()).env("HEAPLENS_MEMORY_LIMIT", "160Mi"),
        );
        let is_profile = |entry: &fs::DirEntry| entry.path().to_string_lossy().ends_with(".pb.gz");
        let saved = wait_for(listen, || fs::read_dir(directory.path()).unwrap().flatten().find(is_profile));
        let folded = folded_of(&saved.path());
        assert!(mib_of(&folded, "remember_request") >= 48.0, "{listen}: {folded}");
    }
}

#[test]
fn without_a_port_a_dump_directory_that_cannot_work_is_pointed_out_at_the_start() {
    let output =
        run_with(&["--listen", "off"], &["true"]).env("HEAPLENS_DUMP_DIR", "/proc/nowhere").output().unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("Profiles are not saved"), "{output:?}");
}

#[test]
fn the_variable_switches_everything_off_even_with_a_dump_directory() {
    let mut command = run(&["sh", "-c", "cat /proc/$$/maps"]);
    let output = command.env("HEAPLENS_LISTEN", "off").env("HEAPLENS_DUMP_DIR", "/nowhere").output().unwrap();
    let maps = text(&output.stdout);
    assert!(
        maps.contains("[stack]") && !maps.contains("heaplens-agent") && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn an_exec_gives_the_process_a_new_identity_and_a_failed_one_does_not() {
    let script =
        format!("shopt -s execfail; echo ready; read; exec /; echo ready; read; exec {} hold", habits());
    let mut running = Running::start(&mut run(&["bash", "-c", &script]));
    let identity = |running: &Running| {
        running.get("/hprof").lines().find(|line| line.starts_with("# process ")).unwrap().to_owned()
    };
    let mut seen = vec![identity(&running)];
    for _ in 0..2 {
        running.step("\n");
        seen.push(identity(&running));
    }
    assert!(seen[0] == seen[1] && seen[1] != seen[2], "{seen:?}");
    assert!(
        seen.iter().all(|line| line.starts_with(&format!("# process {} ", running.child.id()))),
        "{seen:?}"
    );
}

#[test]
fn the_profile_at_exit_takes_its_format_from_the_name() {
    let (directory, program) = (tempfile::tempdir().unwrap(), build("leak.c", &[]));
    for (name, start) in
        [("a.pb.gz", &b"\x1f\x8b"[..]), ("a.hprof", b"heap_v2/"), ("a.svg", b"<"), ("a.json", b"\x1f\x8b")]
    {
        let mut command = run_with(&["--listen", "off", "-o", name], &[&*program, "once"]);
        let output = command.current_dir(&directory).output().unwrap();
        assert_eq!(output.status.code(), Some(3));
        assert!(text(&output.stderr).contains(&format!("wrote {name}")), "{output:?}");
        assert_eq!(text(&output.stderr).contains("holds gzipped pprof"), name == "a.json", "{output:?}");
        let file = directory.path().join(name);
        assert!(fs::read(&file).unwrap().starts_with(start), "{name}");
        if name != "a.svg" {
            let folded = folded_of(&file);
            assert_eq!(mib_of(&folded, "load_table"), 32.0);
            assert_within_sampling_error(mib_of(&folded, "remember_request"), 64.0);
        }
    }
}

#[test]
fn a_killed_program_leaves_its_heap_as_it_was_at_that_moment() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("killed.svg");
    let running = Running::start(&mut run_with(&["-o", file.to_str().unwrap()], &[&*habits(), "hold"]));
    drop(running);
    let graph = wait_for("the file", || fs::read_to_string(&file).ok());
    assert!(graph.contains("hold") && graph.contains("ended without calling exit"));
}

#[test]
fn a_rust_program_on_the_system_allocator_shows_its_memory() {
    let folded = Running::start(&mut run(&[build("buffers.rs", &[])])).folded();
    assert_within_sampling_error(mib_where(&folded, |stack| stack.contains("buffers::fill_cache")), 257.5);
}

#[test]
#[ignore = "needs python3"]
fn python_shows_its_buffers() {
    let script = "held = [bytearray(16383) for _ in range(16384)]; print('ready', flush=True); input()";
    let folded = Running::start(&mut run(&["python3", "-c", script])).folded();
    assert_within_sampling_error(mib_where(&folded, |_| true), 256.0);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_shows_its_keys() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = run(&["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]);
    let running = Running::start(command.current_dir(&directory));
    let client = |words: &[&str]| {
        output_of(Command::new("redis-cli").current_dir(&directory).args(["-s", "socket"]).args(words))
    };
    client(&["eval", "for key = 1, 200000 do redis.call('set', key, string.rep('x', 1000)) end", "0"]);
    let memory = client(&["info", "memory"]);
    let used: f64 =
        memory.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap();

    let folded = running.folded();
    let counted = gauge(running.address(), "heaplens_allocated_bytes") as f64;
    assert!((counted / used - 1.0).abs() < 0.02, "{counted} is not {used}");
    assert!(used > 190.0 * MIB && !folded.contains("libjemalloc"), "{folded}");
    assert_within_sampling_error(mib_where(&folded, |_| true), used / MIB);
}
