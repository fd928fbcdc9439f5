//! The environment that loads the agent into the next program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::{Arc, OnceLock};

use super::preflight::{self, Inspection};
use super::protocol::{Channel, Exec, Preload, ROOM_FOR_NUMBER};
use super::{Agent, Mode, Remote};
use crate::cli::launch;
use crate::cli::linkage::Allocator;
use crate::error::{Error, Result};

/// The options that are for heaplens' sampler.
const SAMPLING_OPTIONS: [&str; 4] = ["prof", "prof_active", "prof_accum", "lg_prof_sample"];

pub(crate) struct Preloader {
    remote: Arc<Remote>,
    channel: Channel,
    /// Or else jemalloc takes its place.
    keeps_glibc: bool,
    /// For each [`Agent`]. All processes share its pages.
    files: [OnceLock<Result<File>>; 2],
}

impl Preloader {
    pub(crate) fn new(remote: Arc<Remote>, channel: Channel, keeps_glibc: bool) -> Self {
        Self { remote, channel, keeps_glibc, files: Default::default() }
    }

    /// Process `pid` is about to start `file`, in its own place if it is the first. An error says why that program
    /// cannot be profiled.
    pub(crate) fn prepare(&self, file: &Path, exec: &Exec, pid: u32, is_first: bool) -> Result<Preload> {
        let prepared = preflight::inspect(file, exec, pid)
            .and_then(|inspection| Ok((self.preload(exec, &inspection, is_first)?, inspection.allocator)));
        if is_first {
            let allocator = prepared.as_ref().map(|(_, allocator)| allocator.clone()).map_err(Error::clone);
            self.remote.note_exec(allocator, exec.options().into_owned());
        }
        prepared.map(|(preload, _)| preload)
    }

    fn preload(&self, exec: &Exec, inspection: &Inspection, is_first: bool) -> Result<Preload> {
        let is_on_glibc = matches!(inspection.allocator, Allocator::Libc | Allocator::Private(_));
        let agent = if is_on_glibc && !self.keeps_glibc { Agent::WithJemalloc } else { Agent::Alone };
        let create = || {
            launch::sealed_file(&agent.name()?, agent.bytes()?)
                .map_err(|cause| Error::io("put the agent in memory", &cause))
        };
        let file = self.files[agent as usize].get_or_init(create).as_ref().map_err(Error::clone)?;
        // The `.` keeps the loader from taking the agent for a file that the program later loads by descriptor. A
        // child gets no descriptor, since it might close it before its exec.
        let (path, descriptor) = if is_first {
            let copy = file.try_clone().map_err(|cause| Error::io("pass the agent on", &cause))?;
            (format!("/proc/{}/fd/.{ROOM_FOR_NUMBER}", self.channel.program), Some(copy.into()))
        } else {
            (format!("/proc/{}/fd/./{}", process::id(), file.as_raw_fd()), None)
        };
        // The agent stands in front of an allocator, and behind a library that wraps jemalloc.
        let (own, path) = (exec.own_preload(), OsString::from(path));
        let libraries = match agent {
            Agent::Alone => vec![&*path, own],
            Agent::WithJemalloc if inspection.has_threads_in_libc => vec![own, &*path],
            Agent::WithJemalloc => vec![own, &*path, "libpthread.so.0".as_ref()],
        };
        // A program's own jemalloc keeps its own profiler if that is asked for, and else would complain of our options.
        let options = exec.options();
        let is_sampling =
            |option: &&str| option.split_once(':').is_some_and(|(name, _)| SAMPLING_OPTIONS.contains(&name));
        let others = Vec::from_iter(options.split(',').filter(|option| !is_sampling(option))).join(",");
        let for_own =
            if options.split(',').any(|option| option == "prof:true") { &*options } else { &others };
        let prefixed = match agent {
            Agent::Alone => exec.values_of("_RJEM_MALLOC_CONF").next().unwrap_or_default(),
            Agent::WithJemalloc => others.as_ref(),
        };
        let entry = |name: &str, value: &OsStr| [name.as_ref(), value].into_iter().collect::<OsString>();
        let follows_execs = matches!(self.remote.mode, Mode::Run { follows_execs: true, .. });
        let reports_exit = matches!(self.remote.mode, Mode::Run { is_recorded: true, .. });
        let entries = vec![
            self.channel.settings(reports_exit, follows_execs).into(),
            entry("MALLOC_CONF=", for_own.as_ref()),
            entry("_RJEM_MALLOC_CONF=", prefixed),
            entry("LD_PRELOAD=", &libraries.join(":".as_ref())),
        ];
        Ok(Preload { agent: descriptor, entries, path })
    }
}

impl Exec {
    fn options(&self) -> std::borrow::Cow<'_, str> {
        self.values_of("MALLOC_CONF").next().unwrap_or_default().to_string_lossy()
    }

    fn values_of(&self, name: &str) -> impl Iterator<Item = &OsStr> {
        self.environment.iter().filter_map(move |entry| value_of(entry, name))
    }

    pub(super) fn own_preload(&self) -> &OsStr {
        self.values_of("LD_PRELOAD").last().unwrap_or_default()
    }

    /// The file that would run, if there is one. `proc_dir` stands in for the caller's /proc/self.
    pub(crate) fn file(&self, proc_dir: &Path) -> Option<PathBuf> {
        let is_bare = !self.path.as_os_str().as_bytes().contains(&b'/');
        let directories = value_of(&self.search, "PATH").filter(|_| is_bare).unwrap_or_default();
        std::env::split_paths(directories)
            .map(|directory| self.base.join(directory).join(&self.path).components().collect::<PathBuf>())
            .map(|path| match (path.strip_prefix("/proc/self"), path.strip_prefix("/dev/fd")) {
                (Ok(rest), _) => proc_dir.join(rest),
                (_, Ok(rest)) => proc_dir.join("fd").join(rest),
                _ => path,
            })
            .find(|path| launch::is_executable(path))
    }
}

fn value_of<'a>(entry: &'a OsStr, name: &str) -> Option<&'a OsStr> {
    Some(OsStr::from_bytes(entry.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
}
