//! The lines of `/proc/PID/maps`, which also end a dump.
//!
//! Huge-page loaders and BOLT copy a file's code to anonymous memory at the same address. The maps then
//! show where the file starts, but not the code's offset in it, which only the file's headers tell. Such
//! a file gets one mapping, from its first page to the end of its code.

mod region;
mod unloaded;

use self::region::Region;
pub(crate) use self::unloaded::forget_unloaded;
use crate::profile::{FileOffset, Mapping, ProcessAddress};

/// The largest gap that a linker leaves between two segments.
const MAX_GAP: u64 = 4 << 20;

/// A program or a library, loaded once.
pub(crate) struct Load {
    /// The address of the file's first page, if that is known.
    pub(crate) base: Option<ProcessAddress>,
    /// Its executable mappings, or the one that stands for them if `is_moved`.
    pub(crate) code: Vec<Mapping>,
    pub(crate) is_moved: bool,
}

/// Takes the lines one at a time, and keeps only what is executable.
#[derive(Default)]
pub(super) struct MapsReader {
    /// The last one is open: more lines may belong to it.
    loads: Vec<Load>,
    /// The open load's latest region.
    latest: Option<Mapping>,
    /// Executable regions since then that may hold its code.
    copies: Vec<Mapping>,
    count: usize,
}

/// The executable mappings that have a name.
#[cfg(test)]
pub(crate) fn read(text: &str) -> Vec<Mapping> {
    loads(text).into_iter().flat_map(|load| load.code).collect()
}

pub(crate) fn loads(text: &str) -> Vec<Load> {
    let mut reader = MapsReader::default();
    text.lines().for_each(|line| reader.add(line));
    reader.finish()
}

/// Any line, executable or not.
#[allow(dead_code, reason = "only the command reads another process")]
pub(crate) fn parse_line(line: &str) -> Option<Mapping> {
    Region::parse(line).map(|region| region.mapping)
}

/// Memory that code may have been copied to. The kernel shows huge pages as deleted files.
pub(crate) fn is_anonymous(Mapping { path, deleted, .. }: &Mapping) -> bool {
    let is_listed = || ["hugepage", "hugetlb", "/dev/zero", "/SYSV"].iter().any(|name| path.contains(name));
    path.is_empty() || path.starts_with("[anon") || *deleted && is_listed()
}

impl MapsReader {
    pub(super) fn add(&mut self, line: &str) {
        let Some(region) = Region::parse(line) else { return };
        let continues = self.latest.as_ref().is_some_and(|latest| is_same_load(latest, &region.mapping));
        // Executable memory with a name may be a copy, or the start of a library that was loaded from it.
        if is_anonymous(&region.mapping) || region.is_memfd() && region.is_code && !continues {
            return self.add_copy(region);
        }
        let Region { mapping, is_code, is_private } = region;
        if !continues {
            // The first segment may be the one that was moved.
            let is_in_reach = |copy: &&Mapping| {
                let distance =
                    mapping.start.bytes_after(copy.start).and_then(|span| span.checked_sub(mapping.offset.0));
                is_private && mapping.offset > FileOffset::ZERO && distance.is_some_and(|gap| gap <= MAX_GAP)
            };
            let moved = self.copies.last().filter(is_in_reach).is_some().then(|| self.copies.pop()).flatten();
            self.close();
            let base = moved
                .as_ref()
                .map(|copy| copy.start)
                .or((mapping.offset == FileOffset::ZERO).then_some(mapping.start));
            self.loads.push(Load { base, code: Vec::new(), is_moved: false });
            self.copies.extend(moved);
        }
        self.latest = Some(mapping.clone());
        self.adopt_copies();
        if let Some(load) = self.loads.last_mut().filter(|_| is_code) {
            self.count += 1;
            load.code.push(mapping);
        }
    }

    fn add_copy(&mut self, Region { mapping, is_code, .. }: Region) {
        match self.copies.last_mut() {
            _ if !is_code => {}
            Some(last) if last.end == mapping.start && last.path == mapping.path => last.end = mapping.end,
            // JIT code lies anywhere. Of that, only the latest region could matter.
            Some(last) if last.path.is_empty() && mapping.path.is_empty() => *last = mapping,
            _ => {
                self.count += usize::from(!mapping.path.is_empty());
                self.copies.push(mapping);
            }
        }
    }

