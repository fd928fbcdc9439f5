//! Parses one line of `/proc/PID/maps`.

use crate::profile::{FileOffset, Mapping, ProcessAddress};

pub(super) struct Region {
    /// Its path is empty if it is anonymous.
    pub(super) mapping: Mapping,
    pub(super) is_code: bool,
    pub(super) is_private: bool,
}

impl Region {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut rest = line.trim();
        let mut field = || {
            let (field, tail) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            rest = tail.trim_start();
            field
        };
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = field().split_once('-')?;
        // macOS writes only `start-end: path`.
        let (end, permissions, offset, inode) = match end.strip_suffix(':') {
            Some(end) => (end, "r-xp", 0, 0),
            None => {
                let (permissions, offset, _device, inode) = (field(), field(), field(), field());
                (end, permissions, hex(offset)?, inode.parse().ok()?)
            }
        };
        let path = rest.strip_suffix(" (deleted)");
        let mapping = Mapping {
            start: ProcessAddress(hex(start)?),
            end: ProcessAddress(hex(end)?),
            offset: FileOffset(offset),
            path: path.unwrap_or(rest).to_owned(),
            inode,
            deleted: path.is_some(),
            ..Mapping::default()
        };
        Some(Self { mapping, is_code: permissions.contains('x'), is_private: permissions.ends_with('p') })
    }

    /// Either copied code, or a library that was loaded from memory.
    pub(super) fn is_memfd(&self) -> bool {
        self.mapping.path.starts_with("/memfd:")
    }
}
