//! The figures of one heap, in this process.
#![allow(unsafe_code)]

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::answer;
use super::application::{self, Pause, Seen};
use super::heap::{self, Shape};
use super::meter::Cost;

#[derive(Serialize, Deserialize)]
pub struct Figures {
    /// By how much building it raised RSS.
    pub heap_mib: f64,
    pub objects: u64,
    pub scan: Seen,
    pub no_scan: Pause,
    pub fork: Pause,
    pub seconds: f64,
    pub extra_mib: f64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Right,
    Wrong,
    /// The scan reached its deadline, so the figures are of a part of it.
    GaveUp,
}

pub fn measure(shape: Shape, gib: f64) -> Figures {
    let address = heaplens::serve("127.0.0.1:0").unwrap().local_addr();
    let empty = Cost::begin();
    let expected = heap::build(shape, gib);
    let heap_mib = Cost::begin().resident_before - empty.resident_before;

    let (scan, (report, took, extra_mib)) = application::beside(|| {
        let (cost, began) = (Cost::begin(), Instant::now());
        (answer::ask(address), began.elapsed(), cost.peak_mebibytes())
    });
    let outcome = match report {
        Some(report) if expected.iter().all(|expected| answer::has(&report, expected)) => Outcome::Right,
        Some(_) => Outcome::Wrong,
        None => Outcome::GaveUp,
    };
    let no_scan = application::beside(|| std::thread::sleep(took)).0.pause;
    // It comes last, since afterwards the first write to each page faults.
    let fork = application::beside(fork).1;

    let objects = expected.iter().map(|expected| expected.objects).sum();
    Figures { heap_mib, objects, scan, no_scan, fork, seconds: took.as_secs_f64(), extra_mib, outcome }
}

/// The least that a scan of a forked copy would cost. The call holds the lock on the mappings throughout. It is
/// timed itself, since on a busy machine the application may have no core just then, and would miss it.
fn fork() -> Pause {
    let (began, cpu_before) = (Instant::now(), application::thread_cpu_seconds());
    // SAFETY: the child calls only `_exit`, which needs no lock that another thread may have held.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(0) };
    }
    assert!(child > 0, "fork: {}", std::io::Error::last_os_error());
    let own_ms = (application::thread_cpu_seconds() - cpu_before) * 1e3;
    let wall_ms = began.elapsed().as_secs_f64() * 1e3;
    // SAFETY: the pointer for the status may be null.
    assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
    Pause { own_ms, wall_ms }
}
