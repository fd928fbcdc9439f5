//! Where a file's code lay in a process.

use super::{FileOffset, ProcessAddress};

/// An executable range of a process's address space, and the file behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub(crate) start: ProcessAddress,
    pub(crate) end: ProcessAddress,
    /// Where in the file `start` lies.
    pub(crate) offset: FileOffset,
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
        self.has_same_offsets(other) && self.overlaps(other) && is_same_build()
    }

    pub(crate) fn contains(&self, address: ProcessAddress) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether both mappings convert any address to the same file offset.
    pub(crate) fn has_same_offsets(&self, other: &Self) -> bool {
        self.file_offset(other.start) == other.offset
    }

    /// Wraps, since a damaged profile may give an address outside its mapping.
    pub(crate) fn file_offset(&self, address: ProcessAddress) -> FileOffset {
        FileOffset(address.0.wrapping_sub(self.start.0).wrapping_add(self.offset.0))
    }
}
