//! The program cannot tell.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use crate::support::*;

/// Runs a shell script twice, with `$RUN` empty and as `heaplens run --`, and gives its output.
#[track_caller]
fn assert_same(script: &str) -> String {
    let outcome = |run: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &script.replace("$RUN", run), HEAPLENS]).env("HEAPLENS_LISTEN", "127.0.0.1:0");
        let output = shell.output().unwrap();
        let stderr = text(&output.stderr);
        let (banners, rest): (Vec<&str>, Vec<&str>) =
            stderr.lines().partition(|line| line.starts_with("heaplens: profiling"));
        (banners.len(), (output.status, text(&output.stdout), rest.join("\n")))
    };
    let ((_, plain), (banners, profiled)) = (outcome(""), outcome(r#""$0" run --"#));
    assert_eq!(profiled, plain, "{script}");
    assert_eq!(banners, script.matches("$RUN").count(), "{script}");
    plain.1
}

#[test]
fn a_pipeline_behaves_as_it_does_without() {
    assert_eq!(
        assert_same("$RUN sh -c 'seq 9999 | sort -rn | head -n 2; echo oops >&2; exit 5'"),
        "9999\n9998\n"
    );
    assert_eq!(assert_same("seq 3 | $RUN tac | $RUN tr '\\n' -"), "3-2-1-");
    assert_eq!(assert_same("{ { $RUN yes; echo $? >&3; } | head -n 1 >/dev/null; } 3>&1"), "141\n");
}

#[test]
fn the_environment_descriptors_and_signals_are_as_they_were() {
    assert_same("$RUN env | sort");
    assert_same("MALLOC_CONF=narenas:2 LD_PRELOAD=libm.so.6 $RUN sh -c 'exec env' | sort");
    assert_same("$RUN ls /proc/self/fd 7</dev/null");
    assert_eq!(assert_same("$RUN sh -c '[ -e /proc/self/fd/0 ] || echo closed' <&-"), "closed\n");
    // glibc keeps signals 32 and 33 to itself.
    let masks = "grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c17-";
    assert_same(&format!("$RUN {masks}"));
    assert_same(&format!("trap '' PIPE HUP; $RUN {masks}"));
}

#[test]
fn a_program_that_is_wrapped_twice_is_profiled_once() {
    let mut twice = run(&[HEAPLENS, "run", "--listen=127.0.0.1:0", "--", "echo", "hello"]);
    let output = twice.output().unwrap();
    let said = text(&output.stderr);
    assert!(output.stdout == b"hello\n" && said.lines().count() == 1 && said.contains("(echo)"), "{said}");
}

#[test]
fn arguments_pass_through_untouched() {
    let words =
        [&b"printf"[..], b"%s|", b"--help", b"-o", b"--", b"", b"a b", b"\xff"].map(OsStr::from_bytes);
    assert_eq!(run(&words).output().unwrap().stdout, b"--help|-o|--||a b|\xff|");
}

#[test]
fn ctrl_c_kills_the_program_and_then_the_helper_leaves() {
    let mut command = run(&[&*habits(), "hold"]);
    // A shell starts a background job with SIGINT ignored, and children inherit that.
    #[allow(unsafe_code)]
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut running = Running::start(command.process_group(0));
    let (helper, _input) = (running.helper(), running.child.stdin.take());
    signal("INT", format!("-{}", running.child.id()));
    assert_eq!(running.child.wait().unwrap().signal(), Some(2));
    wait_for("the helper's end", || is_gone(helper).then_some(()));
}

#[test]
fn the_helper_holds_none_of_the_pipes() {
    let mut running =
        Running::start(&mut run(&["sh", "-c", &format!("echo ready; exec {} close-output", habits())]));
    running.child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    running.stderr.read_to_end(&mut Vec::new()).unwrap();
    assert!(running.child.try_wait().unwrap().is_none());
}

#[test]
fn the_program_stays_profiled_whatever_it_does() {
    let all = "execl execlp execle execv execvp fexecve exec-in-handler failed-exec close-all fork unshare wait auxv \
         undumpable odd-alignment lose-main";
    for habit in all.split(' ') {
        let mut running = Running::start(&mut run(&[&*habits(), habit]));
        let folded = running.folded();
        assert_eq!(mib_of(&folded, "hold"), 64.0, "{habit}");
        assert_eq!(running.finish(), (Some(0), String::new()), "{habit}");
    }
}

/// A hang is ended by `timeout`.
#[test]
fn forks_signals_and_cancelled_threads_work_as_they_do_alone() {
    let library = build("awkward.c", &["-pthread", "-DLIBRARY", "-shared", "-fPIC"]);
    let (program, directory) = (build("awkward.c", &["-pthread", &library]), tempfile::tempdir().unwrap());
    let all =
        "fork-handlers fork-streams fork-in-handler collector cancelled-exit cancelled-exec confined-thread";
    for (habit, allocator) in all.split(' ').flat_map(|habit| [(habit, "keep"), (habit, "jemalloc")]) {
        // jemalloc's own handlers wait for the lock that the interrupted call has.
        if (habit, allocator) == ("fork-in-handler", "jemalloc") {
            continue;
        }
        assert_eq!(Command::new(&program).arg(habit).status().unwrap().code(), Some(7), "{habit} alone");
        let mut command = Command::new("timeout");
        command.args([
            "--signal=KILL",
            "90",
            HEAPLENS,
            "run",
            "--listen=off",
            "--allocator",
            allocator,
            "-o",
        ]);
        let output =
            command.arg(directory.path().join("heap.pb.gz")).args([&program, habit]).output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{habit} on {allocator}: {output:?}");
    }
}

#[test]
fn a_process_whose_main_thread_has_exited_still_has_a_verdict_and_a_breakdown() {
    let running = Running::start(&mut run(&[&*habits(), "lose-main"]));
    assert!(running.get("/leaks").contains("too-early") && running.get("/memory").contains("rss"));
}

#[test]
fn a_cpu_profile_sends_nothing_to_an_idle_thread_while_the_busy_one_blocks_signals() {
    let mut running = Running::start(&mut run(&[&*delicate(), "sigwait"]));
    running.get("/debug/pprof/profile?seconds=1");
    signal("TERM", running.child.id());
    assert_eq!(running.finish().0, Some(libc::SIGTERM));
}

/// With no CAP_SYS_PTRACE, as in a container, the helper then has no access to the program's /proc.
#[test]
#[ignore = "needs root and setpriv"]
fn a_program_that_gives_up_root_stays_profiled() {
    let mut command = Command::new("setpriv");
    command.args([
        "--bounding-set=-sys_ptrace",
        HEAPLENS,
        "run",
        "--listen=127.0.0.1:0",
        &habits(),
        "drop-root",
    ]);
    let running = Running::start(&mut command);
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
    assert!(running.get("/hprof").contains("# build-id") && running.get("/memory").contains("rss"));
}

#[test]
fn a_process_that_adopts_orphans_does_not_get_the_helper() {
    let program = habits();
    let mut command = Command::new(&program);
    let running = Running::start(command.args([
        "subreaper",
        HEAPLENS,
        "run",
        "--listen=127.0.0.1:0",
        &program,
        "wait",
    ]));
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
    assert!(!running.get("/status").contains("children are not profiled"));
}

#[test]
fn the_program_has_no_thread_of_ours() {
    assert_eq!(assert_same("$RUN grep Threads /proc/self/status"), "Threads:\t1\n");
}

#[test]
fn a_sandbox_that_kills_for_any_call_that_it_does_not_need_does_not_kill() {
    let program = build("sandbox.c", &[]);
    for (sandbox, allocator) in [("prctl", "jemalloc"), ("seccomp", "keep"), ("strict", "keep")] {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("exit.folded");
        let options = ["--allocator", allocator, "-o", file.to_str().unwrap()];
        let mut running = Running::start(&mut run_with(&options, &[&*program, sandbox]));
        let (status, folded) = (running.get("/status"), running.folded());
        assert!(
            mib_of(&folded, "hold").floor() == 64.0 || sandbox == "strict" && status.contains("seccomp"),
            "{folded}{status}"
        );
        assert_eq!(running.finish().0, Some(0), "{sandbox}");
        wait_for("the file", || file.exists().then_some(()));
    }
}

#[test]
fn a_coroutine_with_a_small_stack_and_no_way_back_is_profiled() {
    // Unoptimised, jemalloc has frames of 40 KiB.
    for (allocator, kib) in [("keep", "8"), ("jemalloc", if cfg!(debug_assertions) { "256" } else { "8" })] {
        let (output, folded) = record_with(&["--allocator", allocator], &[&build("coroutine.c", &[]), kib]);
        assert!(output.status.success() && !text(&output.stderr).contains("libraries"), "{output:?}");
        assert_eq!(mib_of(&folded, "in_coroutine").floor(), 64.0);
    }
}

#[test]
fn unusual_loader_settings_change_nothing() {
    for setting in [
        "LD_BIND_NOW=1",
        "LD_BIND_NOT=1",
        "LD_DYNAMIC_WEAK=1",
        "LD_PRELOAD=libc.so.6",
        "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0",
    ] {
        for allocator in ["jemalloc", "keep"] {
            let (output, folded) =
                record_with(&["--allocator", allocator], &["env", setting, &habits(), "hold"]);
            assert!(
                output.status.success() && mib_of(&folded, "hold").floor() == 64.0,
                "{setting}, {allocator}: {output:?}"
            );
        }
    }
}

#[test]
fn a_process_ends_with_its_own_last_thread() {
    assert_eq!(assert_same(&format!("$RUN {} pthread-exit", habits())), "buffered");
}

#[test]
fn a_wrapper_is_followed_through_exec_and_its_children_are_named() {
    let running = Running::start(&mut run(&["sh", "-c", &format!("exec env -i {} hold", habits())]));
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);

    let running = Running::start(&mut run(&["sh", "-c", &format!("{} mmap; true", habits())]));
    let status = running.get("/status");
    // Before Linux 6.2, the kernel's count may lag by some pages.
    let has_size = ["63.", "64."].iter().any(|size| status.contains(&format!("(habits) with {size}")));
    assert!(has_size && status.contains("--children all"), "{status}");
    assert!(running.get("/flamegraph").contains("children are not profiled"));

    let (output, _) = record(&["sh", "-c", &format!("{} mmap; true", habits())]);
    assert!(text(&output.stderr).contains("children touched more memory"), "{output:?}");
}

