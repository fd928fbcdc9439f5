//! Where the memory of any process is, by /proc and its cgroup alone.

use std::io;
use std::path::{Path, PathBuf};

use super::mapping_parts::OutsideBreakdown;
use crate::analysis::breakdown::Pressure;
use crate::error::{Error, Result};
use crate::monitor::accountant::{cgroup_breakdown, kernels_counts};
use crate::monitor::gauge::enforced_pressure;
use crate::target::procfs::{Cgroup, PeakAndThreads, ProcessMemory, StatLine, read_mappings};

/// Among the flags in /proc/PID/stat.
const KERNEL_THREAD: u64 = 0x0020_0000;

pub(super) fn memory_from_outside(pid: u32) -> Result<OutsideBreakdown> {
    read(Path::new("/proc"), pid)
}

fn read(proc: &Path, pid: u32) -> Result<OutsideBreakdown> {
    let dir = living_thread(proc, pid)?;
    let mappings = read_mappings(&dir, None).map_err(|cause| refusal(pid, &dir.join("smaps"), &cause))?;
    let process = ProcessMemory::read(&dir).map_err(|cause| refusal(pid, &dir.join("status"), &cause))?;
    let cgroup = Cgroup::find(&dir).and_then(|cgroup| cgroup.read());
    let pressure =
        enforced_pressure(process, cgroup).unwrap_or(Pressure { used: process.rss(), limit: None });
    let readings = kernels_counts(process, mappings, PeakAndThreads::read(&dir));
    let mut memory = OutsideBreakdown::new(&readings, cgroup_breakdown(process, cgroup), pressure);
    if memory.cgroup.is_none() {
        memory
            .notes
            .push("Its memory cgroup is not mounted where it runs, so its limit is unknown.".to_owned());
    }
    Ok(memory)
}

/// The directory that tells of the process's memory. The main thread's does not once that has ended.
fn living_thread(proc: &Path, pid: u32) -> Result<PathBuf> {
    let dir = proc.join(pid.to_string());
    let stat = StatLine::read(&dir).map_err(|cause| {
        if proc.join("self").exists() {
            refusal(pid, &dir.join("stat"), &cause)
        } else {
            Error::unavailable("there is no /proc here, which a PID needs").with_fix("give a service's URL")
        }
    })?;
    let (parent, flags) = (stat.number(4), stat.number(9));
    if flags & KERNEL_THREAD != 0 {
        return Err(Error::unavailable(format!("{pid} is a kernel thread, which has no memory of its own"))
            .with_fix("see the kernel's memory in /proc/meminfo"));
    }
    let threads =
        std::fs::read_dir(dir.join("task")).into_iter().flatten().flatten().map(|entry| entry.path());
    let living = [dir]
        .into_iter()
        .chain(threads)
        .find(|dir| StatLine::read(dir).is_ok_and(|stat| !matches!(stat.state(), Some('Z' | 'X'))));
    living.ok_or_else(|| {
        Error::unavailable(format!("process {pid} is a zombie: it has ended, and holds no memory"))
            .with_fix(format!("it stays listed until its parent, {parent}, waits for it"))
    })
}

fn refusal(pid: u32, file: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound if !file.with_file_name("stat").exists() => {
            Error::unavailable(format!("there is no process {pid}"))
                .with_fix(format!("a container's PIDs differ from the host's; and for a port, give 127.0.0.1:{pid}"))
        }
        io::ErrorKind::PermissionDenied => Error::io(format_args!("read {}", file.display()), cause)
            .with_fix("run this as the process's user or as root, and in a container with the capability SYS_PTRACE"),
        _ => Error::io(format_args!("read {}", file.display()), cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A container sees none, so this imitates one.
    #[test]
    fn a_kernel_thread_is_named_as_one() {
        let proc = tempfile::tempdir().unwrap();
        std::fs::create_dir(proc.path().join("2")).unwrap();
        std::fs::write(
            proc.path().join("2/stat"),
            "2 (kthreadd) S 0 0 0 0 -1 2129984 0 0 0 0 0 0 0 0 20 0 1 0",
        )
        .unwrap();
        assert!(read(proc.path(), 2).unwrap_err().to_string().contains("2 is a kernel thread"));
        assert!(read(proc.path(), 3).unwrap_err().to_string().contains("no /proc here"));
    }
}
