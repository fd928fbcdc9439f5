//! Waits for the other threads to get past the instruction that they are at.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// True once each has either run or been seen asleep. No thread is disturbed.
pub(super) fn let_threads_run() -> bool {
    let Ok(tasks) = std::fs::read_dir("/proc/self/task") else { return false };
    let threads = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse::<i32>().ok());
    let mut waiting: Vec<_> = threads.map(|thread| (thread, cpu_time(thread))).collect();
    let started = Instant::now();
    loop {
        waiting.retain(|&(thread, before)| cpu_time(thread) == before && !is_at_rest(thread));
        if waiting.is_empty() || started.elapsed() > TIMEOUT {
            return waiting.is_empty();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Asleep in a system call, or ended.
fn is_at_rest(thread: i32) -> bool {
    let stat = match std::fs::read(format!("/proc/self/task/{thread}/stat")) {
        Ok(stat) => stat,
        Err(cause) => return matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
    };
    let state = stat.iter().rposition(|byte| *byte == b')').and_then(|name_end| stat.get(name_end + 2));
    matches!(state, Some(b'S' | b'Z' | b'X'))
}

fn cpu_time(thread: i32) -> (i64, i64) {
    // The kernel's number for the clock of one thread's time on a processor.
    let clock = !thread << 3 | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: only `time` is written.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec, time.tv_nsec)
}
