//! Reads the journal, and follows the first process from one program to the next.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use heaplens_recorder::journal::Set;
use heaplens_recorder::sampler::Settings;

use super::facts::Facts;
use super::family::{Family, Layout};
use super::jemalloc::LastWalk;
use super::journal_file::JournalFile;
use super::stat::{Stat, proc_dir};
use crate::cli::linkage::Allocator;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::target::records::options::{DEFAULT_INTERVAL, parse_options};
use crate::target::records::tracked_totals::Totals;
use crate::target::spawn_own_thread;

/// A writer also wakes the reader, unless its sandbox forbids that.
const READ_EVERY: Duration = Duration::from_millis(50);
/// Looking for processes that have left takes at most this part of the time: in the background, and when asked.
const SWEEP_PARTS: [u32; 2] = [1000, 20];
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Run { follows_forks: bool, follows_execs: bool, is_recorded: bool },
    Attach,
}

pub(crate) struct Remote {
    pub(super) own: Weak<Self>,
    pub(super) pid: u32,
    pub(super) proc_dir: PathBuf,
    pub(super) mode: Mode,
    pub(super) file: JournalFile,
    /// The program waits for this lock once the journal is full, so nothing slow is done under it.
    family: Mutex<Family>,
    /// When the last sweep ended, and how long it took.
    last_sweep: Mutex<(Instant, Duration)>,
    pub(super) program: Mutex<Program>,
    /// Taken after `family`, if both are.
    pub(super) samples: Mutex<Samples>,
    pub(super) peak_turn: Mutex<()>,
    pub(super) tracking: Mutex<TrackingState>,
    pub(super) last_walk: Mutex<Option<LastWalk>>,
    pub(super) hasher: RandomState,
}

/// What the first process runs.
pub(super) struct Program {
    /// An exec that may yet fail.
    next: Option<Launch>,
    /// When its agent was first found to be gone.
    missing_since: Option<Instant>,
    allocator: Option<Allocator>,
    /// The value of MALLOC_CONF.
    pub(super) options: String,
    /// They are opened at the start, and so stay readable whichever user the process becomes.
    pub(super) memory: Option<File>,
    pub(super) pagemap: Option<File>,
    maps: Option<File>,
    /// For after its end.
    last_maps: Vec<u8>,
}

struct Launch {
    at: Instant,
    /// Or why the agent is left out.
    allocator: Result<Allocator>,
    options: String,
}

#[derive(Clone, Copy)]
pub(super) struct Samples {
    pub(super) settings: Settings,
    /// When they began, if some process had blocks by then.
    pub(super) late_start: Option<Instant>,
    /// How often they were dropped because events were lost.
    pub(super) losses: u64,
    /// Sampling has been off, so some live blocks never had their chance.
    pub(super) has_gap: bool,
}

#[derive(Default)]
pub(super) struct TrackingState {
    /// By the recorder's clock.
    pub(super) started: Duration,
    pub(super) at_stop: Option<Totals>,
}

impl Program {
    pub(super) fn latest_allocator(&self) -> Option<&Allocator> {
        self.next.as_ref().map_or(self.allocator.as_ref(), |next| next.allocator.as_ref().ok())
    }
}

