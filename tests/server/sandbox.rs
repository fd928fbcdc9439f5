//! A service under systemd's `SystemCallFilter=@system-service` is killed by any call outside that set.
#![allow(unsafe_code)]

use crate::common::{get, in_own_process, post};
use crate::{blocks, server};

/// Those outside the set that tell of a process's memory or threads.
const FORBIDDEN: [libc::c_long; 5] =
    [libc::SYS_mincore, libc::SYS_ptrace, libc::SYS_perf_event_open, libc::SYS_bpf, libc::SYS_pidfd_getfd];

fn kill_at_forbidden_calls() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for call in FORBIDDEN {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is as long as it says.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

#[test]
fn no_route_makes_a_call_that_systemd_kills_for() {
    in_own_process(&[], || {
        kill_at_forbidden_calls();
        let _kept = blocks(16, 1 << 20);
        post(server(), "/tracking/start").ok();
        for route in ["/", "/memory", "/metrics", "/holders", "/flamegraph/cpu?seconds=0.1", "/tracking"] {
            get(server(), route).ok();
        }
    });
}
