//! Stops one thread with ptrace, and lets it go again.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::{io, mem};

use libc::{sock_filter, user_regs_struct};

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const MAX_FILTER_LENGTH: usize = 4096;
const MAX_FILTERS: usize = 64;

/// Dropping it lets the thread go. So does heaplens' death.
pub(super) struct Stopped {
    id: i32,
    /// One that was on its way to the thread.
    signal: c_int,
    /// It stopped for a signal first. Even one that it ignores makes a call fail while it is traced.
    pub(super) has_other_cause: bool,
}

/// # Safety
/// `data` must be what the `request` expects.
unsafe fn request(request: c_uint, id: i32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: the caller vouches for the memory that the kernel uses.
    usize::try_from(unsafe { libc::ptrace(request, id, address, data) })
        .map_err(|_| io::Error::last_os_error())
}

impl Stopped {
    /// `None` if it has ended.
    pub(super) fn stop(id: i32) -> io::Result<Option<Self>> {
        let mut status = 0;
        // SAFETY: the requests use no memory, and `waitpid` writes the status.
        unsafe {
            request(libc::PTRACE_SEIZE, id, 0, 0)?;
            request(libc::PTRACE_INTERRUPT, id, 0, 0)?;
            while libc::waitpid(id, &raw mut status, libc::__WALL) < 0 {
                Some(io::Error::last_os_error())
                    .filter(|cause| cause.kind() != io::ErrorKind::Interrupted)
                    .map_or(Ok(()), Err)?;
            }
        }
        let (is_event, signal) = (status >> 16 == libc::PTRACE_EVENT_STOP, libc::WSTOPSIG(status));
        let has_other_cause = !is_event || signal != libc::SIGTRAP;
        Ok(libc::WIFSTOPPED(status).then(|| Self {
            id,
            signal: if is_event { 0 } else { signal },
            has_other_cause,
        }))
    }

    pub(super) fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: all zeroes is a valid value, and the kernel writes one of that type.
        unsafe {
            let mut registers: user_regs_struct = mem::zeroed();
            request(libc::PTRACE_GETREGS, self.id, 0, (&raw mut registers).expose_provenance())
                .map(|_| registers)
        }
    }

    /// They change all at once.
    pub(super) fn set_registers(&self, registers: &user_regs_struct) -> io::Result<()> {
        // SAFETY: the kernel reads one value of that type.
        unsafe {
            request(libc::PTRACE_SETREGS, self.id, 0, std::ptr::from_ref(registers).expose_provenance())
                .map(drop)
        }
    }

    /// None, unless heaplens has CAP_SYS_ADMIN and no filter itself.
    pub(super) fn filters(&self) -> Vec<Vec<sock_filter>> {
        let read = |index| {
            let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; MAX_FILTER_LENGTH];
            // SAFETY: no filter is longer than the buffer.
            let length = unsafe {
                request(PTRACE_SECCOMP_GET_FILTER, self.id, index, filter.as_mut_ptr().expose_provenance())
            };
            filter.truncate(length.ok()?);
            Some(filter)
        };
        (0..MAX_FILTERS).map_while(read).collect()
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: the request uses no memory.
        let _ = unsafe { request(libc::PTRACE_DETACH, self.id, 0, self.signal as usize) };
    }
}
