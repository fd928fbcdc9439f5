//! Forked workers and started programs.

use std::fs;

use crate::support::*;

fn workers(options: &[&str], arguments: &[&str]) -> Running {
    let program = build("workers.c", &["-ldl"]);
    Running::start(
        run_with(options, &[&[&*program], arguments].concat()).env("HEAPLENS_SNAPSHOT_INTERVAL", "200ms"),
    )
}

fn held(running: &Running) -> [f64; 2] {
    let folded = running.folded();
    ["load_config", "fill_buffer"].map(|function| mib_of(&folded, function).round())
}

#[test]
fn an_inherited_block_counts_once_and_for_as_long_as_any_process_has_it() {
    for allocator in ["jemalloc", "keep"] {
        let mut running = workers(&["--allocator", allocator], &["share"]);
        assert_eq!(held(&running), [64.0, 64.0]);
        let grouped = running.get("/flamegraph?format=folded&group_by=process");
        let of = |pid: &str| {
            mib_where(&grouped, |stack| stack.starts_with(&format!("[process {pid} (workers)];"))).floor()
        };
        assert_eq!([of(&running.child.id().to_string()), of(&running.said)], [64.0, 16.0], "{grouped}");
        // The gauges are of the first process.
        let allocated = gauge(running.address(), "heaplens_allocated_bytes");
        assert!(
            (60 << 20..76 << 20).contains(&allocated) || allocator == "keep",
            "{}",
            running.get("/memory")
        );

        running.step("\n");
        assert_eq!(held(&running), [64.0, 64.0], "three workers still have it");
        running.step("\n");
        wait_for("the workers' end", || (held(&running)[1] < 64.0).then_some(()));
        assert_eq!(held(&running), [0.0, 16.0]);
        assert_eq!(
            mib_where(&running.get("/flamegraph?format=folded&at=peak"), |stack| stack.contains("main;"))
                .floor(),
            128.0
        );
    }
}

#[test]
fn a_raw_clone_does_not_speak_for_its_parent() {
    let running = workers(&[], &["clone"]);
    assert_eq!(held(&running), [64.0, 64.0]);
    assert!(
        running
            .get("/flamegraph?format=folded&group_by=process")
            .contains(&format!("[process {} ", running.said))
    );
}

#[test]
fn without_children_only_the_first_process_is_profiled() {
    let running = workers(&["--children", "none"], &["share"]);
    assert_eq!(held(&running), [64.0, 0.0]);
    assert!(running.get("/status").contains("These children are not profiled"));
}

#[test]
fn a_leak_in_one_worker_is_named_with_its_process() {
    let running = workers(&[], &["leak"]);
    let suspect = running.only_suspect();
    assert_eq!(suspect["function"], "keep_session");
    let pid: u32 = running.said.parse().unwrap();
    assert_eq!(suspect["processes"], serde_json::json!([{ "pid": pid, "name": "workers" }]));
}

#[test]
fn thousands_of_workers_leave_nothing_but_their_total() {
    let mut running = workers(&[], &["churn"]);
    let helper = running.helper();
    let mut sizes = Vec::new();
    for round in 1..=3 {
        wait_for("the workers' end", || (held(&running) == [64.0, 0.0]).then_some(()));
        let ever = running.get("/flamegraph?format=folded&metric=alloc_space&group_by=process");
        assert_eq!(mib_of(&ever, "fill_buffer"), f64::from(round) * 16_000.0);
        assert_eq!(ever.matches("fill_buffer").count(), 1, "{ever}");
        sizes.push(fs::read_dir(format!("/proc/{helper}/fd")).unwrap().count());
        running.step("\n");
    }
    assert!(sizes[2] <= sizes[0] + 8, "{sizes:?}");
}

#[test]
fn a_library_that_only_a_worker_has_loaded_has_its_names() {
    let running = workers(&[], &["plugin", &build("plugins.c", &["-DNAME=in_worker", "-shared", "-fPIC"])]);
    assert_eq!(mib_of(&running.folded(), "in_worker"), 32.0);
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("dump"), running.get("/hprof")).unwrap();
    assert_eq!(mib_of(&folded_of(&directory.path().join("dump")), "in_worker"), 32.0);
}

#[test]
fn an_orphan_that_becomes_another_program_is_followed_or_at_least_named() {
    assert_eq!(held(&workers(&["--children", "all"], &["daemon"])), [0.0, 16.0]);
    let running = workers(&[], &["daemon"]);
    // Workers are looked at only now and then.
    let is_named = || running.get("/status").contains(&format!("not profiled: {} ", running.said));
    crate::common::wait_for("the next look at the workers", || is_named().then_some(()));
}

#[test]
fn a_program_that_is_started_is_followed_only_on_request() {
    for how in ["exec", "vfork", "spawn"] {
        assert_eq!(held(&workers(&[], &[how])), [64.0, 0.0], "{how}");
        let running = workers(&["--children", "all"], &[how]);
        assert_eq!(held(&running), [64.0, 16.0], "{how}");
        assert!(!running.get("/status").contains("not profiled"), "{how}");
    }
}

#[test]
fn started_programs_see_nothing_of_heaplens_and_a_static_one_still_runs() {
    let script = format!("env | sort; ls /proc/self/fd; {} once; echo $?", build("leak.c", &["-static"]));
    let plain = std::process::Command::new("sh")
        .args(["-c", &script])
        .env("HEAPLENS_LISTEN", "127.0.0.1:0")
        .output()
        .unwrap();
    let output = run_with(&["--children", "all"], &["sh", "-c", &script]).output().unwrap();
    assert_eq!((text(&output.stdout), text(&output.stderr).lines().count()), (text(&plain.stdout), 1));
}
