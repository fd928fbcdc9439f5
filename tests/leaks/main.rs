//! The leak verdict, the memory breakdown, the profiles saved near the limit, and the page.
#![cfg(jemalloc)]

mod alerts;
#[path = "../common/mod.rs"]
mod common;
mod dump_dir;
mod dumps;
mod fleet;
mod growth;
mod kill;
mod live;
mod memory;
mod page;
mod peak;
#[path = "../allocators/steady.rs"]
mod steady;
mod testbed;

use std::net::SocketAddr;
use std::process::Command;

use heaplens::Config;
use serde_json::Value;

heaplens::allocator!();

const MIB: usize = 1 << 20;

/// What a run of the command left behind.
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

fn heaplens(arguments: &[&str]) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_heaplens")).args(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    fn assert_failure(&self, code: i32, words: &str) {
        assert!(self.code == code && self.stderr.contains(words), "{}: {}", self.code, self.stderr);
    }
}

fn serve(config: Config) -> SocketAddr {
    config.serve("127.0.0.1:0").unwrap().local_addr()
}

/// In mebibytes.
#[track_caller]
fn size(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap() / MIB as f64
}

/// The last part of the name of each suspect or plateau.
fn functions(sites: &Value) -> Vec<&str> {
    let names = sites.as_array().unwrap().iter().map(|site| site["function"].as_str().unwrap());
    names.map(|name| name.rsplit("::").next().unwrap()).collect()
}
