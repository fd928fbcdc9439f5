//! A service that runs out of memory in whichever way it is told to.
#![allow(unsafe_code)]

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::MIB;
use crate::common::{get, wait_for, wait_for_snapshots};

const REPLY: &str = "victim says ";

/// Dropping it ends the process.
pub struct Victim {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Victim {
    /// `command` runs [`run`]. It fills a cache, and then starts heaplens. This returns once the history has its second
    /// snapshot, so the look at the heap that follows the first is over.
    pub fn start(command: &mut Command, cache_mib: usize) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut victim = Self { replies: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        victim.ask("cache", cache_mib);
        victim.ask("serve", 0);
        victim
    }

    /// Sizes are in mebibytes, and rates in mebibytes a second.
    pub fn tell(&mut self, order: &str, number: usize) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order} {number}").unwrap();
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str, number: usize) -> String {
        self.tell(order, number);
        self.reply().expect("the victim died")
    }

    pub fn memory(&mut self) -> Value {
        serde_json::from_str(&self.ask("memory", 0)).unwrap()
    }

    /// Gives its last words too.
    pub fn await_death(mut self) -> (ExitStatus, Option<String>) {
        let last_words = std::iter::from_fn(|| self.reply()).last();
        (self.process.wait().unwrap(), last_words)
    }

    fn reply(&mut self) -> Option<String> {
        self.replies.by_ref().find_map(|line| Some(line.ok()?.split_once(REPLY)?.1.to_owned()))
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Obeys [`Victim::tell`] until its input ends.
pub fn run() {
    /// If no limit stops it, it ends here.
    const MAX_MIB: usize = 1024;
    let mut address = None;
    limit_descriptors(4096);
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (order, number) = line.split_once(' ').unwrap();
        let number: usize = number.parse().unwrap();
        let mut reply = String::new();
        match order {
            "serve" => wait_for_snapshots(*address.insert(crate::serve(heaplens::Config::new())), 2),
            "memory" => reply = get(address.unwrap(), "/memory").json().to_string(),
            "cache" => (0..number).for_each(|_| fill_cache()),
            "keep" => (0..number).for_each(|_| keep_request()),
            "sockets" => (0..number).for_each(|_| fill_unix_sockets()),
            "tcp" => fill_tcp_sockets(number * MIB),
            "descriptors" => take_every_descriptor(),
            "leak" | "leak_sockets" => {
                at_rate(number, MAX_MIB, if order == "leak" { keep_request } else { fill_unix_sockets });
                return;
            }
            _ => panic!("{line}"),
        }
        println!("{REPLY}{reply}");
    }
}

/// Each step takes a mebibyte. Now and then it says what rate it has reached.
fn at_rate(rate: usize, steps: usize, step: fn()) {
    let started = Instant::now();
    for done in 1..=steps {
        step();
        thread::sleep(Duration::from_secs_f64(done as f64 / rate as f64).saturating_sub(started.elapsed()));
        if done % 16 == 0 {
            println!("{REPLY}{:.0} MiB/s", done as f64 / started.elapsed().as_secs_f64());
        }
    }
}

#[inline(never)]
fn fill_cache() {
    std::mem::forget(black_box(vec![1_u8; MIB]));
}

#[inline(never)]
fn keep_request() {
    std::mem::forget(black_box(vec![2_u8; MIB]));
}

/// Writes until the kernel takes no more, and keeps the socket open. Gives how much it took.
fn fill(mut socket: impl Write, max_bytes: usize) -> usize {
    let mut sent = 0;
    while sent < max_bytes
        && let Ok(bytes) = socket.write(&[0; 32 << 10])
    {
        sent += bytes;
    }
    std::mem::forget(socket);
    sent
}

fn fill_unix_sockets() {
    let mut sent = 0;
    while sent < MIB {
        for end in <[UnixStream; 2]>::from(UnixStream::pair().unwrap()) {
            end.set_nonblocking(true).unwrap();
            sent += fill(end, MIB / 8);
        }
    }
}

fn fill_tcp_sockets(bytes: usize) {
    let (listener, mut sent) = (TcpListener::bind("127.0.0.1:0").unwrap(), 0);
    while sent < bytes {
        let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::mem::forget(listener.accept().unwrap());
        sender.set_nonblocking(true).unwrap();
        sent += fill(sender, bytes - sent);
    }
}

/// Like a loop around `accept`, it goes on taking any that comes free.
fn take_every_descriptor() {
    limit_descriptors(256);
    thread::spawn(|| {
        loop {
            File::open("/dev/null")
                .map_or_else(|_| thread::sleep(Duration::from_millis(3)), std::mem::forget);
        }
    });
    wait_for("the last descriptor to go", || File::open("/dev/null").err());
}

fn limit_descriptors(count: u64) {
    // SAFETY: the call only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: count, rlim_max: count }) };
}
