//! Where a file's code lay in a process.

/// An executable range of a process's address space, and the file behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Where in the file `start` lies.
    pub(crate) offset: u64,
    pub(crate) path: String,
    /// Zero when unknown.
    pub(crate) inode: u64,
    /// The file was removed or replaced after it was loaded.
    pub(crate) deleted: bool,
    /// Lower-case hex.
    pub(crate) build_id: Option<String>,
    /// Tells builds apart in a live process, even those without a build ID. Zero when unknown.
    pub(crate) digest: u64,
}

impl Mapping {
    pub(crate) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// One build at one place. A file that is renamed or deleted while it is loaded, as in an upgrade, is
    /// still the same code, but a later file may get its path or its inode.
    pub(crate) fn is_same_code(&self, other: &Self) -> bool {
        let is_same_build = || match (self, other) {
            (Self { digest: a @ 1.., .. }, Self { digest: b @ 1.., .. }) => a == b,
            (Self { build_id: Some(a), .. }, Self { build_id: Some(b), .. }) => a == b,
            (Self { inode: a @ 1.., .. }, Self { inode: b @ 1.., .. }) => {
                a == b && (self.path == other.path || self.end == other.end)
            }
            _ => self.path == other.path,
        };
        self.file_offset(0) == other.file_offset(0)
            && self.start < other.end
            && other.start < self.end
            && is_same_build()
    }

    pub(crate) fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}
