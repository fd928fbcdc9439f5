//! The detached process that serves the program's heap, and ends when the program does.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::{self, ExitCode};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use super::Args;
use super::args::{Children, Malloc};
use super::launcher::UNPROFILED;
use crate::cli::commands::outlets::{self, Outlets};
use crate::cli::commands::profile_file;
use crate::cli::launch;
use crate::cli::remote::{Channel, Event, Exec, JournalFile, Mode, Notice, Preloader, Remote, Stat};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::monitor::{At, Jobs, Monitor};
use crate::sync::lock;
use crate::target::spawn_own_thread;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// No real tree of processes is deeper.
const MAX_GENERATIONS: usize = 256;
const KILLED: &str = "The program ended without calling exit. This is its heap at that moment.";

struct Helper {
    channel: Channel,
    args: Args,
    remote: Arc<Remote>,
    preloader: Preloader,
    monitor: Arc<Monitor>,
    jobs: OnceLock<Jobs>,
    has_written: Mutex<bool>,
}

pub(super) fn run(channel: Channel, args: Args) -> Result<ExitCode> {
    // If one of the two must die for memory, it is not the program.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let notices = io::stdin().as_fd().try_clone_to_owned().map(UnixListener::from);
    let notices = notices.map_err(|cause| Error::io("take over the channel", &cause))?;
    let (follows_forks, follows_execs) = (args.children != Children::None, args.children == Children::All);
    let mode = Mode::Run { follows_forks, follows_execs, is_recorded: args.output.is_some() };
    let journal = JournalFile::create().map_err(|cause| Error::io("make the journal", &cause))?;
    let remote = Remote::start(channel.program, mode, journal)?;
    let helper = Arc::new(Helper {
        preloader: Preloader::new(remote.clone(), channel.clone(), args.allocator == Malloc::Keep),
        monitor: Arc::new(Monitor::new(remote.clone())),
        jobs: OnceLock::new(),
        has_written: Mutex::new(false),
        channel,
        args,
        remote,
    });
    let listener = helper.clone();
    spawn_own_thread("heaplens-notice", move || listener.take_notices(&notices))?;
    launch::wait_for_exit(helper.channel.program);
    // There is nobody left to tell.
    let _ = helper.write_profile(vec![KILLED.to_owned()]);
    helper.remote.detach();
    Ok(ExitCode::SUCCESS)
}

impl Helper {
    fn take_notices(&self, listener: &UnixListener) {
        let notices = listener.incoming().filter_map(|stream| {
            let stream = stream.inspect_err(|_| thread::sleep(HEARTBEAT)).ok()?;
            self.channel.read_notice(stream, |pid| self.is_followed(pid)).ok()
        });
        // The first notice is from `heaplens run` itself.
        for (index, notice) in notices.enumerate() {
            let is_first = notice.pid == self.channel.program;
            match &notice.event {
                Event::Exec(exec) if index == 0 => match self.open_outlets(&notice) {
                    Ok(outlets) => self.follow(&notice, exec, Some(&outlets)),
                    Err(error) => {
                        notice.decline(format_args!("{error}. {UNPROFILED}"));
                        process::exit(1);
                    }
                },
                Event::Exec(exec) if is_first => self.follow(&notice, exec, None),
                Event::Exec(exec) | Event::Spawn(exec) => self.follow_child(&notice, exec),
                Event::Load(memory) => {
                    self.remote.admit(notice.pid, memory.as_ref().and_then(|file| file.try_clone().ok()));
                    let _ = notice.hand_over(self.remote.journal());
                }
                Event::Exit if is_first => self.before_exit(&notice, self.remote.has_children()),
                Event::Daemon if is_first => self.before_exit(&notice, true),
                Event::Exit | Event::Daemon => {}
            }
        }
    }

    fn is_followed(&self, pid: u32) -> bool {
        let mut line =
            std::iter::successors(Some(pid), |&pid| Some(Stat::of_living(pid)?.parent)).take(MAX_GENERATIONS);
        self.args.children == Children::All && line.any(|ancestor| self.remote.is_kin(ancestor))
    }

