//! Builds the programs, and runs them with and without heaplens.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::sync::Mutex;

use serde_json::Value;

use crate::common;
pub use crate::common::{gauge, output_of, wait_for, wait_for_gauge, wait_for_history};

pub const HEAPLENS: &str = env!("CARGO_BIN_EXE_heaplens");
pub const MIB: f64 = 1_048_576.0;

/// Compiles a file of tests/run/programs, once for each set of flags.
pub fn build(source: &str, flags: &[&str]) -> String {
    static BUILT: Mutex<Option<HashMap<String, String>>> = Mutex::new(None);
    let mut built = BUILT.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let key = format!("{source}-{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(flags));
    let compile = |key: &String| {
        let (name, compiler) = match source.split_once('.').unwrap() {
            (name, "rs") => (name, "rustc"),
            (name, "cpp") => (name, "c++"),
            (name, _) => (name, "cc"),
        };
        let directory = format!("{}/run/{key}", env!("CARGO_TARGET_TMPDIR"));
        fs::create_dir_all(&directory).unwrap();
        let program = format!("{directory}/{name}");
        output_of(Command::new(compiler).args([&source_path(source), "-g", "-o", &program]).args(flags));
        program
    };
    built.get_or_insert_default().entry(key).or_insert_with_key(compile).clone()
}

pub fn source_path(source: &str) -> String {
    format!("{}/tests/run/programs/{source}", env!("CARGO_MANIFEST_DIR"))
}

pub fn habits() -> String {
    build("habits.c", &["-pthread"])
}

pub fn delicate() -> String {
    build("delicate.c", &["-pthread", "-rdynamic", "-ldl"])
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn run(program: &[impl AsRef<OsStr>]) -> Command {
    run_with(&[], program)
}

pub fn run_with(options: &[&str], program: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(HEAPLENS);
    command.env("HEAPLENS_LISTEN", "127.0.0.1:0").arg("run").args(options).arg("--").args(program);
    command
}

/// Runs to the end with `-o`, and gives the folded stacks too.
pub fn record(program: &[&str]) -> (Output, String) {
    record_with(&[], program)
}

pub fn record_with(options: &[&str], program: &[&str]) -> (Output, String) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("exit.folded");
    let output = run_with(&[options, &["-o", file.to_str().unwrap()]].concat(), program).output().unwrap();
    let folded = fs::read_to_string(file).unwrap_or_else(|cause| panic!("{cause}: {output:?}"));
    (output, folded)
}

pub fn folded_of(file: &Path) -> String {
    output_of(Command::new(HEAPLENS).arg("convert").arg(file).args(["--to", "folded"]))
}

pub fn attach_command(target: &Running, options: &[&str]) -> Command {
    let mut command = Command::new(HEAPLENS);
    command
        .env("HEAPLENS_LISTEN", "127.0.0.1:0")
        .args(["attach", &target.child.id().to_string()])
        .args(options);
    command
}

/// Dropping it kills heaplens.
#[track_caller]
pub fn attach(target: &Running, options: &[&str]) -> Running {
    let attached = Running::announced(&mut attach_command(target, options));
    assert!(attached.banner.contains("attached to"), "{}", attached.banner);
    attached
}

/// The MiB in the folded stacks that `chosen` picks.
pub fn mib_where(folded: &str, chosen: impl Fn(&str) -> bool) -> f64 {
    let rows = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    rows.filter(|(stack, _)| chosen(stack)).map(|(_, bytes)| bytes.parse::<f64>().unwrap() / MIB).sum()
}

/// The MiB that `function` itself allocated.
pub fn mib_of(folded: &str, function: &str) -> f64 {
    mib_where(folded, |stack| stack.rsplit(';').next() == Some(function))
}

/// Five standard deviations at the default interval of half a MiB.
#[track_caller]
pub fn assert_within_sampling_error(seen_mib: f64, true_mib: f64) {
    let margin = 5.0 * (true_mib * 0.5).sqrt();
    assert!((seen_mib - true_mib).abs() <= margin, "{seen_mib:.1} MiB is not {true_mib:.1} ± {margin:.1}");
}

pub fn signal(name: &str, pid: impl ToString) {
    output_of(Command::new("sh").args(["-c", r#"kill -s "$0" -- "$1""#, name, &pid.to_string()]));
}

pub fn is_gone(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, |status| status.contains("State:\tZ"))
}

/// A program, most often under `heaplens run`, which is killed when this is dropped.
pub struct Running {
    pub child: Child,
    pub banner: String,
    pub url: String,
    /// What followed the last `ready`.
    pub said: String,
    pub stderr: BufReader<ChildStderr>,
}

impl Running {
    /// Returns once the program has printed a line with `ready` in it.
    pub fn start(command: &mut Command) -> Self {
        Self::announced(command).once_ready()
    }

    /// The same for a program without heaplens.
    pub fn alone(command: &mut Command) -> Self {
        Self::spawn(command).once_ready()
    }

    /// Returns once heaplens has printed its first line.
    pub fn announced(command: &mut Command) -> Self {
        let mut running = Self::spawn(command);
        running.stderr.read_line(&mut running.banner).unwrap();
        let url = running.banner.split_whitespace().find(|word| word.starts_with("http://"));
        running.url = url.unwrap_or_default().trim_end_matches('/').to_owned();
        running
    }

    fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, (banner, url, said)) =
            (BufReader::new(child.stderr.take().unwrap()), Default::default());
        Self { child, banner, url, said, stderr }
    }

    fn once_ready(mut self) -> Self {
        assert!(self.wait_until_ready(), "it ended early: {}{:?}", self.banner.clone(), self.finish());
        self
    }

    /// Reads up to the next line with `ready` in it. False if the output ends first.
    pub fn wait_until_ready(&mut self) -> bool {
        let mut lines = BufReader::with_capacity(1, self.child.stdout.as_mut().unwrap()).lines();
        let rest = lines
            .find_map(|line| Some(line.unwrap().to_lowercase().split_once("ready")?.1.trim().to_owned()));
        rest.map(|rest| self.said = rest).is_some()
    }

    /// Sends each letter, and waits for the program to be ready again.
    #[track_caller]
    pub fn step(&mut self, letters: &str) {
        for letter in letters.bytes() {
            self.child.stdin.as_mut().unwrap().write_all(&[letter]).unwrap();
            assert!(self.wait_until_ready(), "{:?}", self.finish());
        }
    }

    pub fn verdict_after(&self, seconds: f64) -> Value {
        wait_for_history(self.address(), seconds);
        serde_json::from_str(&self.get("/leaks")).unwrap()
    }

    #[track_caller]
    pub fn only_suspect(&self) -> Value {
        let report = self.verdict_after(3.0);
        let [suspect] = &report["suspects"].as_array().unwrap()[..] else { panic!("{report:#}") };
        suspect.clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.url.trim_start_matches("http://").parse().expect(&self.banner)
    }

    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        let answer = common::request(self.address(), method, path, &[], b"");
        (answer.status, text(&answer.body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.request("GET", path);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn refusal(&self, path: &str) -> String {
        let (status, body) = self.request("GET", path);
        assert!(status >= 400, "{path}: {body}");
        body
    }

    pub fn folded(&self) -> String {
        self.get("/flamegraph?format=folded")
    }

    pub fn helper(&self) -> u32 {
        let marker = format!("\0--helper-of\0{}\0", self.child.id());
        let is_helper =
            |path: &Path| fs::read(path.join("cmdline")).is_ok_and(|line| text(&line).contains(&marker));
        let found = fs::read_dir("/proc").unwrap().flatten().find(|entry| is_helper(&entry.path()));
        found.unwrap().file_name().to_str().unwrap().parse().unwrap()
    }

    /// Ends its input, and gives its exit code and the rest of its standard error.
    pub fn finish(&mut self) -> (Option<i32>, String) {
        let code = self.child.wait().unwrap().code();
        let mut rest = String::new();
        self.stderr.read_to_string(&mut rest).unwrap();
        (code, rest)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
