//! The walks, on real heaps.
#![allow(unsafe_code)]

mod damaged;
#[cfg(not(feature = "unprefixed"))]
mod glibc;
mod jemalloc;
mod workload;

use std::process::Command;

/// Runs the calling test in a process of its own, where no other test takes the blocks that it frees. It does so
/// once for each of `values` of `variable`.
fn alone(variable: &str, values: &[&str], test: impl FnOnce()) {
    const IS_ALONE: &str = "HEAPLENS_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for value in values {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output =
            command.args(["--exact", &name]).env(IS_ALONE, "1").env(variable, value).output().unwrap();
        let [text, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(text.contains("1 passed"), "with {variable}={value}: {text}{errors}");
    }
}
