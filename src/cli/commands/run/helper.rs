//! The detached process that serves the program's heap, and ends when the program does.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use super::Args;
use super::exit_profile::ExitProfile;
use super::outlets::{self, Outlets, UNPROFILED};
use crate::cli::launch;
use crate::cli::remote::{Channel, Event, Exec, Notice, Remote};
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::target::{Target, spawn_own_thread};

const HEARTBEAT: Duration = Duration::from_millis(500);

struct Helper {
    channel: Channel,
    listen: Option<String>,
    remote: Arc<Remote>,
    monitor: Arc<Monitor>,
    exit_profile: Option<Arc<ExitProfile>>,
}

pub(super) fn run(channel: Channel, args: Args) -> Result<ExitCode> {
    // If one of the two must die for memory, it is not the program.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let notices = io::stdin().as_fd().try_clone_to_owned().map(UnixListener::from);
    let notices = notices.map_err(|cause| Error::io("take over the channel", &cause))?;
    let program = channel.program;
    let remote = Arc::new(Remote::new(channel.clone(), args.output.is_some()));
    let monitor = Arc::new(Monitor::new(remote.clone()));
    let exit_profile = args.output.map(|path| Arc::new(ExitProfile::new(path, monitor.clone())));

    let helper = Helper { channel, listen: args.listen, remote, monitor, exit_profile: exit_profile.clone() };
    spawn_own_thread("heaplens-notice", move || helper.take_notices(&notices))?;
    launch::wait_for_exit(program);
    if let Some(exit_profile) = exit_profile {
        exit_profile.finish_from_the_spare();
    }
    Ok(ExitCode::SUCCESS)
}

impl Helper {
    fn take_notices(&self, listener: &UnixListener) {
        let notices = listener.incoming().filter_map(|stream| {
            self.channel.read_notice(stream.inspect_err(|_| thread::sleep(HEARTBEAT)).ok()?).ok()
        });
        // The first notice is from `heaplens run` itself.
        for (index, notice) in notices.enumerate() {
            match &notice.event {
                Event::Exec(exec) if index == 0 => match self.open_outlets(&notice) {
                    Ok(outlets) => self.follow(&notice, exec, Some(&outlets)),
                    Err(error) => {
                        notice.decline(format_args!("{error}. {UNPROFILED}"));
                        process::exit(1);
                    }
                },
                Event::Exec(exec) => self.follow(&notice, exec, None),
                Event::Exit => self.before_exit(&notice, self.remote.has_children()),
                Event::Daemon => self.before_exit(&notice, true),
            }
        }
    }

    /// Says where profiles go. Fails if that is nowhere.
    fn open_outlets(&self, notice: &Notice) -> Result<String> {
        let Outlets { opened: mut outlets, failure, findings } =
            outlets::open(self.listen.as_deref(), &self.monitor);
        match failure {
            Some(error) if outlets.is_empty() && self.exit_profile.is_none() => return Err(error),
            Some(error) => notice.say(format_args!("not serving: {error}")),
            None => {}
        }
        findings.iter().for_each(|finding| notice.say(finding));
        if let Some(exit_profile) = self.exit_profile.clone() {
            outlets.push(format!("into {} at exit", exit_profile.path().display()));
            spawn_own_thread("heaplens-spare", move || exit_profile.keep_a_spare())?;
        }
        Ok(outlets.join(" and "))
    }

    fn follow(&self, notice: &Notice, exec: &Exec, outlets: Option<&str>) {
        // A shell tries each directory of PATH in turn.
        let Some(file) = exec.file(self.remote.proc_dir()) else { return };
        let followed = self.remote.follow(&file, exec);
        self.exit_profile.iter().for_each(|exit_profile| exit_profile.note_exec());
        let preload = match followed {
            Ok(preload) => preload,
            Err(reason) => return notice.decline(format_args!("{reason}. {UNPROFILED}")),
        };
        if let Some(outlets) = outlets {
            let (pid, name) = (self.channel.program, exec.path.display());
            notice.say(format_args!("profiling process {pid} ({name}), not its children, {outlets}"));
        }
        if let Some(caveat) = self.remote.caveat() {
            notice.say(caveat);
        }
        let _ = notice.answer(&preload);
    }

    fn before_exit(&self, notice: &Notice, leaves_children: bool) {
        self.record(notice);
        if leaves_children {
            notice.say(format_args!(
                "process {} is ending, and what it leaves running is not profiled; keep the program in the foreground",
                self.channel.program
            ));
        }
    }

    fn record(&self, notice: &Notice) {
        let Some(exit_profile) = &self.exit_profile else { return };
        let outcome = thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            let _ = thread::Builder::new().name("heaplens-beat".to_owned()).spawn_scoped(scope, move || {
                while done.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    notice.heartbeat();
                }
            });
            exit_profile.finish(&self.remote.omissions_at_exit())
        });
        // Without heartbeats, so that a full pipe cannot hold the program up.
        match outcome {
            Ok(lines) => lines.iter().for_each(|line| notice.say(line)),
            Err(error) => {
                notice.say(format_args!("{} is not written: {error}", exit_profile.path().display()))
            }
        }
    }
}
