//! Everything that has crashed or hung profilers, at once, in fresh processes.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::common::{get, own_process, post, wait_for};
use crate::pprof::Profile;
use crate::{blocks, server};

fn churn_threads() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || (0..20).for_each(|size| sender.send(blocks(5, 100 << (size % 12))).unwrap()));
    receiver.iter().for_each(drop);
}

fn panic_and_recover() {
    let unwound = std::panic::catch_unwind(|| {
        let _held = blocks(10, 5000);
        std::panic::resume_unwind(Box::new(blocks(1, 5000)));
    });
    assert!(unwound.is_err());
}

fn load_and_unload() {
    // SAFETY: this part of glibc has no effects when it is loaded, and nothing of it is kept.
    unsafe {
        let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        libc::dlclose(library);
    }
}

fn fork_and_allocate() {
    let mut status = 0;
    // SAFETY: the child only allocates, which jemalloc allows, and leaves at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            black_box(blocks(200, 5000));
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
}

fn ask_for_dumps() {
    for path in ["/hprof", "/tracking/start?min_alloc_size=1k", "/flamegraph", "/tracking/stop"] {
        (if path.starts_with("/tracking") { post } else { get })(server(), path).ok();
    }
}

/// The kernel numbers a process's timers from zero.
fn is_timer_on() -> bool {
    let mut times = std::mem::MaybeUninit::<libc::itimerspec>::uninit();
    // SAFETY: the call only fills in `times`.
    (0..64).any(|id| unsafe { libc::syscall(libc::SYS_timer_gettime, id, times.as_mut_ptr()) } == 0)
}

/// `STRESS_PROCESSES=200` is the long form.
#[test]
fn fresh_processes_survive_a_dense_profile() {
    let Some(mut child) = own_process(|| {
        static IS_OVER: AtomicBool = AtomicBool::new(false);
        let loads = [
            churn_threads,
            churn_threads,
            panic_and_recover,
            load_and_unload,
            fork_and_allocate,
            ask_for_dumps,
        ];
        let threads = loads.map(|load| {
            thread::spawn(move || {
                load();
                while !IS_OVER.load(Ordering::Relaxed) {
                    load();
                }
            })
        });
        // The loads end with the recording, so that on a busy machine they do not starve its drawing.
        let client = thread::spawn(|| Profile::fetch("/debug/pprof/profile?seconds=1&frequency=999"));
        for is_on in [false, true] {
            while is_timer_on() == is_on && !client.is_finished() {
                thread::sleep(Duration::from_millis(10));
            }
        }
        IS_OVER.store(true, Ordering::Relaxed);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(client.join().unwrap().sum(0, "") > 0);
    }) else {
        return;
    };
    child.env("_RJEM_MALLOC_CONF", "lg_prof_sample:12").stdout(Stdio::null());
    for run in 0..std::env::var("STRESS_PROCESSES").map_or(5, |count| count.parse().unwrap()) {
        let mut process = child.spawn().unwrap();
        let status = wait_for(&format!("process {} to end", process.id()), || process.try_wait().unwrap());
        assert!(status.success(), "run {run}: {status}");
    }
}
