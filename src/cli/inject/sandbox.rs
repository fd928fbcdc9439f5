//! Whether a thread's seccomp filters let it load and run the agent. One that does not may kill the process.

use std::path::Path;

use heaplens_recorder::seccomp::{Outcome, outcome};

use super::checks::refusal;
use super::thread::Stopped;
use crate::cli::remote::status_field;
use crate::error::Result;

const EXECUTABLE: u64 = (libc::PROT_READ | libc::PROT_EXEC) as u64;

/// What the borrowed thread, the loader and the recorder call, with the first arguments that filters look at.
const NEEDED: [(&str, i64, [u64; 3]); 25] = [
    ("memfd_create", libc::SYS_memfd_create, [0; 3]),
    ("openat", libc::SYS_openat, [0, 0, libc::O_CLOEXEC as u64]),
    ("read", libc::SYS_read, [3, 0, 0]),
    ("fstat", libc::SYS_fstat, [3, 0, 0]),
    ("newfstatat", libc::SYS_newfstatat, [3, 0, 0]),
    ("close", libc::SYS_close, [3, 0, 0]),
    ("mmap", libc::SYS_mmap, [0, 0, EXECUTABLE]),
    ("mprotect", libc::SYS_mprotect, [0, 0, 3]),
    ("mremap", libc::SYS_mremap, [0; 3]),
    ("munmap", libc::SYS_munmap, [0; 3]),
    ("madvise", libc::SYS_madvise, [0, 0, libc::MADV_WIPEONFORK as u64]),
    ("futex", libc::SYS_futex, [0, 1, 0]),
    ("nanosleep", libc::SYS_nanosleep, [0; 3]),
    ("ppoll", libc::SYS_ppoll, [0; 3]),
    ("restart_syscall", libc::SYS_restart_syscall, [0; 3]),
    ("rt_sigaction", libc::SYS_rt_sigaction, [0; 3]),
    ("rt_sigprocmask", libc::SYS_rt_sigprocmask, [0; 3]),
    ("rt_sigreturn", libc::SYS_rt_sigreturn, [0; 3]),
    ("prctl", libc::SYS_prctl, [libc::PR_GET_NAME as u64, 0, 0]),
    ("getpid", libc::SYS_getpid, [0; 3]),
    ("getppid", libc::SYS_getppid, [0; 3]),
    ("gettid", libc::SYS_gettid, [0; 3]),
    ("uname", libc::SYS_uname, [0; 3]),
    ("timer_create", libc::SYS_timer_create, [0; 3]),
    ("timer_delete", libc::SYS_timer_delete, [0; 3]),
];

/// How many filters a thread has. Before Linux 5.9, any number counts as one.
pub(super) fn filter_count(dir: &Path) -> u32 {
    let number = |name| status_field(dir, name).and_then(|text| text.parse().ok());
    match number("Seccomp") {
        Some(libc::SECCOMP_MODE_STRICT) => u32::MAX,
        Some(libc::SECCOMP_MODE_FILTER) => number("Seccomp_filters").unwrap_or(1),
        _ => 0,
    }
}

/// `most` is the highest count among the process's threads, any of which may run the recorder.
pub(super) fn check(pid: u32, thread: &Stopped, most: u32, is_trusted: bool) -> Result<()> {
    const RESTART: &str = "restart it under `heaplens run`, which keeps inside such a filter";
    if most == u32::MAX {
        return Err(refusal(
            pid,
            "is in seccomp's strict mode",
            "nothing can be loaded into it; see its memory with `heaplens memory`",
        ));
    }
    let filters = if most == 0 { Vec::new() } else { thread.filters() };
    for (name, number, [first, second, third]) in NEEDED {
        let worst =
            filters.iter().map(|filter| outcome(filter, number, [first, second, third, 0, 0, 0])).max();
        if worst.is_some_and(|worst| {
            worst == Outcome::Fatal || worst == Outcome::Refused && !name.starts_with("timer")
        }) {
            return Err(refusal(pid, &format!("has a seccomp filter that forbids {name}"), RESTART));
        }
    }
    // A container's runtime gives heaplens the same filter, and such a one allows all of this.
    if is_trusted || most <= filters.len() as u32 || most <= filter_count("/proc/self".as_ref()) {
        return Ok(());
    }
    Err(refusal(
        pid,
        "has a seccomp filter that cannot be read without CAP_SYS_ADMIN, and that might kill it for loading the agent",
        format!("if that is only the container runtime's default, add --trust-seccomp; otherwise {RESTART}"),
    ))
}
