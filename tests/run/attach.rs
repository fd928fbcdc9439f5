//! `heaplens attach`, to processes that the tests have started.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::common::Container;
use crate::support::*;

fn steps() -> Running {
    let plugin = build("plugins.c", &["-DNAME=loaded_later", "-shared", "-fPIC"]);
    Running::alone(Command::new(build("steps.c", &["-pthread", "-ldl", "-Wl,-z,now,-z,relro"])).arg(plugin))
}

fn maps_of(target: &Running) -> String {
    fs::read_to_string(format!("/proc/{}/maps", target.child.id())).unwrap()
}

fn has_files_of_heaplens(target: &Running) -> bool {
    let files = fs::read_dir(format!("/proc/{}/fd", target.child.id())).unwrap().flatten();
    files
        .filter_map(|file| fs::read_link(file.path()).ok())
        .any(|path| path.to_string_lossy().contains("memfd:"))
}

/// The MiB of the holders whose root has `root` in its name.
fn mib_held_by(holders: &Value, root: &str) -> f64 {
    let is_held =
        |it: &&Value| it["reachable"] == true && it["path"][0]["name"].as_str().unwrap().contains(root);
    holders["holders"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_held)
        .map(|it| it["bytes"].as_f64().unwrap() / MIB)
        .sum()
}

fn holders_of(running: &Running) -> Value {
    serde_json::from_str(&running.get("/holders?format=json")).unwrap()
}

/// Gives standard error and then standard output.
#[track_caller]
fn refusal(command: &mut Command, target: &Running) -> String {
    let (before, output) = (maps_of(target), command.output().unwrap());
    assert!(
        output.status.code() == Some(1) && maps_of(target) == before && !has_files_of_heaplens(target),
        "{output:?}"
    );
    text(&output.stderr) + &text(&output.stdout)
}

#[test]
#[ignore = "needs the right to ptrace"]
fn only_new_blocks_are_seen_also_of_a_library_that_is_loaded_later() {
    let mut target = steps();
    target.step("O");
    let attached = attach(&target, &[]);
    assert!(attached.banner.contains("only blocks allocated from now on"), "{}", attached.banner);
    target.step("Olcr");
    let folded = attached.folded();
    assert_within_sampling_error(mib_of(&folded, "take_orders"), 62.5);
    assert_eq!(mib_of(&folded, "loaded_later").floor(), 32.0);
    assert!(mib_of(&folded, "main") < 2.0, "the frees through a saved pointer are missed: {folded}");
    assert!(attached.get("/flamegraph").contains("older blocks are not seen"));
    assert!(attached.get("/holders?format=json").contains("open_orders"));
    assert!(refusal(&mut attach_command(&target, &["--for", "1ms"]), &target).contains("another heaplens"));
}

