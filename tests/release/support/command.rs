//! Runs the command, and other programs that must not outlive a test.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::Value;

/// Without the caller's variables, which could change any result.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).stdin(Stdio::null());
    command
}

pub fn heaplens(args: &[&str]) -> Command {
    let mut command = isolated(env!("CARGO_BIN_EXE_heaplens"));
    command.args(args);
    command
}

pub trait Run {
    /// Gives standard output.
    fn exits_with(&mut self, code: i32) -> Vec<u8>;

    #[track_caller]
    fn text(&mut self) -> String {
        String::from_utf8(self.exits_with(0)).unwrap()
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_slice(&self.exits_with(0)).unwrap()
    }
}

impl Run for Command {
    #[track_caller]
    fn exits_with(&mut self, code: i32) -> Vec<u8> {
        let output = self.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{self:?}\n{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The `HOST:PORT` of the first URL in `stream`. The rest is drained, so that the writer never blocks.
pub fn announced_address(stream: impl Read + Send + 'static) -> String {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let address =
        lines.find_map(|line| Some(line.split_once("http://")?.1.split(['/', ' ']).next()?.to_owned()));
    thread::spawn(move || lines.count());
    address.expect("the program ended without announcing a URL")
}
