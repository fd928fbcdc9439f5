//! What std does not tell about files, or do with them.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Access, MemfdFlags, SealFlags, access, fcntl_add_seals, getxattr, memfd_create};

/// A file in memory that nobody can change.
pub(crate) fn sealed_file(name: &str, content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(content)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Whether `setcap` was used on it.
pub(crate) fn has_capabilities(path: &Path) -> bool {
    // An empty buffer asks only for the value's length.
    getxattr(path, c"security.capability", &mut [0_u8; 0]).is_ok_and(|length| length > 0)
}
