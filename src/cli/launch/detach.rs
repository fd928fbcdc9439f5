//! Starts the helper where the program cannot see it, and tells the helper when the program is gone.
#![allow(unsafe_code)]

use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{io, process, ptr, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, child_subreaper, pidfd_open};

use super::string_array::StringArray;

/// Runs `argv` in a session of its own, with `input` as its only inherited descriptor.
///
/// A go-between starts it and exits, which leaves it an orphan. But if this process is the one that adopts
/// orphans, as PID 1 does, the go-between stays: it has no exit signal, so `wait` does not count it.
pub(crate) fn spawn_detached(
    argv: &[OsString],
    environment: &[OsString],
    input: BorrowedFd,
) -> io::Result<()> {
    let (argv, environment) = (StringArray::new(argv)?, StringArray::new(environment)?);
    let null = File::options().write(true).open("/dev/null")?;
    let others: Vec<RawFd> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor > 2)
        .collect();
    let stays = adopts_orphans();

    // SAFETY: without CLONE_VM, clone is a fork. The copies make only system calls, on memory prepared
    // above, and end in execve or _exit.
    unsafe {
        let fork = |exit_signal: c_int| {
            libc::syscall(libc::SYS_clone, exit_signal as usize, 0_usize, 0_usize, 0_usize, 0_usize)
        };
        let wait = |child: libc::c_long| {
            while libc::waitpid(child as libc::pid_t, ptr::null_mut(), libc::__WALL) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
        };
        let go_between = fork(0);
        if go_between < 0 {
            return Err(io::Error::last_os_error());
        }
        if go_between > 0 {
            if !stays {
                wait(go_between);
            }
            return Ok(());
        }

        libc::setsid();
        libc::dup2(input.as_raw_fd(), 0);
        libc::dup2(null.as_raw_fd(), 1);
        libc::dup2(null.as_raw_fd(), 2);
        for &descriptor in &others {
            libc::close(descriptor);
        }
        let helper = fork(libc::SIGCHLD);
        if helper == 0 {
            libc::execve(*argv.as_ptr(), argv.as_ptr(), environment.as_ptr());
        } else if helper > 0 && stays {
            libc::close(0);
            wait(helper);
        }
        libc::_exit(0)
    }
}

fn adopts_orphans() -> bool {
    process::id() == 1 || child_subreaper().is_ok_and(|flag| flag.is_some())
}

/// Returns when a process, which need not be a child, has ended.
pub(crate) fn wait_for_exit(pid: u32) {
    let handle = Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    if handle.is_some_and(|handle| poll(&mut [PollFd::new(&handle, PollFlags::IN)], None).is_ok()) {
        return;
    }
    // Before Linux 5.3. A zombie leader with other threads is still running.
    let is_running = |status: String| !(status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"));
    while fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(is_running) {
        thread::sleep(Duration::from_millis(100));
    }
}
