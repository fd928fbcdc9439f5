//! Drives heaplens from outside, as its users do.

pub mod command;
pub mod http;
pub mod pprof;
pub mod shop;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

pub const MIB: i64 = 1 << 20;
/// Only a broken test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The path of a file in `tests/release`.
pub fn fixture(name: &str) -> String {
    format!("{}/tests/release/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn file_names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = dir.as_ref().read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// For a precondition, never for the answer under test.
#[track_caller]
pub fn wait_until(what: &str, mut is_met: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_met() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// A temporary directory.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}
