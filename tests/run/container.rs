//! As PID 1 of a container that holds nothing but heaplens, the program and their libraries.

use std::process::{self, Command};

use crate::common::Container;
use crate::support::*;

#[test]
#[ignore = "needs Docker"]
fn the_program_is_pid_1_with_no_child_and_takes_its_signals() {
    let (program, directory) = (habits(), tempfile::tempdir().unwrap());
    let container = Container(format!("heaplens-run-test-{}", process::id()));
    let import = r#"cp "$1" heaplens && cp "$2" habits && strip heaplens && mkdir -m 777 out &&
        tar -ch heaplens habits $(ldd heaplens habits | grep -o '/[^ ]*' | sort -u) | docker import - "$0""#;
    output_of(
        Command::new("sh").args(["-c", import, &container.0, HEAPLENS, &program]).current_dir(&directory),
    );

    let out = directory.path().join("out");
    let mut docker = Command::new("docker");
    docker.args([
        "run",
        "--interactive",
        "--name",
        &container.0,
        "--volume",
        &format!("{}:/out", out.display()),
    ]);
    docker.args(["--network=none", "--read-only", "--user=65534", "--cap-drop=ALL", &container.0]);
    let mut running =
        Running::start(docker.args(["/heaplens", "run", "-o", "/out/exit.folded", "--", "/habits", "wait"]));
    assert!(running.banner.contains("profiling process 1 "), "{}", running.banner);

    let convert = ["exec", &container.0, "/heaplens", "convert", &running.url, "--to", "folded"];
    assert_eq!(mib_of(&output_of(Command::new("docker").args(convert)), "hold"), 64.0);

    let _input = running.child.stdin.take();
    output_of(Command::new("docker").args(["stop", &container.0]));
    assert_eq!(running.finish().0, Some(55));
    assert_eq!(mib_of(&std::fs::read_to_string(out.join("exit.folded")).unwrap(), "hold"), 64.0);
}
