//! A program that `heaplens run` started, reached through its agent.

mod blind_spots;
mod dump;
mod preload;
mod program;
mod protocol;

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use self::program::Allocator;
pub(crate) use self::protocol::{Channel, Event, Exec, Notice, Preload};
use self::protocol::{Reply, Request};
use super::{Finding, Sampling, Scope, Severity, Source, lock};
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::Profile;
use crate::sys::stats::AllocatorStats;
use crate::units::{MIB, format_bytes};

const TIMEOUT: Duration = Duration::from_secs(5);
const DUMP_TIMEOUT: Duration = Duration::from_secs(20);
/// The agent is away while a new program loads, and for a moment when the program changes its user.
const LOADING: Duration = Duration::from_secs(3);
const MOMENT: Duration = Duration::from_millis(100);
/// A dump up to this size is taken however little room there is.
const SMALL_DUMP: u64 = MIB;

/// Clones are of one process.
#[derive(Clone)]
pub(crate) struct Remote {
    channel: Channel,
    proc_dir: PathBuf,
    /// Whether a profile is written at exit.
    is_recorded: bool,
    latest: Arc<Mutex<Launch>>,
    last_dump_size: Arc<AtomicU64>,
}

/// The process's latest exec.
#[derive(Clone)]
struct Launch {
    at: Instant,
    /// Or why the agent was left out.
    allocator: Result<Allocator>,
}

impl Remote {
    pub(crate) fn new(channel: Channel, is_recorded: bool) -> Self {
        let proc_dir = PathBuf::from(format!("/proc/{}", channel.program));
        let allocator = Err(Error::unavailable("the program has not started yet"));
        let latest = Arc::new(Mutex::new(Launch { at: Instant::now(), allocator }));
        Self { channel, proc_dir, is_recorded, latest, last_dump_size: Arc::default() }
    }

    /// The process is about to become `file`. An error says why it cannot be profiled from here on.
    pub(crate) fn follow(&self, file: &Path, exec: &Exec) -> Result<Preload> {
        let prepared = self.check_root().and_then(|()| program::inspect(file, exec)).and_then(|allocator| {
            Ok((allocator, preload::preload(&self.channel, exec, allocator, self.is_recorded)?))
        });
        let allocator = prepared.as_ref().map(|(allocator, _)| *allocator).map_err(Error::clone);
        *lock(&self.latest) = Launch { at: Instant::now(), allocator };
        prepared.map(|(_, preload)| preload)
    }

    /// What the program's file shows that profiles will miss.
    pub(crate) fn caveat(&self) -> Option<Finding> {
        match self.latest().allocator {
            Ok(Allocator::Private(name)) => Some(blind_spots::private_allocator(name)),
            _ => None,
        }
    }

    fn latest(&self) -> Launch {
        lock(&self.latest).clone()
    }

