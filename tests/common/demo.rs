//! `heaplens serve --demo` on a free port.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Dropping it ends the process.
pub struct Demo {
    pub process: Child,
    pub address: SocketAddr,
    /// Without a trailing slash.
    pub url: String,
}

impl Demo {
    pub fn start(arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::of(Path::new(env!("CARGO_BIN_EXE_heaplens")), arguments, variables)
    }

    /// From another copy of the binary.
    pub fn of(program: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut process = Command::new(program)
            .args(["serve", "--demo", "--listen", "127.0.0.1:0"])
            .args(arguments)
            .envs(variables.iter().copied())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url =
            BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the demo ended").unwrap();
        Self { process, address: url.trim_start_matches("http://").parse().unwrap(), url }
    }

    /// Returns once it has leaked.
    pub fn leaking() -> Self {
        let demo = Self::start(&["--leak-rate", "8MiB"], &[]);
        demo.wait_for_the_leak();
        demo
    }

    /// Until the heap is well beyond all that the cache and the pages can hold.
    pub fn wait_for_the_leak(&self) {
        super::wait_for_gauge(self.address, "heaplens_allocated_bytes", 80 << 20);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
