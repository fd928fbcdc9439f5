//! What kinds of mapping a process's anonymous memory is in.
//!
//! Few mappings have names, so they are told by their flags and their neighbours. The kernel also joins
//! neighbours that have the same flags, so one mapping may be part jemalloc's and part glibc's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use super::text::memory_file;
use crate::analysis::breakdown::AnonymousMappings;
use crate::units::{GIB, KIB, MIB};

/// glibc reserves this much for each piece of a thread's arena, at a multiple of it, and opens it from the start.
const HEAP_BYTES: u64 = 64 * MIB;
/// A larger mapping is some runtime's reservation, and is not searched for such pieces.
const MAX_SEARCHED: u64 = 256 * GIB;
/// Go's heap has the shape of such pieces, but lies below this. The kernel puts mappings far above it.
const MIN_UNMARKED_HEAP: u64 = 1024 * GIB;
const MAX_GUARD_BYTES: u64 = MIB;
/// Before Linux 6.7 a stack has no flag of its own, and a larger one has likely been joined to its neighbour.
const MAX_UNFLAGGED_STACK: u64 = 10 * MIB;

/// The fields of /proc/PID/status that only the breakdown needs. Zero where one cannot be read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PeakAndThreads {
    pub(crate) peak_rss: u64,
    pub(crate) threads: u64,
}

#[derive(Clone, Debug, Default)]
struct Mapping {
    range: Range<u64>,
    name: Name,
    is_closed: bool,
    resident: u64,
    huge: u64,
    page_bytes: u64,
    is_marked: bool,
    wants_huge_pages: bool,
    refuses_huge_pages: bool,
    may_have_guards: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Name {
    #[default]
    None,
    Heap,
    Stack,
    Other,
}

/// Looks into a process's pages.
struct Pages {
    memory: File,
    pagemap: File,
}

impl PeakAndThreads {
    pub(crate) fn read(proc_dir: &Path) -> Self {
        let status = std::fs::read(memory_file(proc_dir, "status")).unwrap_or_default();
        let field =
            |key| status.split(|&byte| byte == b'\n').find_map(|line| number_after(line, key)).unwrap_or(0);
        Self { peak_rss: field("VmHWM:") * KIB, threads: field("Threads:") }
    }
}

/// The kernel walks the page tables for this, so it takes longer the larger the process is. With the process's
/// `memory`, glibc's arenas are told by their headers, and otherwise by their shape.
pub(crate) fn read_mappings(proc_dir: &Path, memory: Option<File>) -> io::Result<AnonymousMappings> {
    let smaps = BufReader::new(File::open(memory_file(proc_dir, "smaps"))?);
    let pages = memory.and_then(|memory| {
        Some(Pages { memory, pagemap: File::open(memory_file(proc_dir, "pagemap")).ok()? })
    });
    parse(smaps, pages.as_ref())
}

fn parse(mut smaps: impl BufRead, pages: Option<&Pages>) -> io::Result<AnonymousMappings> {
    let (mut sums, mut line) = (AnonymousMappings::default(), Vec::new());
    // The one being read is the last, and the one before it is judged once that is whole.
    let mut window: [Mapping; 3] = Default::default();
    let mut advance = |window: &mut [Mapping; 3], next| {
        window[1].add_to(&mut sums, &window[0], &window[2], pages);
        window.rotate_left(1);
        window[2] = next;
    };
    while smaps.read_until(b'\n', &mut line)? > 0 {
        match Mapping::from_heading(&line) {
            // A mapping that grows between two reads is listed again, and may have taken in its neighbours.
            Some(next) if !window[2].range.is_empty() && next.range.start <= window[2].range.start => {
                if next.range.start <= window[1].range.start {
                    window[1] = Mapping::default();
                }
                window[2] = next;
            }
            Some(next) => advance(&mut window, next),
            None => window[2].read_field(&line),
        }
        line.clear();
    }
    (0..2).for_each(|_| advance(&mut window, Mapping::default()));
    Ok(sums)
}

fn number_after(line: &[u8], key: &str) -> Option<u64> {
    str::from_utf8(line.strip_prefix(key.as_bytes())?).ok()?.split_ascii_whitespace().next()?.parse().ok()
}

impl Mapping {
    /// Reads `7f00-7f10 rw-p 00000000 00:00 0 NAME`. The names of fields begin with a capital.
    fn from_heading(line: &[u8]) -> Option<Self> {
        line.first().filter(|first| !first.is_ascii_uppercase())?;
        let line = String::from_utf8_lossy(line);
        let mut words = line.split_ascii_whitespace();
        let ((start, end), access) = (words.next()?.split_once('-')?, words.next()?);
        let name = match words.nth(3) {
            Some("[heap]") => Name::Heap,
            Some("[stack]") => Name::Stack,
            Some(name) if !name.starts_with("[anon:") => Name::Other,
            _ => Name::None,
        };
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(Self {
            range,
            name,
            is_closed: access.starts_with("---"),
            page_bytes: 4 * KIB,
            ..Self::default()
        })
    }

