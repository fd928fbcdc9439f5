//! The channel is private, and neither side can hang the other.

use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use crate::support::*;

#[test]
fn a_third_process_gets_no_answer() {
    let running = Running::start(&mut run(&[&habits(), "hold"]));
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", running.helper())).unwrap();
    let key: u64 = command_line.split('\0').nth(4).unwrap().parse().unwrap();
    let exec = format!("exec\0/\0{}\0\0", habits());
    for (side, request) in [("agent", &[0; 16][..]), ("helper", exec.as_bytes())] {
        let name = format!("heaplens-{}-{key:016x}-{side}", running.child.id());
        let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        let mut answer = Vec::new();
        let _ = stream.write_all(request).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_end(&mut answer);
        assert_eq!(answer, b"", "{side}");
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
fn a_stopped_program_does_not_hang_the_helper() {
    let running = Running::start(&mut run(&[&habits(), "hold"]));
    signal("STOP", running.child.id());
    let status = || fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
    wait_for("the stop", || status().contains("State:\tT").then_some(()));
    assert!(running.refusal("/hprof").contains("is stopped"));
    running.get("/healthz");
    signal("CONT", running.child.id());
    assert_eq!(mib_of(&running.folded(), "hold"), 64.0);
}

#[test]
fn a_change_of_group_while_the_agent_restarts_hangs_no_thread() {
    let mut running = Running::start(&mut run(&[build("slow_start.c", &["-rdynamic", "-pthread"])]));
    assert_eq!(mib_of(&running.folded(), "main"), 64.0);
    assert_eq!(running.finish(), (Some(0), String::new()));
}

#[test]
fn dumps_do_not_hang_threads_that_fork() {
    let mut running = Running::start(&mut run(&[&habits(), "churn"]));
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