#[test]
fn a_program_that_goes_into_the_background_is_told_that_profiling_ends() {
    for habit in ["daemon", "background"] {
        let mut running = Running::start(&mut run(&[&*habits(), habit]));
        wait_for("the parent's end", || running.child.try_wait().unwrap());
        let (code, stderr) = running.finish();
        assert!(
            code == Some(0) && stderr.contains("keep the program in the foreground"),
            "{habit}: {stderr}"
        );
    }
}

#[test]
fn a_new_program_does_not_inherit_the_stopped_profile_of_the_old() {
    let script = format!("echo ready; read go; exec env MALLOC_CONF=prof_active:false {} hold", habits());
    let mut running = Running::start(&mut run(&["sh", "-c", &script]));
    assert_eq!(running.request("POST", "/sampling/stop").0, 200);
    running.get("/hprof");
    running.step("\n");
    assert!(running.refusal("/hprof").starts_with("Sampling is off"));
}

#[test]
fn the_users_preload_and_options_are_respected() {
    let library = build("preloaded.c", &["-shared", "-fPIC", "-ldl"]);
    let mut command = run(&[&*habits(), "hold"]);
    let mut running =
        Running::start(command.env("LD_PRELOAD", library).env("MALLOC_CONF", "lg_prof_sample:12"));
    assert!(running.get("/hprof").starts_with("heap_v2/4096\n"));
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
    assert_eq!(running.finish(), (Some(0), String::new()));
    assert_eq!(std::io::read_to_string(running.child.stdout.take().unwrap()).unwrap(), "wrapped\n");
}
