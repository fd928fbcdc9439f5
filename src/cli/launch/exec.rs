//! Becomes the program, in the state in which this process was started.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem, ptr};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::string_array::StringArray;

// Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null in place of a closed standard stream.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
// SAFETY: the section holds pointers to functions that the loader calls before `main`.
#[unsafe(link_section = ".init_array")]
static REMEMBER: extern "C" fn() = remember_inherited_state;

extern "C" fn remember_inherited_state() {
    // SAFETY: both calls only read state, and all zeroes is a valid sigaction.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            was_closed.store(libc::fcntl(stream, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// Searches PATH as a shell does. Unlike with `Command`, the environment may repeat a name.
pub(crate) fn exec(argv: &[OsString], environment: &[OsString]) -> io::Result<Infallible> {
    let (argv, environment) = (StringArray::new(argv)?, StringArray::new(environment)?);
    // SAFETY: both arrays end in null and outlive the call. No handler is installed.
    unsafe {
        for (stream, _) in (0..).zip(&STREAM_WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Relaxed)) {
            libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        if !SIGPIPE_WAS_IGNORED.load(Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        libc::execvpe(*argv.as_ptr(), argv.as_ptr(), environment.as_ptr());
    }
    Err(io::Error::last_os_error())
}

/// Leaves `file` open across exec, away from the low numbers if the limit allows.
pub(crate) fn inheritable(file: OwnedFd) -> io::Result<RawFd> {
    const HIGH: RawFd = 900;
    let moved = fcntl_dupfd_cloexec(&file, HIGH).unwrap_or(file);
    fcntl_setfd(&moved, FdFlags::empty())?;
    Ok(moved.into_raw_fd())
}
