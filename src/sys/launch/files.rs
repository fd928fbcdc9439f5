//! What std does not tell about files, or do with them.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::ptr;

use super::{c_string, checked};

/// A file in memory that nobody can change.
pub(crate) fn sealed_file(name: &CStr, content: &[u8]) -> io::Result<File> {
    // SAFETY: `name` ends in a zero, and nothing else owns the new descriptor.
    let mut file = unsafe {
        File::from_raw_fd(checked(libc::memfd_create(
            name.as_ptr(),
            libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
        ))?)
    };
    file.write_all(content)?;
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;
    // SAFETY: takes no pointer, and `file` is open.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}

pub(crate) fn is_executable(path: &Path) -> bool {
    // SAFETY: the name ends in a zero.
    path.is_file() && c_string(path).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0)
}

/// Whether `setcap` was used on it.
pub(crate) fn has_capabilities(path: &Path) -> bool {
    // SAFETY: both names end in a zero, and a size of 0 asks only for the value's length.
    c_string(path).is_ok_and(|path| unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0
    })
}
