//! Timers that send SIGPROF as CPU time is used.
//!
//! They are POSIX timers, which no child inherits, and which `exec` deletes together with their pending
//! signals. A timer of `setitimer` would outlive its handler there, and kill the new program.

use std::ffi::{CStr, c_int};
use std::io;
use std::time::Duration;

/// Dropping it deletes it.
pub struct CpuTimer {
    id: c_int,
    /// In a child of `fork`, the ID may be that of another timer.
    process: u32,
}

/// Whether the signal of [`CpuTimer::for_process`] goes to the thread that is running. Before Linux 6.4 it
/// goes to the main thread, however idle.
pub fn signals_running_thread() -> bool {
    // SAFETY: all zeroes is a valid `utsname`, and the kernel ends each of its strings with a zero.
    unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&raw mut names);
        version(CStr::from_ptr(names.release.as_ptr()).to_str().unwrap_or_default()) >= Some((6, 4))
    }
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

impl CpuTimer {
    /// Counts the time of all threads.
    pub fn for_process() -> io::Result<Self> {
        Self::new(libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGEV_SIGNAL, 0)
    }

    /// Counts the time of the thread with this kernel ID, and signals only that one.
    pub fn for_thread(thread: i32) -> io::Result<Self> {
        const THREADS_EXACT_TIME: i32 = 0b110;
        Self::new(!thread << 3 | THREADS_EXACT_TIME, libc::SIGEV_THREAD_ID, thread)
    }

    fn new(clock: libc::clockid_t, notify: c_int, thread: i32) -> io::Result<Self> {
        let mut id: c_int = 0;
        // SAFETY: all zeroes is a valid `sigevent`. The call reads it, and writes an `int`.
        check(unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_signo, event.sigev_notify) = (libc::SIGPROF, notify);
            event.sigev_notify_thread_id = thread;
            libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id)
        })?;
        Ok(Self { id, process: std::process::id() })
    }

    /// For keeping a timer as a number, with [`std::mem::forget`] and [`Self::from_id`].
    pub(crate) fn id(&self) -> c_int {
        self.id
    }

    pub(crate) fn from_id(id: c_int) -> Self {
        Self { id, process: std::process::id() }
    }

    /// For the ID of a timer that has been set. It reads zero once its thread has ended.
    pub(crate) fn has_lost_its_thread(id: c_int) -> bool {
        let zero = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let mut times = libc::itimerspec { it_interval: zero, it_value: zero };
        // SAFETY: the call only writes `times`.
        let is_read = unsafe { libc::syscall(libc::SYS_timer_gettime, id, &raw mut times) } == 0;
        is_read && (times.it_value.tv_sec, times.it_value.tv_nsec) == (0, 0)
    }

    /// A signal for each `period` from now on. [`claim_signal`](crate::cpu::claim_signal) must have run.
    pub fn set(&self, period: Duration) -> io::Result<()> {
        if self.process != std::process::id() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let period = libc::timespec { tv_sec: period.as_secs() as _, tv_nsec: period.subsec_nanos().into() };
        let times = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the call only reads `times`.
        check(unsafe { libc::syscall(libc::SYS_timer_settime, self.id, 0, &raw const times, 0_usize) })
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: the timer is ours, and the call touches no memory.
            unsafe { libc::syscall(libc::SYS_timer_delete, self.id) };
        }
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests may allocate")]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let releases = ["6.1.0-18-amd64", "6.12+rpt", "4.18.0-553.el8", "odd"];
        assert_eq!(releases.map(version), [Some((6, 1)), Some((6, 12)), Some((4, 18)), None]);
    }

    #[test]
    fn exec_drops_a_pending_signal() {
        for create in [CpuTimer::for_process, || CpuTimer::for_thread(crate::unwind::kernel_thread_id())] {
            let mut command = Command::new("cat");
            // SAFETY: the child only makes system calls, on a signal set that starts as all zeroes.
            unsafe {
                command.pre_exec(move || {
                    let (mut signals, timer): (libc::sigset_t, _) = (std::mem::zeroed(), create()?);
                    libc::sigaddset(&raw mut signals, libc::SIGPROF);
                    libc::sigprocmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
                    timer.set(Duration::from_millis(1))?;
                    while libc::sigpending(&raw mut signals) == 0
                        && libc::sigismember(&raw const signals, libc::SIGPROF) == 0
                    {}
                    std::mem::forget(timer);
                    Ok(())
                })
            };
            let status =
                String::from_utf8(command.arg("/proc/self/status").output().unwrap().stdout).unwrap();
            assert_eq!(status.matches("Pnd:\t0000000000000000").count(), 2, "{status}");
        }
    }
}