#[test]
#[ignore = "needs the right to ptrace"]
fn recording_stops_when_heaplens_is_killed_and_starts_afresh_with_the_next() {
    let mut target = steps();
    for _ in 0..3 {
        let attached = attach(&target, &[]);
        target.step("O");
        assert_within_sampling_error(mib_of(&attached.folded(), "take_orders"), 62.5);
        drop(attached);
        target.step("c");
        let maps = maps_of(&target);
        assert!(!maps.contains("heaplens-journal"), "{maps}");
        assert_eq!(
            maps.lines().filter(|line| line.contains("heaplens-agent") && line.contains("r-xp")).count(),
            1
        );
        assert!(!has_files_of_heaplens(&target));
    }
    assert_eq!(target.finish().0, Some(0));
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_borrowed_thread_notices_nothing_whatever_it_was_doing_and_whenever_heaplens_dies() {
    let mut random = fastrand::Rng::with_seed(17);
    for state in ["malloc", "compute", "epoll", "poll", "sleep"] {
        let mut target = Running::alone(Command::new(build("busy.c", &["-O2", "-pthread"])).arg(state));
        for _ in 0..3 {
            // Between the stop and the mending of its result, a wait for events may still fail.
            if state != "epoll" {
                let mut doomed =
                    attach_command(&target, &[]).stderr(std::process::Stdio::null()).spawn().unwrap();
                wait_for_first_change(&target, &mut doomed);
                std::thread::sleep(Duration::from_micros(random.u64(..5000)));
                doomed.kill().and_then(|()| doomed.wait()).unwrap();
                signal("USR1", target.child.id());
                assert!(target.wait_until_ready(), "{state}");
            }
            drop(attach(&target, &[]));
            signal("USR1", target.child.id());
            assert!(
                target.wait_until_ready() && !has_files_of_heaplens(&target),
                "{state}: {:?}",
                target.finish()
            );
        }
    }
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_constructor_that_waits_for_a_lock_and_a_blocking_transfer_are_waited_for() {
    let plugin = build("delicate.c", &["-DPLUGIN", "-shared", "-fPIC"]);
    for state in ["loading", "receiving", "writing"] {
        let mut target = Running::alone(Command::new(delicate()).args([state, &plugin]));
        drop(attach(&target, &[]));
        assert_eq!(target.finish(), (Some(0), String::new()), "{state}");
    }
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_signal_that_comes_while_the_thread_is_borrowed_ends_its_wait() {
    let mut target = Running::alone(Command::new(delicate()).arg("pausing"));
    drop(attach(&target, &[]));
    assert_eq!(target.finish(), (Some(0), String::new()));
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_small_stack_in_a_large_mapping_is_not_borrowed() {
    let mut target = Running::alone(Command::new(build("stacks.c", &["-pthread", "-Wl,-z,now"])).arg("16"));
    drop(attach(&target, &[]));
    assert_eq!(target.finish(), (Some(0), String::new()));
}

#[test]
#[ignore = "needs the right to ptrace"]
fn threads_whose_stacks_share_a_mapping_all_hold_their_blocks() {
    let target = Running::alone(Command::new(build("stacks.c", &["-pthread", "-Wl,-z,now"])).arg("256"));
    let holders = holders_of(&attach(&target, &[]));
    assert_eq!(mib_held_by(&holders, "thread stacks").floor(), 31.0, "{holders:#}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_call_that_a_running_thread_enters_just_before_its_stop_does_not_fail() {
    for call in ["io_getevents", "semtimedop"].repeat(2) {
        let mut target = Running::alone(Command::new(build("brief_waits.c", &[])).arg(call));
        drop(Running::announced(&mut attach_command(&target, &[])));
        assert_eq!(target.finish(), (Some(0), String::new()));
    }
}

#[test]
#[ignore = "needs Debian's jemalloc"]
fn the_caches_of_a_programs_own_jemalloc_are_not_live() {
    let mut command = run(&[&*build("memory.c", &["-pthread"]), "idle"]);
    let running = Running::start(command.env("LD_PRELOAD", "libjemalloc.so.2"));
    let (memory, holders): (Value, _) =
        (serde_json::from_str(&running.get("/memory")).unwrap(), holders_of(&running));
    assert!(memory["allocated"].as_f64().unwrap() < 10.0 * MIB, "{memory:#}");
    assert!(holders["total"].as_f64().unwrap() < 2.0 * MIB, "{holders:#}");
}

#[test]
fn a_large_static_array_holds_all_its_blocks_and_none_of_its_neighbours() {
    let holders = holders_of(&Running::start(&mut run(&[build("table.c", &["-fno-toplevel-reorder"])])));
    let held =
        ["static before", "static table", "static after"].map(|root| mib_held_by(&holders, root).floor());
    assert_eq!(held, [8.0, 48.0, 8.0], "{holders:#}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_sandbox_that_is_entered_later_is_kept_to_also_after_heaplens_has_gone() {
    for (how, stays) in [("prctl", false), ("seccomp", true)] {
        let mut target = Running::alone(Command::new(build("sandbox.c", &[])).args([how, "later"]));
        let _attached = Some(attach(&target, &[])).filter(|_| stays);
        target.step("s");
        assert_eq!(target.finish().0, Some(0), "{how}");
    }
}

#[test]
#[ignore = "needs the right to ptrace"]
fn sizes_that_the_process_has_no_room_for_get_a_warning_and_the_process_keeps_its_name() {
    let mut target = Running::alone(Command::new(delicate()).arg("copied-free"));
    let attached = attach(&target, &[]);
    assert!(!attached.get("/status").contains("too large"));
    target.step("f");
    assert!(attached.get("/status").contains("These sizes are too large"), "{}", attached.get("/status"));
    assert!(attached.get("/flamegraph?format=folded&group_by=process").contains("(delicate)"));
}

fn wait_for_first_change(target: &Running, heaplens: &mut std::process::Child) {
    let began = std::time::Instant::now();
    while !has_files_of_heaplens(target)
        && heaplens.try_wait().unwrap().is_none()
        && began.elapsed().as_secs() < 2
    {}
}

#[test]
#[ignore = "needs the right to ptrace"]
fn one_command_names_a_leak_and_does_not_take_a_full_cache_for_one() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("new.pb.gz");
    let verdict = |program: String| {
        let target = Running::alone(&mut Command::new(program));
        let output =
            attach_command(&target, &["--for", "4s", "-o", file.to_str().unwrap()]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(text(&output.stderr).matches("Sampling began").count(), 1, "{output:?}");
        text(&output.stdout)
    };
    let leak = verdict(build("leak.c", &["-DTOUCH"]));
    assert!(leak.starts_with("remember_request is leaking") && leak.contains("leak.c:14"), "{leak}");
    assert!(mib_of(&folded_of(&file), "remember_request") > 8.0);
    let cache = verdict(build("cache.c", &[]));
    assert!(cache.starts_with("Too early to tell"), "{cache}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_process_that_dies_first_still_gets_its_verdict() {
    let mut target = Running::alone(&mut Command::new(build("leak.c", &["-DTOUCH"])));
    let mut command = attach_command(&target, &["--listen=off"]);
    command.env("HEAPLENS_SNAPSHOT_INTERVAL", "250ms").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut heaplens = command.spawn().unwrap();
    let mut hints = BufReader::new(heaplens.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(hints.any(|hint| hint.contains("so far: remember_request is leaking")));
    target.child.kill().unwrap();
    assert!(hints.any(|hint| hint.contains("has ended; this verdict is from")));
    let verdict = text(&heaplens.wait_with_output().unwrap().stdout);
    assert!(verdict.starts_with("remember_request is leaking") && verdict.contains("leak.c:14"), "{verdict}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_process_that_dies_too_soon_for_a_verdict_has_its_largest_site_named() {
    let mut target = Running::alone(&mut Command::new(build("leak.c", &["-DTOUCH"])));
    let mut command = attach_command(&target, &["--listen=off"]);
    let mut heaplens = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut hints = BufReader::new(heaplens.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(hints.any(|hint| hint.contains("attached to process")));
    let resident = || {
        let pages = fs::read_to_string(format!("/proc/{}/statm", target.child.id())).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
    };
    let before = resident();
    wait_for("the leak", || (resident() > before + (16 << 20)).then_some(()));
    target.child.kill().unwrap();
    assert!(hints.any(|hint| hint.contains("has ended")));
    let said = text(&heaplens.wait_with_output().unwrap().stdout);
    assert!(said.contains("was from remember_request at") && said.contains("leak.c:14"), "{said}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_process_whose_children_or_grandchildren_leak_is_not_cleared() {
    for mode in ["leak", "wrapped leak"] {
        let target = Running::alone(Command::new(build("workers.c", &["-ldl"])).arg(mode));
        let verdict = output_of(&mut attach_command(&target, &["--for", "4s"]));
        assert!(!verdict.starts_with("No leak") && verdict.contains("other processes"), "{mode}: {verdict}");
    }
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_grandchild_still_counts_when_its_parent_has_ended() {
    let mut target = Running::alone(Command::new(build("workers.c", &["-ldl"])).arg("orphan"));
    let (attached, orphan) = (attach(&target, &[]), format!(" {} (workers)", target.said));
    assert!(attached.get("/status").contains(&orphan));
    target.step("\n");
    assert!(attached.get("/status").contains(&orphan), "{}", attached.get("/status"));
}

#[test]
#[ignore = "needs the right to ptrace"]
fn pages_that_forks_share_are_no_growth() {
    let target = Running::alone(Command::new(build("workers.c", &["-ldl"])).arg("idle forks"));
    let verdict = output_of(&mut attach_command(&target, &["--for", "4s"]));
    assert!(verdict.starts_with("No leak") || verdict.starts_with("Too early"), "{verdict}");
    assert!(!verdict.contains("other processes"), "{verdict}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_mapping_is_not_taken_for_the_pages_of_a_block_that_was_never_written() {
    let mut target = Running::alone(&mut Command::new(build("reserve.c", &[])));
    let attached = attach(&target, &[]);
    target.step("\n");
    let memory: Value = serde_json::from_str(&attached.get("/memory")).unwrap();
    let mib = |part: &str| memory["parts"][part].as_f64().unwrap() / MIB;
    assert!(mib("outside_jemalloc") > 60.0 && mib("live_heap") < 5.0, "{memory}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn a_worker_that_run_does_not_follow_can_be_attached_to() {
    let running =
        Running::start(&mut run_with(&["--children", "none"], &[&build("workers.c", &["-ldl"]), "leak"]));
    let verdict =
        output_of(Command::new(HEAPLENS).args(["attach", &running.said, "--listen=off", "--for=4s"]));
    assert!(verdict.starts_with("keep_session is leaking"), "{verdict}");
}

#[test]
#[ignore = "needs the right to ptrace"]
fn what_cannot_be_attached_to_is_left_as_it_is_and_gets_its_breakdown() {
    let (sandbox, steps) = (build("sandbox.c", &[]), build("steps.c", &["-static", "-pthread"]));
    let private =
        build("steps.c", &[&source_path("private.c"), "-Wl,--allow-multiple-definition", "-pthread"]);
    for (program, cause) in [
        (&[&*steps][..], "is statically linked"),
        (&[&private], "has an allocator built in"),
        (&[&sandbox, "prctl"], "seccomp filter"),
        (&[&sandbox, "strict"], "strict mode"),
    ] {
        let mut target = Running::alone(Command::new(program[0]).args(&program[1..]));
        let said = refusal(&mut attach_command(&target, &["--for", "10ms"]), &target);
        assert!([cause, "Mapped files", "RSS went from"].iter().all(|words| said.contains(words)), "{said}");
        assert_eq!(target.finish().0, Some(0), "{cause}");
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn without_permission_the_way_out_is_named() {
    let target = steps();
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", HEAPLENS, "attach", &target.child.id().to_string(), "--for=10ms"]);
    let said = refusal(&mut command, &target);
    assert!(said.contains("SYS_PTRACE") && said.contains("RSS went from"), "{said}");
}

#[test]
#[ignore = "needs Docker"]
fn a_second_container_attaches_to_a_locked_down_one_and_takes_the_names_from_its_files() {
    let program = build("leak.c", &["-DTOUCH"]);
    let (first, second) = (
        Container::with_libraries_of("target", program.as_ref()),
        Container::with_libraries_of("debug", HEAPLENS.as_ref()),
    );
    let locked_down = ["--network=none", "--read-only", "--user=65534", "--security-opt=no-new-privileges"];
    let _target = Running::alone(&mut first.command(&Command::new(&program), 4 << 30, &locked_down));
    let mut heaplens = Command::new(HEAPLENS);
    heaplens.args(["attach", "1", "--for=4s", "--listen=off"]);
    let shared = format!("--pid=container:{}", first.0);
    let verdict = output_of(&mut second.command(
        &heaplens,
        1 << 30,
        &[&shared, "--network=none", "--cap-add=SYS_PTRACE", "--cap-add=DAC_OVERRIDE"],
    ));
    assert!(
        verdict.starts_with("remember_request is leaking") && verdict.contains("leak.c:14, in process 1 "),
        "{verdict}"
    );
}
