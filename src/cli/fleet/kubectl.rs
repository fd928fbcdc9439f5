//! Runs kubectl, which knows the user's cluster and every way of logging in to it.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use crate::error::{Error, Result};

/// `kubectl proxy`, on loopback. A kubectl for each pod would cost more than the asking. Dropping it ends it.
pub(super) struct Proxy {
    process: Child,
    address: SocketAddr,
}

/// kubectl keeps the terminal, where it may ask for a login, and says there what went wrong.
pub(super) fn output(arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("kubectl");
    let output = command.args(arguments).stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let output = output.map_err(cannot_start)?;
    if output.status.success() { Ok(output.stdout) } else { Err(failed(arguments[0])) }
}

impl Proxy {
    /// Every user of this machine can reach it, so it lets them only read, and only the paths that match.
    pub(super) fn start(paths_pattern: &str) -> Result<Self> {
        let mut command = Command::new("kubectl");
        command.args(["proxy", "--address=127.0.0.1", "--port=0", "--reject-methods=^[^G]"]);
        command.arg(format!("--accept-paths={paths_pattern}")).stdout(Stdio::piped());
        // It logs each request that is given up on, which has its row already. It has just shown that it can log in.
        command.stderr(Stdio::null());
        end_with_this_process(&mut command);
        let process = command.spawn().map_err(cannot_start)?;
        let mut proxy = Self { process, address: ([127, 0, 0, 1], 0).into() };
        let mut lines = proxy.process.stdout.iter_mut().flat_map(|out| BufReader::new(out).lines());
        let said = lines.next().and_then(io::Result::ok).unwrap_or_default();
        proxy.address = said.split_whitespace().find_map(|word| word.parse().ok()).ok_or_else(|| {
            Error::unavailable("`kubectl proxy` did not start")
                .with_fix("run `kubectl proxy --port=0` to see why")
        })?;
        Ok(proxy)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A command that is killed must not leave a way into the cluster open.
#[cfg(target_os = "linux")]
fn end_with_this_process(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    use std::os::unix::process::CommandExt;
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn end_with_this_process(_command: &mut Command) {}

fn cannot_start(cause: io::Error) -> Error {
    Error::io("start kubectl", &cause).with_fix("--pods needs it on PATH; or give the replicas' URLs")
}

fn failed(verb: &str) -> Error {
    Error::unavailable(format!("`kubectl {verb}` failed"))
        .with_fix("check `kubectl config current-context`, the selector, and that you may list pods there")
}