    fn read_field(&mut self, line: &[u8]) {
        if let Some(flags) = line.strip_prefix(b"VmFlags:") {
            let has = |flag: &[u8]| flags.split(u8::is_ascii_whitespace).any(|word| word == flag);
            (self.is_marked, self.wants_huge_pages, self.refuses_huge_pages) =
                (has(b"nr"), has(b"hg"), has(b"nh"));
            self.may_have_guards = has(b"gu");
        }
        for (key, bytes) in [
            ("Anonymous:", &mut self.resident),
            ("AnonHugePages:", &mut self.huge),
            ("KernelPageSize:", &mut self.page_bytes),
        ] {
            *bytes = number_after(line, key).map_or(*bytes, |kibibytes| kibibytes * KIB);
        }
    }

    fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    fn add_to(&self, sums: &mut AnonymousMappings, below: &Self, above: &Self, pages: Option<&Pages>) {
        if self.name == Name::Heap {
            sums.brk += self.resident;
            return;
        }
        let (size, resident) = self.heaps(above, pages);
        let rest = self.resident - resident;
        sums.thread_arenas += resident;
        if size == 0 && self.is_stack(below, pages) {
            sums.stacks += rest;
        } else if self.is_marked && self.name == Name::None {
            sums.marked += rest;
            sums.marked_huge += self.huge.min(rest);
            sums.marked_size += if self.is_closed { 0 } else { self.size().saturating_sub(size) };
        } else {
            sums.plain += rest;
        }
    }

    /// The size of glibc's pieces in it, and how much of them is resident. glibc marks them only before 2.37.
    fn heaps(&self, above: &Self, pages: Option<&Pages>) -> (u64, u64) {
        if self.name != Name::None {
            return (0, 0);
        }
        let searched = pages.filter(|_| self.resident > 0 && self.size() <= MAX_SEARCHED);
        searched.and_then(|pages| pages.heaps_in(self).ok()).unwrap_or_else(|| {
            let size = self.heaps_by_shape(above);
            (size, size.min(self.resident))
        })
    }

    fn is_stack(&self, below: &Self, pages: Option<&Pages>) -> bool {
        let is_guarded = below.is_closed
            && below.name == Name::None
            && below.range.end == self.range.start
            && below.size() <= MAX_GUARD_BYTES;
        let is_likely = self.refuses_huge_pages || self.size() <= MAX_UNFLAGGED_STACK;
        // From glibc 2.42 on the guard is a page of the stack's own mapping.
        let has_guard = || self.may_have_guards || pages.is_some_and(|pages| pages.begins_with_guard(self));
        self.name == Name::Stack
            || self.name == Name::None
                && !self.is_marked
                && (is_guarded && is_likely || self.refuses_huge_pages && has_guard())
    }

    /// How many bytes at its end are glibc's. A piece ends in a closed tail, unless it is full.
    fn heaps_by_shape(&self, above: &Self) -> u64 {
        let Range { start, end } = self.range;
        let has_tail = above.is_closed
            && above.is_marked == self.is_marked
            && (self.is_marked || start >= MIN_UNMARKED_HEAP)
            && above.range.start == end
            && above.range.end == end.next_multiple_of(HEAP_BYTES);
        let is_full = self.is_marked && end.is_multiple_of(HEAP_BYTES) && !self.wants_huge_pages;
        if start.is_multiple_of(HEAP_BYTES) && (has_tail || is_full) {
            self.size()
        } else if has_tail && self.size() >= end % HEAP_BYTES {
            end % HEAP_BYTES
        } else {
            0
        }
    }
}

impl Pages {
    /// The size of glibc's pieces in `mapping`, and how much of them is resident.
    fn heaps_in(&self, mapping: &Mapping) -> io::Result<(u64, u64)> {
        let mut heaps = Vec::new();
        let Range { start, end } = mapping.range;
        for start in (start.next_multiple_of(HEAP_BYTES)..end).step_by(HEAP_BYTES as usize) {
            // Reading a page that is not there would cost page tables.
            if self.resident(start..start + mapping.page_bytes, mapping.page_bytes)? > 0 {
                heaps.extend(self.heap_at(start)?.map(|size| start..end.min(start + size)));
            }
        }
        let size = heaps.iter().map(|heap| heap.end - heap.start).sum();
        if size == mapping.size() {
            return Ok((size, mapping.resident));
        }
        let resident: io::Result<u64> =
            heaps.into_iter().map(|heap| self.resident(heap, mapping.page_bytes)).sum();
        Ok((size, resident?.min(mapping.resident)))
    }

