//! The channel is private, and neither side can hang the other.

use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use crate::support::*;

#[test]
fn a_third_process_gets_no_answer() {
    let running = Running::start(&mut run_with(&["--children", "all"], &[&*habits(), "hold"]));
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", running.helper())).unwrap();
    let key: u64 = command_line.split('\0').nth(4).unwrap().parse().unwrap();
    let exec = format!("exec\0/\0{}\0\0", habits());
    for request in [b"load\0", exec.as_bytes()] {
        let name = format!("heaplens-{}-{key:016x}-helper", running.child.id());
        let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        let mut answer = Vec::new();
        let _ = stream.write_all(request).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_end(&mut answer);
        assert_eq!(answer, b"");
    }
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
}

#[test]
fn the_program_goes_on_when_the_helper_is_dead_or_stopped() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["KILL", "STOP"] {
        let mut command =
            run_with(&["-o", "exit.svg"], &["sh", "-c", "echo ready; read end; exec sh -c 'exit 9'"]);
        let mut running = Running::start(command.current_dir(&directory));
        let helper = running.helper();
        signal(name, helper);
        let code = running.child.wait().unwrap().code();
        if name == "STOP" {
            signal("KILL", helper);
        }
        assert_eq!((code, running.finish().1), (Some(9), String::new()), "{name}");
    }
}

#[test]
fn a_stopped_program_still_has_its_profile() {
    let running = Running::start(&mut run(&[&*habits(), "hold"]));
    signal("STOP", running.child.id());
    let status = || fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
    wait_for("the stop", || status().contains("State:\tT").then_some(()));
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
}

#[test]
fn a_stopped_helper_holds_the_program_up_once_and_then_starts_afresh() {
    let mut running = Running::start(&mut run(&[build("steps.c", &["-pthread", "-ldl"])]));
    running.step("O");
    let helper = running.helper();
    signal("STOP", helper);
    running.step("c");
    signal("CONT", helper);
    assert!(running.get("/status").contains("the samples began anew"));
    running.step("O");
    let folded = running.folded();
    assert_within_sampling_error(mib_of(&folded, "take_orders"), 62.5);
    assert!(
        mib_of(&folded, "main") < 1.0 && running.get("/flamegraph").contains("older blocks are not seen"),
        "{folded}"
    );
}

#[test]
fn dumps_do_not_hang_threads_that_fork() {
    let mut running = Running::start(&mut run(&[&*habits(), "churn"]));
    let address = running.address();
    std::thread::scope(|scope| {
        let churning = scope.spawn(|| running.wait_until_ready());
        while !churning.is_finished() {
            crate::common::get(address, "/hprof");
        }
        assert!(churning.join().unwrap());
    });
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
    assert_eq!(running.finish(), (Some(0), String::new()));
}
