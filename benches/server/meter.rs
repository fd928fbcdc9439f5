//! CPU time and resident memory of this process.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;

pub struct Cost {
    pub resident_before: f64,
    files_before: f64,
}

impl Cost {
    pub fn begin() -> Self {
        purge();
        // Resets the kernel's record of this process's peak.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        Self { resident_before: mebibytes("VmRSS:"), files_before: mebibytes("RssFile:") }
    }

    pub fn peak_mebibytes(&self) -> f64 {
        mebibytes("VmHWM:") - self.resident_before
    }

    /// It is read after jemalloc has returned every free page, for both tools.
    pub fn kept_mebibytes(&self) -> f64 {
        std::thread::sleep(std::time::Duration::from_secs(2));
        purge();
        mebibytes("VmRSS:") - self.resident_before
    }

    /// The part of that which is mapped files, such as code that had not yet run. It varies with the page cache.
    pub fn file_mebibytes(&self) -> f64 {
        mebibytes("RssFile:") - self.files_before
    }
}

pub fn cpu_milliseconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let clock = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
    };
    let (before, result) = (clock(), work());
    (clock() - before, result)
}

/// Sets off one of jemalloc's controls that takes a `bool` or nothing.
pub fn control(name: &CStr, mut value: Option<bool>) {
    let (value, length) = value.as_mut().map_or((null_mut(), 0), |value| (std::ptr::from_mut(value), 1));
    // SAFETY: jemalloc checks the length against the control's type.
    let code =
        unsafe { tikv_jemalloc_sys::mallctl(name.as_ptr(), null_mut(), null_mut(), value.cast(), length) };
    assert_eq!(code, 0, "{name:?}");
}

fn purge() {
    control(c"thread.tcache.flush", None);
    control(c"arena.4096.purge", None);
}

fn mebibytes(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kibibytes.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}