    fn begins_with_guard(&self, mapping: &Mapping) -> bool {
        const GUARD: u64 = 1 << 58;
        let (mut entry, page) = ([0; 8], mapping.range.start / mapping.page_bytes.max(4 * KIB));
        read_at(&self.pagemap, page * 8, &mut entry).is_ok() && u64::from_ne_bytes(entry) & GUARD != 0
    }

    /// The open size of the piece that begins at `address`, if its first words are glibc's `heap_info`.
    fn heap_at(&self, address: u64) -> io::Result<Option<u64>> {
        let mut words = [[0; 8]; 4];
        read_at(&self.memory, address, words.as_flattened_mut())?;
        let [arena, previous, size, open] = words.map(u64::from_ne_bytes);
        let is_header = arena > HEAP_BYTES
            && (32..=128).contains(&(arena % HEAP_BYTES))
            && previous.is_multiple_of(HEAP_BYTES)
            && (1..=open).contains(&size)
            && open <= HEAP_BYTES
            && (size | open).is_multiple_of(4 * KIB);
        Ok(is_header.then_some(open))
    }

    fn resident(&self, range: Range<u64>, page_bytes: u64) -> io::Result<u64> {
        let page_bytes = page_bytes.max(4 * KIB);
        let (mut entries, end, mut present) = ([[0; 8]; 512], range.end / page_bytes, 0);
        for first in (range.start / page_bytes..end).step_by(entries.len()) {
            let entries = &mut entries[..(end - first).min(512) as usize];
            read_at(&self.pagemap, first * 8, entries.as_flattened_mut())?;
            present += entries.iter().map(|entry| u64::from_ne_bytes(*entry) >> 63).sum::<u64>();
        }
        Ok(present * page_bytes)
    }
}

fn read_at(mut file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_told_by_their_shape() {
        // Its start and end in MiB, its access and name, its resident MiB, and its flags.
        let rows = [
            (1, 5, "rw-p", "[heap]", 3, "ac"),
            (5, 6, "rw-p", "/lib/a [heap]", 1, "ac"),
            // Two full pieces of an arena and a third, which grew while it was listed.
            (64, 199, "rw-p", "", 129, "nr"),
            (64, 200, "rw-p", "", 130, "nr"),
            (200, 256, "---p", "", 0, "nr"),
            // jemalloc's, joined to a piece.
            (300, 330, "rw-p", "", 25, "nr"),
            (330, 384, "---p", "", 0, "nr"),
            (400, 401, "---p", "", 0, ""),
            (401, 409, "rw-p", "", 2, "ac"),
            // A stack that is joined to something larger.
            (420, 421, "---p", "", 0, ""),
            (421, 500, "rw-p", "", 70, "ac"),
            (1024, 2048, "rw-p", "[anon:mimalloc]", 40, "nr hg"),
            (4000, 4001, "rw-p", "[stack]", 1, "gd ac"),
            // Go's heap.
            (786_432, 786_440, "rw-p", "", 8, "ac"),
            (786_440, 786_496, "---p", "", 0, ""),
            // A newer glibc's piece, and two of its stacks.
            (1 << 26, (1 << 26) + 20, "rw-p", "", 20, "ac"),
            ((1 << 26) + 20, (1 << 26) + 64, "---p", "", 0, ""),
            (1 << 27, (1 << 27) + 16, "rw-p", "", 4, "ac nh gu"),
        ];
        let smaps = rows.map(|(start, end, access, name, resident, flags)| {
            let (start, end, resident) = (start * MIB, end * MIB, resident * KIB);
            format!("{start:x}-{end:x} {access} 00000000 00:00 0  {name}\nAnonymous: {resident} kB\nVmFlags: rd {flags} \n")
        });
        let sums = parse(smaps.concat().as_bytes(), None).unwrap();
        let AnonymousMappings { brk, thread_arenas, stacks, marked, marked_size, plain, .. } = sums;
        let mebibytes = [brk, thread_arenas, stacks, marked, marked_size, plain].map(|bytes| bytes / MIB);
        assert_eq!(mebibytes, [3, 160, 7, 55, 1044, 79]);
    }
}
