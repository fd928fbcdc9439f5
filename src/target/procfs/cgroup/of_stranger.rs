//! The cgroup of a process that may be in a container of its own.

use std::path::Path;

use super::Cgroup;

impl Cgroup {
    /// The process's mount points mean something only below its own root. The same path here is another cgroup.
    #[allow(dead_code, reason = "only the command needs it, and it needs the private fields")]
    pub(crate) fn of_stranger(proc_dir: &Path) -> Option<Self> {
        let (mut cgroup, root) = (Self::find(proc_dir)?, proc_dir.join("root"));
        for dir in &mut cgroup.dirs {
            *dir = root.join(dir.strip_prefix("/").ok()?);
        }
        Some(cgroup)
    }
}
