//! The reasons not to attach that can be seen from outside, each with its way out.

use std::{fs, io};

use super::image::Image;
use crate::cli::linkage::{Allocator, Linkage, PrivateAllocator, SANITIZERS, file_name};
use crate::cli::remote::{JournalFile, Stat, status_field};
use crate::error::{Error, Result};
use crate::format::maps;

pub(super) const RESTART: &str = "restart it under `heaplens run`";
const MAX_SEARCHED_BYTES: u64 = 32 << 20;

/// `cause` completes a sentence that starts with the process.
pub(super) fn refusal(pid: u32, cause: &str, fix: impl Into<String>) -> Error {
    Error::unavailable(format!("process {pid} {cause}")).with_fix(fix)
}

pub(super) fn check_process(pid: u32) -> Result<()> {
    let field = |name| status_field(format!("/proc/{pid}").as_ref(), name).unwrap_or_default();
    let Some(stat) = Stat::of_living(pid).filter(|_| pid != std::process::id()) else {
        return Err(refusal(
            pid,
            "is not running",
            "look it up with `ps`; a container's PIDs differ from the host's",
        ));
    };
    let (owner, tracer) = (field("Tgid"), field("TracerPid"));
    Err(if owner != pid.to_string() {
        refusal(pid, "is only a thread", format!("attach to its process, {owner}"))
    } else if !["", "0"].contains(&&*tracer) {
        refusal(pid, &format!("is being traced by process {tracer}"), "end that debugger first")
    } else if stat.state == 'T' {
        refusal(pid, "is stopped", format!("continue it with `kill -CONT {pid}`"))
    } else if stat.state == 'Z' {
        refusal(pid, "has lost its main thread", RESTART)
    } else if field("x86_Thread_features").contains("shstk") {
        refusal(pid, "has a shadow stack, which forbids a borrowed thread's return", RESTART)
    } else if !std::arch::is_x86_feature_detected!("xsave") {
        refusal(pid, "runs on a processor without XSAVE", RESTART)
    } else {
        return Ok(());
    })
}

pub(super) fn no_access(pid: u32, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("attach to process {pid}"), cause);
    if cause.kind() != io::ErrorKind::PermissionDenied {
        return error;
    }
    let user = |dir: String| status_field(dir.as_ref(), "Uid");
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    error.with_fix(way_to_access(scope.trim(), user(format!("/proc/{pid}")) == user("/proc/self".to_owned())))
}

fn way_to_access(yama_scope: &str, is_same_user: bool) -> &'static str {
    match yama_scope {
        "3" => {
            "Yama forbids ptrace on this machine (kernel.yama.ptrace_scope is 3), so restart it under `heaplens run`"
        }
        "1" | "2" if is_same_user => {
            "Yama (kernel.yama.ptrace_scope) allows that only with the capability SYS_PTRACE: use sudo, `docker run \
             --cap-add SYS_PTRACE`, or `kubectl debug --profile general`"
        }
        _ => {
            "run this as root, and in a container with the capability SYS_PTRACE: use sudo, `docker run --cap-add \
             SYS_PTRACE`, or `kubectl debug --profile general`"
        }
    }
}

pub(super) fn check_program(image: &Image) -> Result<Allocator> {
    let refuse = |cause: &str, fix: &str| Err(refusal(image.pid, cause, fix));
    let linkage = Linkage::read(&image.proc_dir.join("exe"), "", MAX_SEARCHED_BYTES).ok();
    let Some(linkage) = linkage.filter(|linkage| linkage.architecture == object::Architecture::X86_64) else {
        return refuse(
            "is not a 64-bit program for this processor, or its file cannot be read",
            "use a build that is",
        );
    };
    let has_library = |names: &[&str]| {
        image.modules.iter().any(|module| names.iter().any(|name| file_name(&module.path).starts_with(name)))
    };
    const EMBED: &str = "build it with the system allocator; or if it is in Rust, with the heaplens library";
    match linkage.allocator {
        Allocator::Private(PrivateAllocator::Go) => refuse(
            "is written in Go, which has its own allocator",
            "import net/http/pprof, and give heaplens the URL of /debug/pprof/heap",
        ),
        _ if has_library(&["ld-musl", "libc.musl"]) => {
            refuse("is built for musl, and the agent needs glibc", "use a glibc build")
        }
        _ if image.dlopen == 0 && linkage.loader.is_none() => refuse(
            "is statically linked, so it cannot load the agent",
            "use a dynamically linked build; or if it is in Rust, build it with the heaplens library",
        ),
        _ if [image.dlopen, image.system_call, image.errno_location].contains(&0) => {
            refuse("does not use glibc, or is still loading it", "use a glibc build, or try again")
        }
        Allocator::Private(_) if linkage.constants.heaplens_server => {
            refuse("has heaplens built in", "give its URL to `heaplens leaks`")
        }
        Allocator::Private(_) | Allocator::Exported { has_mallctl: false, .. } => {
            refuse("has an allocator built in, whose calls cannot be intercepted", EMBED)
        }
        _ if has_library(&SANITIZERS) => refuse("uses a sanitizer", "use a build without it"),
        _ if has_reader(image) => {
            refuse("is being profiled by another heaplens", "use that one's URL, or end it")
        }
        _ if fs::symlink_metadata(image.proc_dir.join("root/proc/self")).is_err() => {
            refuse("has no /proc to load the agent from", RESTART)
        }
        allocator => Ok(allocator),
    }
}

/// The file is mapped in two parts, and the journal's first word is at the later offset.
fn has_reader(image: &Image) -> bool {
    let lines = image.maps.lines().filter(|line| line.contains(JournalFile::NAME));
    let mut journals = lines.filter_map(maps::parse_line).filter(|mapping| mapping.offset.0 != 0);
    journals
        .any(|journal| image.bytes(journal.start.0).is_some_and(|word| u32::from_le_bytes(word) << 2 != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_named_where_it_is_the_cause() {
        let names_yama = |scope, is_same_user| way_to_access(scope, is_same_user).contains("Yama");
        assert!(names_yama("1", true) && names_yama("2", true) && names_yama("3", false));
        assert!(!names_yama("", true) && !names_yama("0", true) && !names_yama("1", false));
    }
}
