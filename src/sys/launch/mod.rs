//! The system calls that start a program under the agent.

mod detach;
mod exec;
mod files;
pub(crate) mod socket;

use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

pub(crate) use detach::{spawn_detached, wait_for_exit};
pub(crate) use exec::{exec, inheritable};
pub(crate) use files::{has_capabilities, is_executable, sealed_file};

pub(crate) fn effective_user() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// Turns a system call's -1 into its error.
fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// An `argv` or `envp`.
struct StringArray {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl StringArray {
    fn new(texts: &[impl AsRef<OsStr>]) -> io::Result<Self> {
        let strings = texts.iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
