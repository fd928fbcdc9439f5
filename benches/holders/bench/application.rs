//! A thread that works without rest, and notes the longest time in which it got nothing done.
#![allow(unsafe_code)]

use std::fmt;
use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::heap;

const BUFFERS: usize = 4096;
const BUFFERS_IN_A_STEP: usize = 64;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pause {
    /// Without the time spent waiting for a core, which other load on the machine adds.
    pub own_ms: f64,
    pub wall_ms: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub pause: Pause,
    /// Of all the process's other threads.
    pub others_cpu_seconds: f64,
}

/// Runs `work` while the application runs.
pub fn beside<T>(work: impl FnOnce() -> T) -> (Seen, T) {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    static READY: Barrier = Barrier::new(2);
    IS_OVER.store(false, Ordering::Relaxed);
    // Not a scoped thread, or a panic in `work` would wait for it for ever.
    let thread = std::thread::Builder::new().name("application".into());
    let application = thread.spawn(|| run(&READY, &IS_OVER)).unwrap();
    READY.wait();
    let result = work();
    IS_OVER.store(true, Ordering::Relaxed);
    (application.join().unwrap(), result)
}

fn run(ready: &Barrier, is_over: &AtomicBool) -> Seen {
    let (mut buffers, mut random) = (vec![Vec::new(); BUFFERS], fastrand::Rng::with_seed(1));
    // So that its own memory has stopped growing.
    (0..BUFFERS).for_each(|_| step(&mut buffers, &mut random));
    let schedstat = File::open("/proc/thread-self/schedstat").unwrap();
    let (mut pause, cpu_before, mut last) = (Pause::default(), others_cpu_seconds(), clocks(&schedstat));
    ready.wait();
    let mut is_last = false;
    // The last step ends after the work does, so that no part of a pause is left out.
    while !is_last {
        is_last = is_over.load(Ordering::Relaxed);
        step(&mut buffers, &mut random);
        let now = clocks(&schedstat);
        let (wall, queued) = (now.0 - last.0, now.1 - last.1);
        pause.wall_ms = pause.wall_ms.max(wall.as_secs_f64() * 1e3);
        pause.own_ms = pause.own_ms.max(wall.saturating_sub(queued).as_secs_f64() * 1e3);
        last = now;
    }
    Seen { pause, others_cpu_seconds: others_cpu_seconds() - cpu_before }
}

/// It needs all that a scan could hold up: the allocator, the heap's pages, and the kernel's lock on the mappings.
fn step(buffers: &mut [Vec<u8>], random: &mut fastrand::Rng) {
    for _ in 0..BUFFERS_IN_A_STEP {
        buffers[random.usize(..BUFFERS)] = black_box(vec![1; random.usize(16..512)]);
    }
    heap::write_somewhere(random);
    black_box(&mut memmap2::MmapMut::map_anon(4096).unwrap())[0] = 1;
}

/// The time, and how long this thread has waited for a core until then.
fn clocks(schedstat: &File) -> (Instant, Duration) {
    let queued = || {
        let mut bytes = [0; 64];
        let length = schedstat.read_at(&mut bytes, 0).unwrap();
        let nanoseconds = str::from_utf8(&bytes[..length]).unwrap().split(' ').nth(1).unwrap();
        Duration::from_nanos(nanoseconds.parse().unwrap())
    };
    // A wait between the two readings would be taken off the wrong step.
    loop {
        let (before, now) = (queued(), Instant::now());
        if queued() == before {
            return (now, before);
        }
    }
}

fn others_cpu_seconds() -> f64 {
    seconds_on(libc::CLOCK_PROCESS_CPUTIME_ID) - thread_cpu_seconds()
}

pub fn thread_cpu_seconds() -> f64 {
    seconds_on(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn seconds_on(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} ({:.0})", self.own_ms, self.wall_ms)
    }
}
