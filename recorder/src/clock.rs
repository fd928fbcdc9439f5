//! The kernel's clocks, read in a way that is safe in a signal handler.

use std::time::Duration;

/// Monotonic time. The tracker dates its blocks with this.
pub fn now() -> Duration {
    read(libc::CLOCK_MONOTONIC)
}

/// As of the kernel's last tick, which is quicker to read.
pub(crate) fn coarse_now() -> Duration {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// All the CPU time that the process has used.
pub fn process_cpu_time() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The CPU time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Sleeps for a tenth of a millisecond. Yielding would not do for a thread of real-time priority, and the C library's
/// own function could cancel the thread. It may change `errno`.
pub(crate) fn pause() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };
    // SAFETY: the call only reads the time.
    unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0_usize) };
}