impl Remote {
    /// Starts the thread that reads the journal.
    pub(crate) fn start(pid: u32, mode: Mode, file: JournalFile) -> Result<Arc<Self>> {
        let (hasher, controls) = (RandomState::new(), &file.journal.controls);
        // A recorder that has had another journal must see a new epoch.
        let epoch = hasher.hash_one(pid);
        controls.epochs.iter().for_each(|place| place.store(epoch, Relaxed));
        controls.follows_forks.store(matches!(mode, Mode::Run { follows_forks: true, .. }).into(), Relaxed);
        // Ctrl-Z is a likely cause under `attach`.
        controls.max_wait_milliseconds.store(if mode == Mode::Attach { 250 } else { 2000 }, Relaxed);
        let (next, allocator, options, memory, pagemap, maps, last_maps) = Default::default();
        let settings = Settings { is_active: false, interval: DEFAULT_INTERVAL };
        let remote = Arc::new_cyclic(|own| Self {
            own: own.clone(),
            pid,
            proc_dir: proc_dir(pid),
            mode,
            file,
            family: Mutex::new(Family::new(pid, epoch)),
            last_sweep: Mutex::new((Instant::now(), Duration::ZERO)),
            program: Mutex::new(Program {
                next,
                missing_since: None,
                allocator,
                options,
                memory,
                pagemap,
                maps,
                last_maps,
            }),
            samples: Mutex::new(Samples { settings, late_start: None, losses: 0, has_gap: false }),
            peak_turn: Mutex::default(),
            tracking: Mutex::default(),
            last_walk: Mutex::default(),
            hasher,
        });
        let (reader, (is_reading, has_begun)) = (remote.clone(), mpsc::channel());
        spawn_own_thread("heaplens-read", move || {
            reader.file.become_reader();
            let _ = is_reading.send(());
            loop {
                reader.file.journal.wait(READ_EVERY);
                drop(reader.catch_up(SWEEP_PARTS[0]));
            }
        })?;
        let _ = has_begun.recv();
        Ok(remote)
    }

    pub(crate) fn journal(&self) -> BorrowedFd<'_> {
        self.file.file.as_fd()
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn has_started(&self) -> bool {
        self.family().first.is_some()
    }

    /// Ends recording in every process.
    pub(crate) fn detach(&self) {
        self.file.close();
    }

    /// The first process is about to become a program with this `allocator`, or one that cannot be profiled.
    pub(crate) fn note_exec(&self, allocator: Result<Allocator>, options: String) {
        lock(&self.program).next = Some(Launch { at: Instant::now(), allocator, options });
    }

    /// The process is about to start recording. `memory` is its own, opened by itself.
    pub(crate) fn admit(&self, pid: u32, memory: Option<File>) {
        let open = |name| File::open(proc_dir(pid).join(name)).ok();
        let last_maps = fs::read(proc_dir(pid).join("maps")).unwrap_or_default();
        let layout = Layout::new(pid, &last_maps);
        if pid != self.pid {
            return self.family().expect(pid, layout);
        }
        let mut program = lock(&self.program);
        let (allocator, options) =
            program.next.take().map(|next| (next.allocator.ok(), next.options)).unwrap_or_default();
        let settings =
            parse_options(&options).unwrap_or(Settings { is_active: false, interval: DEFAULT_INTERVAL });
        let (memory, pagemap, maps) = (memory.or_else(|| open("mem")), open("pagemap"), open("maps"));
        *program =
            Program { next: None, missing_since: None, allocator, options, memory, pagemap, maps, last_maps };
        *lock(&self.last_walk) = None;

        let mut family = self.family();
        family.expect(pid, layout);
        let is_late = self.mode == Mode::Attach || !family.workers().is_empty();
        family.has_had_workers = !family.workers().is_empty();
        let (late_start, has_gap) = (is_late.then(Instant::now), is_late || !settings.is_active);
        *lock(&self.samples) = Samples { settings, late_start, losses: 0, has_gap };
        self.clear_samples(&mut family);
    }

