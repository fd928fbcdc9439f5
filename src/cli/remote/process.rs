//! Follows the program through each exec, and sends its agent requests.

use std::hash::RandomState;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::protocol::{Channel, Exec, Preload, Reply, Request, Values};
use super::{blind_spots, preflight, preload};
use crate::cli::linkage::Allocator;
use crate::error::{Error, ErrorKind, Result};
use crate::finding::Finding;
use crate::sync::lock;

const TIMEOUT: Duration = Duration::from_secs(5);
const DUMP_TIMEOUT: Duration = Duration::from_secs(20);
/// The agent is away while a new program loads, and for a moment when the program changes its user.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const RESTART_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct Remote {
    pub(super) channel: Channel,
    pub(super) proc_dir: PathBuf,
    /// Whether a profile is written at exit.
    is_recorded: bool,
    latest: Mutex<Launch>,
    /// Held through a dump, and through a change of sampling.
    pub(super) turn: Mutex<()>,
    /// The agent has one thread, and a dump may take seconds. Meanwhile these answers from just before stand in.
    during_dump: RwLock<Option<State>>,
    pub(super) last_dump_size: AtomicU64,
    /// Makes the random part of the process's ID.
    pub(super) hasher: RandomState,
}

/// The agent's answers to the two requests that change nothing.
#[derive(Clone, Copy)]
struct State {
    description: Values,
    statistics: Values,
}

/// The process's latest exec.
#[derive(Clone)]
struct Launch {
    at: Instant,
    /// Or why the agent was left out.
    allocator: Result<Allocator>,
}

pub(super) fn being_dumped() -> Error {
    Error::busy("the program's heap is being dumped").with_fix("ask again")
}

impl Remote {
    pub(crate) fn new(channel: Channel, is_recorded: bool) -> Self {
        let proc_dir = PathBuf::from(format!("/proc/{}", channel.program));
        let allocator = Err(Error::unavailable("the program has not started yet"));
        let latest = Mutex::new(Launch { at: Instant::now(), allocator });
        Self {
            channel,
            proc_dir,
            is_recorded,
            latest,
            turn: Mutex::default(),
            during_dump: RwLock::default(),
            last_dump_size: AtomicU64::new(0),
            hasher: RandomState::new(),
        }
    }

    /// The process is about to become `file`. An error says why it cannot be profiled from here on.
    pub(crate) fn follow(&self, file: &Path, exec: &Exec) -> Result<Preload> {
        let prepared =
            self.check_root().and_then(|()| preflight::inspect(file, exec)).and_then(|allocator| {
                preload::preload(&self.channel, exec, &allocator, self.is_recorded)
                    .map(|preload| (allocator, preload))
            });
        let allocator = prepared.as_ref().map(|(allocator, _)| allocator.clone()).map_err(Error::clone);
        *lock(&self.latest) = Launch { at: Instant::now(), allocator };
        prepared.map(|(_, preload)| preload)
    }

    /// What the program's file shows that profiles will miss.
    pub(crate) fn caveat(&self) -> Option<Finding> {
        match self.latest().allocator {
            Ok(Allocator::Private(allocator)) => Some(blind_spots::private_allocator(allocator)),
            _ => None,
        }
    }

    fn latest(&self) -> Launch {
        lock(&self.latest).clone()
    }

    fn check_root(&self) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).map(|root| (root.dev(), root.ino()));
        match (identity(&self.proc_dir.join("root")), identity(Path::new("/"))) {
            (Ok(theirs), Ok(ours)) if theirs != ours => {
                Err(Error::unavailable("the process has changed its root directory")
                    .with_fix("start `heaplens run` inside the new root"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn description(&self) -> Result<Values> {
        let during_dump = self.during_dump.read().unwrap_or_else(PoisonError::into_inner);
        during_dump.map_or_else(|| Ok(self.ask(Request::Describe)?.values), |state| Ok(state.description))
    }

    pub(super) fn statistics_values(&self) -> Result<Values> {
        let during_dump = self.during_dump.read().unwrap_or_else(PoisonError::into_inner);
        let read =
            || Ok(self.command(Request::ReadStats, "read the statistics of the program's jemalloc")?.values);
        during_dump.map_or_else(read, |state| Ok(state.statistics))
    }

    /// The size, the used bytes and the free bytes of each.
    pub(super) fn size_class_values(&self) -> Result<Vec<[u64; 3]>> {
        const MAX_CLASSES: u64 = 256;
        let during_dump = self.during_dump.read().unwrap_or_else(PoisonError::into_inner);
        during_dump.map_or(Ok(()), |_| Err(being_dumped()))?;
        let mut classes = Vec::new();
        for index in 0..MAX_CLASSES {
            match self.command(Request::ReadSizeClass { index }, "read the program's size classes")?.values {
                [0, ..] => break,
                [size, used, free, ..] => classes.push([size, used, free]),
            }
        }
        Ok(classes)
    }

    pub(super) fn fetch_dump(&self, _turn: MutexGuard<'_, ()>) -> Result<Vec<u8>> {
        let set = |state| *self.during_dump.write().unwrap_or_else(PoisonError::into_inner) = state;
        let description = self.description()?;
        // A jemalloc without statistics can still be dumped.
        set(self.statistics_values().ok().map(|statistics| State { description, statistics }));
        let dump = self.fetch(Request::Dump, "dump the program's heap");
        set(None);
        dump
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        let pid = self.channel.program;
        if blind_spots::status_field(&self.proc_dir, "State").is_some_and(|state| state.starts_with('T')) {
            return Err(Error::busy(format!("process {pid} is stopped"))
                .with_fix(format!("continue it with `kill -CONT {pid}`")));
        }
        let timeout = if matches!(request, Request::Dump) { DUMP_TIMEOUT } else { TIMEOUT };
        let started = Instant::now();
        loop {
            match self.channel.request(request, timeout) {
                Ok(reply) => return Ok(reply),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return Err(Error::busy(format!(
                        "process {pid} did not answer in {} s",
                        timeout.as_secs()
                    ))
                    .with_fix("it may be frozen or under a debugger"));
                }
                Err(_) => {}
            }
            let launch = self.latest();
            launch.allocator.map_err(|reason| Error { kind: ErrorKind::Unavailable, ..reason })?;
            if started.elapsed() > RESTART_TIMEOUT && launch.at.elapsed() > LOAD_TIMEOUT {
                return Err(Error::unavailable(format!("process {pid} has no agent: it is still loading, its main thread has ended, it has changed \
             its network namespace, or it called exec without the C library")).with_fix("put `heaplens run --` directly before the program"));
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// `action` completes the sentence "cannot ...".
    pub(super) fn command(&self, request: Request, action: &str) -> Result<Reply> {
        let reply = self.ask(request)?;
        match reply.error {
            0 => Ok(reply),
            // jemalloc's one code for a dump that failed.
            libc::EFAULT => Err(Error::unavailable(format!(
                "cannot {action}: the program needs /proc, a free descriptor and no file size limit for that"
            ))),
            code => Err(Error::io(action, &io::Error::from_raw_os_error(code))),
        }
    }

    /// The content of the file that the agent sends back.
    pub(super) fn fetch(&self, request: Request, action: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        let file =
            self.command(request, action)?.file.ok_or_else(|| io::Error::other("no descriptor is free"));
        file.and_then(|mut file| file.read_to_end(&mut content))
            .map_err(|cause| Error::io(action, &cause))?;
        Ok(content)
    }
}
