//! Gives the addresses of all processes one meaning.
//!
//! The first process's addresses stay as they are, and so do those that its forks share with it. Any other code gets
//! a place of its own, in a range that no process uses, once for each build. So a program that is started a thousand
//! times, at a thousand addresses, has its stacks in the ledger once.

use std::fmt::Write;
use std::path::Path;

use hashbrown::HashMap;
use heaplens_recorder::elf::{ADDRESS_BITS, UNKNOWN_LIBRARY};

use crate::profile::{Mapping, ProcessAddress};
use crate::symbols::Build;

const FIRST_PLACE: u64 = 0xc000_0000_0000;
const MAX_CODE_BYTES: u64 = 1 << 30;
const ALIGNMENT: u64 = 1 << 24;

/// The marks are the family's own, from 1 on.
#[derive(Default)]
pub(in crate::cli::remote) struct Libraries {
    pub(in crate::cli::remote) all: Vec<Mapping>,
    /// By the mapping, whose start is zero unless it is the first process's.
    marks: HashMap<Mapping, u64>,
    placed_bytes: u64,
}

/// Turns one process's addresses in one library into the family's.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    mark: u64,
    shift: u64,
}

impl Placement {
    pub(super) const UNKNOWN: Self = Self { mark: UNKNOWN_LIBRARY, shift: 0 };

    pub(super) fn apply(self, address: u64) -> u64 {
        address.wrapping_add(self.shift) & ((1 << ADDRESS_BITS) - 1) | self.mark << ADDRESS_BITS
    }
}

impl Libraries {
    /// `keeps_address` is for the first process.
    pub(super) fn place(&mut self, library: &Mapping, keeps_address: bool) -> Placement {
        let size = library.end.0.saturating_sub(library.start.0);
        let at = |start| Mapping {
            start: ProcessAddress(start),
            end: ProcessAddress(start + size),
            ..library.clone()
        };
        let key = if keeps_address { library.clone() } else { at(0) };
        if !self.marks.contains_key(&key) {
            if self.all.len() as u64 + 1 >= UNKNOWN_LIBRARY || size > MAX_CODE_BYTES {
                return Placement::UNKNOWN;
            }
            let mut placed =
                if keeps_address { library.clone() } else { at(FIRST_PLACE + self.placed_bytes) };
            self.placed_bytes += (size + 1).next_multiple_of(ALIGNMENT);
            if let Some(build) =
                (placed.digest == 0).then(|| Build::of_file(Path::new(&placed.path))).flatten()
            {
                (placed.build_id, placed.digest) = (build.id, build.digest);
            }
            self.all.push(placed);
            self.marks.insert(key.clone(), self.all.len() as u64);
        }
        let mark = self.marks[&key];
        Placement { mark, shift: self.all[mark as usize - 1].start.0.wrapping_sub(library.start.0) }
    }

    /// Lines as in /proc/PID/maps for the code that has a place of its own.
    pub(in crate::cli::remote) fn maps(&self) -> String {
        let mut text = String::new();
        for library in self.all.iter().filter(|library| library.start.0 >= FIRST_PLACE) {
            let Mapping { start, end, offset, inode, path, .. } = library;
            let path = path.replace('\n', "\\012");
            let _ = writeln!(text, "{:x}-{:x} r-xp {:08x} 00:00 {inode} {path}", start.0, end.0, offset.0);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_build_at_two_addresses_is_one_library_and_the_first_process_keeps_its_addresses() {
        let at = |start, digest| Mapping {
            start: ProcessAddress(start),
            end: ProcessAddress(start + 0x2000),
            path: "/a.so".to_owned(),
            digest,
            ..Mapping::default()
        };
        let mut libraries = Libraries::default();
        let mut place =
            |start, digest, is_first| libraries.place(&at(start, digest), is_first).apply(start + 5);
        let (one, same, rebuilt) =
            (place(0x1000, 1, false), place(0x9000, 1, false), place(0x1000, 3, false));
        assert_eq!((one, same), (1 << 48 | (FIRST_PLACE + 5), one));
        assert_eq!(
            (rebuilt, place(0x1000, 1, true)),
            (2 << 48 | (FIRST_PLACE + ALIGNMENT + 5), 3 << 48 | 0x1005)
        );
        assert_eq!(libraries.maps().lines().count(), 2);
    }
}
