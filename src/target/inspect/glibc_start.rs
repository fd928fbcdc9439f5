//! Where the walk of glibc's heap begins.

use std::ops::Range;

use super::memory::page_size;
use crate::scan::HiddenRange;
use crate::scan::heap_map::glibc::Start;
use crate::target::procfs::StatLine;

/// Its number among the fields of /proc/PID/stat.
const START_OF_BRK: usize = 47;

/// From the texts of /proc/PID/stat and maps. Without `brk_end`, the end of that mapping stands for it.
pub(crate) fn read(stat: &str, maps: &str, version: &str, brk_end: Option<u64>) -> Start {
    let brk_start = Some(StatLine::parse(stat).number(START_OF_BRK)).filter(|start| *start != 0);
    let (mut data, mut anonymous, mut heap) = (Vec::new(), Vec::new(), None::<Range<u64>>);
    for (range, name) in maps.lines().filter_map(writable_mapping) {
        let file = name.rsplit('/').next().unwrap_or_default();
        if file.starts_with("libc.so") || file.starts_with("libc-2.") {
            data.push(range);
        } else if name.is_empty() || name.starts_with("[anon:") {
            anonymous.push(range);
        } else if name == "[heap]" {
            heap.get_or_insert(range.get()).end = range.get().end;
        }
    }
    let brk_end = brk_end.or(heap.as_ref().map(|heap| heap.end)).or(brk_start).unwrap_or(0);
    // The mapping may begin with the program's own data, so it comes second.
    let brk = HiddenRange::new(brk_start.or(heap.map(|heap| heap.start)).unwrap_or(brk_end)..brk_end);
    let minor_version = version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
    Start { minor_version, page: page_size(), data, brk, anonymous }
}

/// Its range and its name, if it is private.
fn writable_mapping(line: &str) -> Option<(HiddenRange, &str)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|rights| rights.starts_with("rw") && rights.ends_with('p'))?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((HiddenRange::new(range), fields.nth(3).unwrap_or_default().trim()))
}