    /// Says where profiles go. Fails if that is nowhere.
    fn open_outlets(&self, notice: &Notice) -> Result<String> {
        let (listen, at) = (self.args.listen.as_deref(), self.args.at.as_ref().map(|(at, _)| *at));
        let config = match at {
            // Often enough that a snapshot lies near that moment.
            Some(At::Ago(span)) => {
                Config::new().snapshot_interval((span / 10).clamp(HEARTBEAT / 5, Duration::from_secs(30)))
            }
            _ => Config::new(),
        };
        let is_wanted = at.is_some() || outlets::are_wanted(listen).unwrap_or(true);
        let Outlets { opened: mut outlets, failure, findings, jobs } =
            if is_wanted { outlets::open(listen, &config, &self.monitor) } else { Outlets::default() };
        match failure {
            Some(error) if outlets.is_empty() && self.args.output.is_none() => return Err(error),
            Some(error) => notice.say(format_args!("not serving: {error}")),
            None => {}
        }
        jobs.into_iter().for_each(|jobs| drop(self.jobs.set(jobs)));
        findings.iter().for_each(|finding| notice.say(finding));
        outlets.extend(self.args.output.iter().map(|path| format!("into {} at exit", path.display())));
        Ok(outlets.join(" and "))
    }

    fn follow(&self, notice: &Notice, exec: &Exec, outlets: Option<&str>) {
        // A shell tries each directory of PATH in turn.
        let Some(file) = exec.file(format!("/proc/{}", notice.pid).as_ref()) else { return };
        let preload = match self.preloader.prepare(&file, exec, notice.pid, true) {
            Ok(preload) => preload,
            Err(reason) => return notice.decline(format_args!("{reason}. {UNPROFILED}")),
        };
        if let Some(outlets) = outlets {
            let others = match self.args.children {
                Children::None => ", not its children,",
                Children::Forks => " and its forks",
                Children::All => " and its children",
            };
            notice.say(format_args!(
                "profiling process {} ({}){others} {outlets}",
                notice.pid,
                exec.path.display()
            ));
        }
        if let Some(caveat) = self.remote.caveat() {
            notice.say(caveat);
        }
        let _ = notice.answer(&preload);
    }

    /// Its standard error may be something that the program reads, so it is told nothing. `/status` names it.
    fn follow_child(&self, notice: &Notice, exec: &Exec) {
        let file = exec.file(format!("/proc/{}", notice.pid).as_ref());
        if let Some(preload) =
            file.and_then(|file| self.preloader.prepare(&file, exec, notice.pid, false).ok())
        {
            let _ = notice.answer(&preload);
        }
    }

    fn before_exit(&self, notice: &Notice, leaves_children: bool) {
        let outcome = thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            let _ = thread::Builder::new().name("heaplens-beat".to_owned()).spawn_scoped(scope, move || {
                while done.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    notice.heartbeat();
                }
            });
            self.write_profile(self.remote.omission_at_exit().iter().map(ToString::to_string).collect())
        });
        // Without heartbeats, so that a full pipe cannot hold the program up.
        outcome.unwrap_or_else(|error| vec![error.to_string()]).iter().for_each(|line| notice.say(line));
        if leaves_children {
            notice.say(format_args!(
                "process {} is ending, and what it leaves running is not profiled; keep the program in the foreground",
                self.channel.program
            ));
        }
    }

    /// Only the first call does anything. Returns what to tell the user.
    fn write_profile(&self, notes: Vec<String>) -> Result<Vec<String>> {
        let mut has_written = lock(&self.has_written);
        let Some(path) = self.args.output.as_ref().filter(|_| !std::mem::replace(&mut *has_written, true))
        else {
            return Ok(Vec::new());
        };
        let no_history = || {
            Error::unavailable("no history was kept")
                .with_fix("mend the variable that was named at the start")
        };
        let at = self
            .args
            .at
            .as_ref()
            .map(|(at, _)| Ok((*at, self.jobs.get().ok_or_else(no_history)?)))
            .transpose();
        at.and_then(|at| profile_file::write(path, &self.monitor, at, &Default::default(), notes, "at exit"))
            .map_err(|error| error.about(format_args!("{} is not written", path.display())))
    }
}
