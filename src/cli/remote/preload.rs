//! The embedded agent, and the environment that loads it.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::protocol::{Channel, Exec, Preload};
use crate::cli::launch;
use crate::cli::linkage::Allocator;
use crate::error::{Error, Result};

static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
pub(super) static AGENT_WITH_JEMALLOC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent-jemalloc.so"));

/// How the agent shows in /proc/PID/maps, after `/memfd:`.
pub(super) const AGENT_NAME: &CStr = c"heaplens-agent";

pub(super) fn preload(
    channel: &Channel,
    exec: &Exec,
    allocator: &Allocator,
    is_recorded: bool,
) -> Result<Preload> {
    let has_own_jemalloc = matches!(
        allocator,
        Allocator::Shared { is_jemalloc: true, .. } | Allocator::Exported { has_mallctl: true, .. }
    );
    let object = if has_own_jemalloc { AGENT } else { AGENT_WITH_JEMALLOC };
    if object.is_empty() {
        let failure = option_env!("HEAPLENS_AGENT_FAILURE").unwrap_or_default();
        return Err(Error::unavailable(format!("this heaplens was built without its agent: {failure}")));
    }
    let agent = launch::sealed_file(AGENT_NAME, object)
        .map_err(|cause| Error::io("put the agent in memory", &cause))?;

    // A program frees much before it exits, so a recording also counts all that it ever allocated.
    let mut options = OsString::from("prof:true,prof_active:true");
    options.push(if is_recorded { ",prof_accum:true" } else { "" });
    if let Some(own) = exec.values_of("MALLOC_CONF").next().filter(|own| !own.is_empty()) {
        options.extend([OsStr::new(","), own]);
    }
    let entry = |parts: &[&OsStr]| parts.iter().copied().collect::<OsString>();
    // The `.` keeps the loader from taking the agent for a file that the program later loads by descriptor.
    let directory = format!(":/proc/{}/fd/./", channel.program);
    let entries = vec![
        channel.settings(is_recorded).into(),
        entry(&["MALLOC_CONF=".as_ref(), &options]),
        entry(&["_RJEM_MALLOC_CONF=".as_ref(), &options]),
        entry(&["LD_PRELOAD=".as_ref(), exec.own_preload(), directory.as_ref()]),
    ];
    Ok(Preload { agent: agent.into(), entries })
}

impl Exec {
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
