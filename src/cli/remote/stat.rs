//! What /proc says of a process or a thread.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::target::procfs::StatLine;
use crate::units::KIB;

/// Among the flags: it was forked, and has not called `exec`.
const IS_FORK: u64 = 0x40;
/// Linux reports a hundred ticks a second on both architectures.
const TICK: Duration = Duration::from_millis(10);

/// From /proc/PID/stat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stat {
    pub(crate) state: char,
    pub(crate) parent: u32,
    flags: u64,
    /// Its own, and those of the children that it has waited for.
    pub(super) page_faults: [u64; 2],
    pub(super) cpu_time: Duration,
    threads: u64,
    /// With the PID, it stands for one process.
    pub(super) started: u64,
    address_space: u64,
    /// Differs after an `exec`. Zero for another user's process.
    pub(super) stack: u64,
}

impl Stat {
    pub(crate) fn read(dir: &Path) -> Option<Self> {
        let line = StatLine::read(dir).ok()?;
        Some(Self {
            state: line.state()?,
            parent: line.number(4) as u32,
            flags: line.number(9),
            page_faults: [line.number(10), line.number(11)],
            cpu_time: TICK * (line.number(14) + line.number(15)) as u32,
            threads: line.number(20),
            started: line.number(22),
            address_space: line.number(23),
            stack: line.number(28),
        })
    }

    /// `None` once it has given up its memory. The main thread may have done so before the others.
    pub(crate) fn of_living(pid: u32) -> Option<Self> {
        Self::read(&proc_dir(pid)).filter(|stat| stat.address_space != 0 || stat.threads > 1)
    }

    /// Some sandboxes report no flags.
    pub(super) fn has_called_exec(&self) -> bool {
        self.flags != 0 && self.flags & IS_FORK == 0
    }
}

/// A process's anonymous memory, with each shared page divided among those that have it.
pub(super) struct AnonymousShare {
    pub(super) own: u64,
    /// What falls to the others.
    pub(super) lent: u64,
}

impl AnonymousShare {
    /// It takes the right to trace the process, and Linux 5.3.
    pub(super) fn read(dir: &Path) -> Option<Self> {
        let text = fs::read_to_string(dir.join("smaps_rollup")).ok()?;
        let bytes = |name: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * KIB)
        };
        let own = bytes("Pss_Anon:")?;
        Some(Self { own, lent: bytes("Anonymous:")?.saturating_sub(own) })
    }
}

pub(super) fn proc_dir(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

pub(crate) fn status_field(proc_dir: &Path, name: &str) -> Option<String> {
    let status = fs::read(proc_dir.join("status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}

pub(super) fn anonymous_bytes(proc_dir: &Path) -> Option<u64> {
    bytes_in_status(proc_dir, "RssAnon")
}

pub(super) fn bytes_in_status(proc_dir: &Path, name: &str) -> Option<u64> {
    Some(status_field(proc_dir, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * KIB)
}