    /// The copies lie among the open load's regions, so they hold its code.
    fn adopt_copies(&mut self) {
        let (Some(load), Some(latest)) = (self.loads.last_mut(), &self.latest) else { return };
        if let (Some(start), Some(copy)) = (load.base, self.copies.last()) {
            load.code.push(Mapping { start, end: copy.end, offset: FileOffset::ZERO, ..latest.clone() });
            load.is_moved |= copy.path != latest.path;
        }
        self.copies.clear();
    }

    fn close(&mut self) {
        if let Some(mut load) = self.loads.pop().filter(|load| !load.code.is_empty()) {
            if let (true, Some(start), Some(last)) = (load.is_moved, load.base, load.code.last()) {
                load.code = vec![Mapping { start, offset: FileOffset::ZERO, ..last.clone() }];
            }
            self.loads.push(load);
        }
        let named = self.copies.drain(..).filter(|copy| !copy.path.is_empty());
        self.loads.extend(named.map(|copy| Load { base: None, code: vec![copy], is_moved: false }));
    }

    /// How many executable mappings have been read.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn finish(mut self) -> Vec<Load> {
        self.close();
        self.loads
    }
}

/// lld maps the first page of a small file several times, so offset zero need not start another load.
fn is_same_load(earlier: &Mapping, later: &Mapping) -> bool {
    let is_small = earlier.end.bytes_after(earlier.start).unwrap_or(0) <= 64 << 10;
    (&earlier.path, earlier.inode) == (&later.path, later.inode)
        && (later.offset > FileOffset::ZERO || earlier.offset == FileOffset::ZERO && is_small)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes and gives lines without their device and inode.
    fn code(lines: &[&str]) -> Vec<String> {
        let whole = |line: &&str| {
            let words: Vec<&str> = line.splitn(4, ' ').collect();
            format!("{} fe:00 7   {}\n", words[..3].join(" "), words.get(3).unwrap_or(&""))
        };
        let mappings =
            loads(&lines.iter().map(whole).collect::<String>()).into_iter().flat_map(|load| load.code);
        mappings.map(|at| format!("{:x}-{:x} {:x} {}", at.start, at.end, at.offset, at.path)).collect()
    }

    #[test]
    fn only_named_code_is_kept() {
        let lines = [
            "1000-2000 r--p 0 /opt/my app (deleted)",
            "2000-3000 r-xp 1000 /opt/my app (deleted)",
            "4000-5000 rwxp 0",
            "5000-6000 r--p 0 /lib/a.so",
            "6000-7000 r-xp 1000 /lib/a.so",
            "7000-8000 r-xs 0 /memfd:jit (deleted)",
            "9000-a000 rw-s 1000 /data/table",
        ];
        assert_eq!(
            code(&lines),
            ["2000-3000 1000 /opt/my app", "6000-7000 1000 /lib/a.so", "7000-8000 0 /memfd:jit"]
        );
        assert_eq!(loads("6000-7000: /usr/lib/dyld")[0].code[0].path, "/usr/lib/dyld");
    }

    #[test]
    fn moved_code_belongs_to_the_file_around_it() {
        for copy in ["", " /anon_hugepage (deleted)", " /memfd:text (deleted)", " [anon:text]"] {
            let (head, data) = ("1000-2000 r--p 0 /app", "6000-7000 rw-p 5000 /app");
            let (all, middle) = (format!("2000-5000 r-xp 0{copy}"), format!("3000-4000 r-xp 0{copy}"));
            assert_eq!(code(&[head, &all, data]), ["1000-5000 0 /app"]);
            let (before, after) = ("2000-3000 r-xp 1000 /app", "4000-5000 r-xp 3000 /app");
            assert_eq!(code(&[head, before, &middle, after, data]), ["1000-5000 0 /app"]);
            assert_eq!(code(&[&format!("1000-5000 r-xp 0{copy}"), data]), ["1000-5000 0 /app"]);
        }
    }
}