    fn check_root(&self) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).map(|root| (root.dev(), root.ino()));
        match (identity(&self.proc_dir.join("root")), identity(Path::new("/"))) {
            (Ok(theirs), Ok(ours)) if theirs != ours => Err(Error::unavailable(
                "the process has changed its root directory; start `heaplens run` inside the new root",
            )),
            _ => Ok(()),
        }
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        let pid = self.channel.program;
        if blind_spots::status_field(&self.proc_dir, "State").is_some_and(|state| state.starts_with('T')) {
            return Err(Error::busy(format!(
                "process {pid} is stopped; continue it with `kill -CONT {pid}`"
            )));
        }
        let timeout = if matches!(request, Request::Dump) { DUMP_TIMEOUT } else { TIMEOUT };
        let started = Instant::now();
        loop {
            match self.channel.request(request, timeout) {
                Ok(reply) => return Ok(reply),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return Err(Error::busy(format!(
                        "process {pid} did not answer in {} s; it may be frozen or under a debugger",
                        timeout.as_secs()
                    )));
                }
                Err(_) => {}
            }
            let launch = self.latest();
            launch.allocator.map_err(|reason| Error::unavailable(reason.to_string()))?;
            if started.elapsed() > MOMENT && launch.at.elapsed() > LOADING {
                return Err(Error::unavailable(format!(
                    "process {pid} has no agent: it is still loading, its main thread has ended, it has changed \
                     its network namespace, or it called exec without the C library; put `heaplens run --` \
                     directly before the program"
                )));
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// `action` completes the sentence "cannot ...".
    fn command(&self, request: Request, action: &str) -> Result<Reply> {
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
    fn fetch(&self, request: Request, action: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        let file =
            self.command(request, action)?.file.ok_or_else(|| io::Error::other("no descriptor is free"));
        file.and_then(|mut file| file.read_to_end(&mut content))
            .map_err(|cause| Error::io(action, &cause))?;
        Ok(content)
    }

    /// What a profile of a program that is about to exit leaves out.
    pub(crate) fn omissions_at_exit(&self) -> Vec<Finding> {
        let mut findings = self.omissions();
        findings.extend(blind_spots::ended_children(&self.proc_dir));
        findings
    }

    /// The findings without which a profile would mislead.
    fn omissions(&self) -> Vec<Finding> {
        self.blind_spots().into_iter().filter(|finding| finding.severity > Severity::Hint).collect()
    }

    pub(crate) fn has_children(&self) -> bool {
        self.children().is_some()
    }

    fn children(&self) -> Option<Finding> {
        blind_spots::children(&self.proc_dir, self.channel.program)
    }

    fn blind_spots(&self) -> Vec<Finding> {
        self.unseen_memory().into_iter().chain(self.children()).collect()
    }

    /// Why the memory that matters is not in the profile, if it is not.
    fn unseen_memory(&self) -> Option<Finding> {
        self.caveat().or_else(|| blind_spots::outside_malloc(&self.proc_dir, &self.allocator_stats().ok()?))
    }
}

impl Source for Remote {
    fn proc_dir(&self) -> &Path {
        &self.proc_dir
    }

    fn dump(&self) -> Result<Vec<u8>> {
        let is_sampling = self.sampling()?.active;
        let text = self.fetch(Request::Dump, "dump the program's heap")?;
        self.last_dump_size.store(text.len() as u64, Ordering::Relaxed);
        if is_sampling
            && !dump::has_stacks(&text)
            && let Some(finding) = self.unseen_memory()
        {
            return Err(Error::unavailable(finding.to_string()));
        }
        Ok(dump::without_agent(text))
    }

    fn heap(&self, _scope: Scope, room: Option<u64>) -> Result<Profile> {
        if let Some((need, room)) = self.dump_memory().zip(room).filter(|(need, room)| need > room) {
            return Err(Error::busy(format!(
                "a profile needs about {}, and only {} can be spared under the memory limit; sample less often",
                format_bytes(need),
                format_bytes(room)
            )));
        }
        let mut profile = heap_v2::read(&self.dump()?)?;
        self.omissions().iter().for_each(|finding| profile.note(finding.to_string()));
        Ok(profile)
    }

    /// For a moment, both processes hold the dump.
    fn dump_memory(&self) -> Option<u64> {
        Some(2 * self.last_dump_size.load(Ordering::Relaxed).saturating_sub(SMALL_DUMP))
    }

    fn maps(&self) -> Result<Vec<u8>> {
        let maps = self.fetch(Request::OpenMaps, "read the program's memory map")?;
        Ok(dump::split_maps(&maps).1)
    }

    fn allocator_stats(&self) -> Result<AllocatorStats> {
        let [allocated, active, metadata, resident, mapped, retained, dirty, muzzy] =
            self.command(Request::ReadStats, "read the statistics of the program's jemalloc")?.values;
        Ok(AllocatorStats { allocated, active, metadata, resident, mapped, retained, dirty, muzzy, own: 0 })
    }

    fn sampling(&self) -> Result<Sampling> {
        match self.ask(Request::Describe)?.values {
            [0, ..] => Err(Error::unavailable(
                "the program's malloc does not lead to jemalloc, so it has an allocator of its own; look in \
                 LD_PRELOAD and /etc/ld.so.preload",
            )),
            [_, 0, ..] => Err(Error::unavailable(
                "the program's own jemalloc was built without profiling; give it one built with --enable-prof, \
                 or build the program with the system allocator",
            )),
            [_, _, 0, ..] => {
                Err(Error::unavailable("MALLOC_CONF turns profiling off; take `prof:false` out of it"))
            }
            [_, _, _, active, lg_interval, ..] => {
                Ok(Sampling { active: active != 0, interval: 1 << lg_interval.min(63) })
            }
        }
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        self.sampling()?;
        let lg_interval = interval.map(u64::trailing_zeros);
        self.command(Request::StartSampling { lg_interval }, "start sampling").map(drop)
    }

    fn stop_sampling(&self) -> Result<()> {
        self.sampling()?;
        self.command(Request::StopSampling, "stop sampling").map(drop)
    }

    fn findings(&self) -> Vec<Finding> {
        match self.sampling() {
            Ok(_) => self.blind_spots(),
            Err(obstacle) => vec![blind_spots::obstacle(&obstacle)],
        }
    }
}
