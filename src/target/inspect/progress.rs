//! Waits for the other threads to get past the instruction that they are at.
#![allow(unsafe_code)]

use std::path::Path;
use std::time::{Duration, Instant};

use crate::target::procfs::StatLine;

const TIMEOUT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// True once each has either run or been seen asleep. No thread is disturbed.
pub(crate) fn let_threads_run(proc_dir: &Path) -> bool {
    let Ok(tasks) = std::fs::read_dir(proc_dir.join("task")) else { return false };
    let threads = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse::<i32>().ok());
    let mut waiting: Vec<_> = threads.map(|thread| (thread, cpu_time(proc_dir, thread))).collect();
    let started = Instant::now();
    loop {
        waiting.retain(|&(thread, before)| {
            cpu_time(proc_dir, thread) == before && !is_at_rest(proc_dir, thread)
        });
        if waiting.is_empty() || started.elapsed() > TIMEOUT {
            return waiting.is_empty();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Asleep in a system call, or ended.
fn is_at_rest(proc_dir: &Path, thread: i32) -> bool {
    match StatLine::read(&proc_dir.join(format!("task/{thread}"))) {
        Ok(stat) => matches!(stat.state(), Some('S' | 'Z' | 'X')),
        Err(cause) => matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
    }
}

fn cpu_time(proc_dir: &Path, thread: i32) -> Option<u64> {
    // The kernel's number for the clock of one thread's time on a processor.
    let clock = !thread << 3 | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: only `time` is written.
    if unsafe { libc::clock_gettime(clock, &raw mut time) } == 0 {
        return Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as u64);
    }
    // That clock is not for another process to read.
    let counts = std::fs::read_to_string(proc_dir.join(format!("task/{thread}/schedstat"))).ok()?;
    counts.split(' ').next()?.parse().ok()
}