    /// With every event that has been written by now.
    pub(super) fn family(&self) -> MutexGuard<'_, Family> {
        self.catch_up(SWEEP_PARTS[1])
    }

    fn catch_up(&self, sweep_part: u32) -> MutexGuard<'_, Family> {
        let is_due = |last: &MutexGuard<'_, (Instant, Duration)>| last.0.elapsed() >= last.1 * sweep_part;
        let seen = self.last_sweep.try_lock().ok().filter(is_due).map(|mut last| {
            let (workers, began) = (self.drain().workers(), Instant::now());
            let seen = Vec::from_iter(workers.into_iter().map(|(id, pid)| (id, Stat::of_living(pid))));
            *last = (Instant::now(), began.elapsed().min(Duration::from_millis(10)));
            seen
        });
        let mut family = self.drain();
        seen.into_iter().for_each(|seen| family.sweep(seen));
        family
    }

    fn drain(&self) -> MutexGuard<'_, Family> {
        let (mut family, journal) = (lock(&self.family), self.file.journal);
        journal.drain(|process, event| _ = family.apply(process, event));
        if journal.has_lost_events.swap(0, Acquire) != 0 {
            // Any free may be among them, so nothing that is listed can be trusted.
            let mut samples = lock(&self.samples);
            *samples = Samples {
                late_start: Some(Instant::now()),
                losses: samples.losses + 1,
                has_gap: true,
                ..*samples
            };
            drop(samples);
            if journal.controls.min_tracked_size.load(Relaxed) != 0 {
                family.for_each_listed(Set::Tracked, |listed| family.tracked.sites.miss(listed.block.bytes));
                journal.controls.epochs[Set::Tracked as usize]
                    .store(family.begin_epoch(Set::Tracked), Relaxed);
            }
            self.clear_samples(&mut family);
        }
        family
    }

    /// Also puts the settings into force.
    pub(super) fn clear_samples(&self, family: &mut Family) {
        let epoch = family.begin_epoch(Set::Sampled);
        family.ledger.clear();
        self.file.journal.controls.epochs[Set::Sampled as usize].store(epoch, Release);
        self.apply_settings();
    }

    pub(super) fn apply_settings(&self) {
        let Settings { is_active, interval } = lock(&self.samples).settings;
        self.file.journal.controls.interval.store(if is_active { interval } else { 0 }, Relaxed);
        self.file.announce();
    }

    /// The number and the facts of the program that the first process runs, or ran when it ended. It waits for one
    /// that is loading.
    pub(super) fn current(&self) -> Result<(u64, Facts)> {
        loop {
            let mut program = lock(&self.program);
            let (first, has_ended) = (self.drain().first.clone(), || Stat::of_living(self.pid).is_none());
            // The file reads nothing once the program that opened it is gone.
            let is_there = |(_, facts): &(u64, Facts)| match &program.memory {
                Some(memory) => memory.read_exact_at(&mut [0], facts.agent.start).is_ok(),
                None => program.next.as_ref().is_none_or(|next| next.allocator.is_ok()),
            };
            if let Some(first) =
                first.filter(|first| is_there(first) || program.next.is_none() && has_ended())
            {
                return Ok(first);
            }
            if let Some(Launch { allocator: Err(reason), .. }) = &program.next {
                return Err(Error { kind: ErrorKind::Unavailable, ..reason.clone() });
            }
            let missed = *program.missing_since.get_or_insert_with(Instant::now);
            if program.next.as_ref().map_or(missed, |next| next.at).elapsed() > LOAD_TIMEOUT || has_ended() {
                return Err(self.lacks_agent());
            }
            drop(program);
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn lacks_agent(&self) -> Error {
        let pid = self.pid;
        if self.mode == Mode::Attach {
            return Error::unavailable(format!("process {pid} has no agent: it has become another program"))
                .with_fix("attach again");
        }
        Error::unavailable(format!(
            "process {pid} has no agent: it is still loading, or it called exec without the C library, from a sandbox \
             or in another network namespace"
        ))
        .with_fix("put `heaplens run --` directly before the program")
    }

    /// The text of the first process's /proc/PID/maps.
    pub(super) fn read_maps(&self) -> Vec<u8> {
        let (mut program, mut text) = (lock(&self.program), Vec::new());
        let is_read = program
            .maps
            .as_ref()
            .is_some_and(|mut file| file.rewind().and_then(|()| file.read_to_end(&mut text)).is_ok());
        if is_read && !text.is_empty() {
            program.last_maps = text;
        }
        program.last_maps.clone()
    }
}
