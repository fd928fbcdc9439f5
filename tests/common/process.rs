//! Other processes, and waiting.

use std::process::Command;
use std::time::{Duration, Instant};

const IS_CHILD: &str = "IS_TEST_CHILD";

/// Runs the calling test again in a process of its own, which has its own heap and `variables`.
#[track_caller]
pub fn in_own_process(variables: &[(&str, &str)], test: impl FnOnce()) {
    if let Some(mut child) = own_process(test) {
        let report = output_of(child.envs(variables.iter().copied()));
        assert!(report.contains("1 passed"), "{report}");
        // For `--nocapture`.
        print!("{report}");
    }
}

/// In the child, runs `test`. In the parent, gives the command that starts such a child.
pub fn own_process<F: FnOnce()>(test: F) -> Option<Command> {
    if std::env::var_os(IS_CHILD).is_some() {
        test();
        return None;
    }
    let (_program, name) =
        std::any::type_name::<F>().trim_end_matches("::{{closure}}").split_once("::").unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", name, "--include-ignored", "--nocapture"]).env(IS_CHILD, "1");
    Some(child)
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}

/// Waits for what a test needs before it can judge: a port, a file, enough history. Never for the answer that the
/// test wants, which would hide every wrong one before it. The limit is generous, since it only ends a failing test.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
