//! A host in a process of its own. Its clients are outside, so that only heaplens' memory counts against its limit.
#![allow(unsafe_code)]

use std::fmt::Write as _;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::rewriters;
use crate::common::gauge;

const REPLY: &str = "host says ";
/// With the frames around them, stacks are nearly as deep as any that is kept.
const DEPTH: u32 = 100;

/// Dropping it ends the process.
pub struct Host {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
    pub address: SocketAddr,
    /// The addresses of the program's code.
    pub code: Range<u64>,
}

impl Host {
    /// Every block of the host's is sampled.
    pub const SAMPLING: (&str, &str) = ("_RJEM_MALLOC_CONF", "lg_prof_sample:10");
    /// The history is as busy as it may be.
    pub const HISTORY: (&str, &str) = ("HEAPLENS_SNAPSHOT_INTERVAL", "100ms");

    /// `command` runs [`run`]. The host holds blocks from this many `stacks`.
    pub fn start(command: &mut Command, stacks: u32) -> Self {
        let mut process =
            command.envs([Self::SAMPLING]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut host = Self { process, replies, address: ([127, 0, 0, 1], 0).into(), code: 0..0 };
        host.ask("hold", stacks.into());
        let (start, end) =
            host.ask("code", 0).split_once('-').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        host.code = u64::from_str_radix(&start, 16).unwrap()..u64::from_str_radix(&end, 16).unwrap();
        host
    }

    pub fn serve(&mut self) {
        self.address = self.ask("serve", 0).parse().unwrap();
    }

    /// Fails if the host has died.
    #[track_caller]
    pub fn ask(&mut self, command: &str, number: u64) -> String {
        let _ = writeln!(self.process.stdin.as_ref().unwrap(), "{command} {number}");
        let reply = self.replies.by_ref().find_map(|line| Some(line.ok()?.split_once(REPLY)?.1.to_owned()));
        let Some(reply) = reply else { panic!("the host died: {}", self.process.wait().unwrap()) };
        reply
    }

    /// Until `used` bytes count against the limit.
    pub fn fill_to(&mut self, used: u64) {
        self.grow_to("fill", used);
    }

    /// The same with any `command` that takes about as many bytes as it is told to.
    pub fn grow_to(&mut self, command: &str, used: u64) {
        loop {
            match used.saturating_sub(gauge(self.address, "heaplens_used_bytes") as u64) {
                0 => return,
                // In steps, since the pages' own tables count too.
                missing => self.ask(command, (missing / 8 * 7).max(64 << 10)),
            };
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Obeys [`Host::ask`] until its input ends.
pub fn run() {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    let mut holder = None;
    // The host itself allocates nothing to hear a command, or to pass on a refusal.
    let (mut line, mut refusal) = (String::with_capacity(100), String::with_capacity(1000));
    while std::io::stdin().read_line(&mut line).unwrap() > 0 {
        let (command, number) = line.trim_end().split_once(' ').unwrap();
        let number: u64 = number.parse().unwrap();
        let mut reply = String::new();
        match command {
            "hold" => holder.insert(hold(number as u32, &IS_BUSY)).replace_blocks(),
            "replace" => holder.as_ref().unwrap().replace_blocks(),
            "busy" => IS_BUSY.store(true, Ordering::Relaxed),
            "code" => reply = code(),
            "serve" => match heaplens::serve("127.0.0.1:0") {
                Ok(server) => reply = server.local_addr().to_string(),
                Err(error) => write!(refusal, "{error}").unwrap(),
            },
            "fill" => std::mem::forget(black_box(vec![1_u8; number as usize])),
            "spare_as" => set_limit(libc::RLIMIT_AS.into(), status("VmSize:") + number),
            "spare_data" => set_limit(libc::RLIMIT_DATA.into(), status("VmData:") + number),
            "exhaust" => exhaust_the_allocator(),
            "snapshot" => match snapshot() {
                Ok(outcome) => reply = outcome,
                Err(error) => write!(refusal, "{error}").unwrap(),
            },
            "reset_peak" => {
                std::fs::write("/proc/self/clear_refs", "5").unwrap();
                reply = status("RssAnon:").to_string();
            }
            // Code that has run since is not memory that heaplens took. On a tmpfs, it counts as shared.
            "peak" => reply = (status("VmHWM:") - status("RssFile:") - status("RssShmem:")).to_string(),
            "link" => rewriters::grow(number),
            "rewrite" => rewriters::start(number),
            "rewrites" => reply = rewriters::count().to_string(),
            "live" => {}
            _ => panic!("{line}"),
        }
        println!("{REPLY}{reply}{refusal}");
        line.clear();
        refusal.clear();
    }
}

/// Under a limit on the address space, this thread's next allocation then fails, whatever its size.
fn exhaust_the_allocator() {
    for size in (8..=16 << 10).rev().step_by(8) {
        loop {
            let mut block = Vec::<u8>::new();
            if block.try_reserve_exact(size).is_err() {
                break;
            }
            std::mem::forget(black_box(block));
        }
    }
}

/// A thread that replaces its blocks when asked to, and all the time while it is busy.
struct Holder(mpsc::Sender<mpsc::Sender<()>>);

impl Holder {
    fn replace_blocks(&self) {
        let (done, is_done) = mpsc::channel();
        self.0.send(done).unwrap();
        is_done.recv().unwrap();
    }
}

fn hold(stacks: u32, is_busy: &'static AtomicBool) -> Holder {
    let (requests, asked) = mpsc::channel::<mpsc::Sender<()>>();
    thread::spawn(move || {
        let mut held = vec![Vec::new(); stacks as usize];
        loop {
            let done = asked.recv_timeout(Duration::from_millis(20));
            if done.is_ok() || is_busy.load(Ordering::Relaxed) {
                (0..stacks).for_each(|path| held[path as usize] = along(path, DEPTH));
            }
            let _ = done.map(|done| done.send(()));
        }
    });
    Holder(requests)
}

/// Each `path` takes a stack of its own, and parts from the others near the root.
#[inline(never)]
fn along(path: u32, depth: u32) -> Vec<u8> {
    #[inline(never)]
    fn aside(path: u32, depth: u32) -> Vec<u8> {
        black_box(along(path, depth.saturating_sub(1)))
    }
    match (depth, path % 2) {
        (0, _) => Vec::with_capacity(8 << 10),
        (_, 0) => black_box(along(path / 2, depth - 1)),
        _ => black_box(aside(path / 2, depth - 1)),
    }
}

fn snapshot() -> Result<String, heaplens::Error> {
    let snapshot = heaplens::snapshot()?;
    assert!(!snapshot.pprof().is_empty() && !snapshot.folded().is_empty());
    assert!(snapshot.top(usize::MAX).iter().map(|site| site.bytes).sum::<i64>() == snapshot.total() as i64);
    assert_eq!(snapshot.diff(&snapshot)?.total(), 0);
    snapshot.svg(&heaplens::FlamegraphOptions::new()).map(|_| "drawn".to_owned())
}

fn code() -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().find_map(|line| Some(line.split_once(" r-xp ")?.0.to_owned())).unwrap()
}

fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kibibytes.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn set_limit(resource: i64, bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &raw const limit) }, 0);
}
