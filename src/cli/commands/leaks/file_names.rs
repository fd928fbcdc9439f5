//! What dumps' file names say of the processes that wrote them.
//!
//! jemalloc writes `PREFIX.PID.SERIAL.i7.heap`, and ClickHouse `PREFIX.PID.SERIAL.heap`. Scripts that
//! collect them add a time, a count or a pod's name. A time or a count changes within a process, and
//! anything else tells processes apart, which in containers all have the same PID.

use std::path::Path;
use std::sync::LazyLock;

use hashbrown::{HashMap, HashSet};
use regex_lite::Regex;

/// Linux gives no larger PID.
const MAX_PID: u32 = 1 << 22;

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(.*)\.(\d+)\.(\d+)\.(?:[imu]\d+|f)([-_.].*)$|^(.*[^\d.]|.*[^\d.]\d+)\.(\d+)\.(\d+)(\.heap.*)$")
});
/// A date with or without its time, Unix time, or a time of day.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"20\d\d[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]20\d\d";
    let time = r"\d\d[-_:.h]?\d\d(?:[-_:.m]?\d\d)?(?:\.\d+)?";
    regex(&format!(r"(?:{date}|\d{{8,}})(?:[-_T ]{time})?|\d\d:\d\d(?::\d\d)?"))
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// A dump's place in the series of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeriesPosition {
    pub(super) process: usize,
    pub(super) serial: u64,
}

struct ParsedName {
    /// All but the PID, the serial number and the extension of compression.
    label: String,
    pid: u32,
    serial: u64,
    is_jemallocs: bool,
}

/// For each file, with its total bytes. `None` where the name has no PID and serial number.
pub(super) fn places(files: &[(&Path, i64)]) -> Vec<Option<SeriesPosition>> {
    let names: Vec<Option<ParsedName>> = files.iter().map(|(path, _)| ParsedName::parse(path)).collect();
    let mut families: HashMap<_, Vec<(usize, &ParsedName)>> = HashMap::new();
    for (index, name) in names.iter().enumerate().filter_map(|(index, name)| Some((index, name.as_ref()?))) {
        let text = pattern_and_numbers(&TIME.replace_all(&name.label, "")).0;
        families.entry((text, name.pid, name.is_jemallocs)).or_default().push((index, name));
    }
    // Two numbers before `.heap` may be anything, such as an hour and a minute.
    let unparsed = names.iter().filter(|name| name.is_none()).count();
    let has_series = families.iter().any(|((.., is_jemallocs), members)| !is_jemallocs && members.len() > 1);
    families.retain(|&(.., is_jemallocs), _| is_jemallocs || has_series && unparsed == 0);

    let (mut places, mut process) = (vec![None; files.len()], 0);
    for mut series in families.into_values().flat_map(by_fixed_numbers) {
        series.sort_by_cached_key(|&(index, name)| {
            (files[index].0.parent(), pattern_and_numbers(&name.label).1, name.serial)
        });
        let (mut serials, mut previous) = (HashSet::new(), None);
        process += 1;
        for (index, &ParsedName { serial, .. }) in series {
            // A serial number that comes again shows a restart, unless one dump was collected twice.
            let is_copy = previous.replace((serial, files[index].1)) == Some((serial, files[index].1));
            if !serials.insert(serial) && !is_copy {
                (process, serials) = (process + 1, HashSet::from([serial]));
            }
            places[index] = Some(SeriesPosition { process, serial });
        }
    }
    places
}

/// Tells `pod-0` from `pod-1`. A number that is different in every name only counts the files.
fn by_fixed_numbers(family: Vec<(usize, &ParsedName)>) -> Vec<Vec<(usize, &ParsedName)>> {
    let numbers: Vec<Vec<u128>> =
        family.iter().map(|(_, name)| pattern_and_numbers(&TIME.replace_all(&name.label, "")).1).collect();
    let is_fixed = |&column: &usize| {
        numbers.iter().map(|row| row.get(column)).collect::<HashSet<_>>().len() < numbers.len()
    };
    let columns: Vec<usize> = (0..numbers.iter().map(Vec::len).max().unwrap_or(0)).filter(is_fixed).collect();
    let mut groups: HashMap<Vec<_>, Vec<_>> = HashMap::new();
    for (member, row) in family.into_iter().zip(&numbers) {
        groups.entry(columns.iter().map(|&column| row.get(column)).collect()).or_default().push(member);
    }
    groups.into_values().collect()
}

impl ParsedName {
    fn parse(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        let groups = NAME.captures(name.trim_end_matches(".gz"))?;
        let parts: Vec<&str> = groups.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        let [prefix, pid, serial, suffix] = parts[..] else { return None };
        let is_padded = |number: &str| number.len() > 1 && number.starts_with('0');
        let is_jemallocs = groups.get(1).is_some();
        (is_jemallocs || !is_padded(pid) && !is_padded(serial)).then_some(Self {
            label: format!("{prefix}{suffix}"),
            pid: pid.parse().ok().filter(|&pid| pid <= MAX_PID)?,
            serial: serial.parse().ok()?,
            is_jemallocs,
        })
    }
}

/// Splits a name into its text and its numbers.
pub(super) fn pattern_and_numbers(text: &str) -> (String, Vec<u128>) {
    let numbers =
        text.split(|character: char| !character.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let pattern = text.replace(|character: char| character.is_ascii_digit(), "");
    (pattern, numbers.map(|digits| digits.parse().unwrap_or(u128::MAX)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pattern makes four names, with `#` from 1 to 4. Gives how many dumps each process has.
    fn series(patterns: &[&str]) -> Vec<usize> {
        let names =
            patterns.iter().flat_map(|name| (1..=4).map(move |nth| name.replace('#', &nth.to_string())));
        let names: Vec<String> = names.collect();
        let files: Vec<_> = names.iter().map(Path::new).zip(0..).collect();
        let mut counts: HashMap<_, usize> = HashMap::new();
        for place in places(&files) {
            *counts.entry(place.map(|place| place.process)).or_default() += 1;
        }
        counts.into_values().collect()
    }

    #[test]
    fn a_time_or_a_count_does_not_part_a_process() {
        for patterns in [
            ["17000000#0-heap.1.#.i#.heap", "17000001#0-heap.1.1#.m0.heap.gz"],
            ["heap_2026-01-02T23:5#:00Z.1.#.i#.heap", "heap_2026-01-03T00:0#:00Z.1.1#.i1#.heap"],
            ["20260102-235#00_shop-0.1.#.i#.heap", "20260103-000#00_shop-0.1.1#.i1#.heap"],
            ["31-01-2026_heap.1.#.i#.heap", "01-02-2026_heap.1.1#.i1#.heap"],
            ["00#-heap.1.#.i#.heap", "01#-heap.1.1#.i1#.heap"],
            ["jeprof.1.#.i#.heap.170000000#", "jeprof.1.1#.i1#.heap.170000001#.gz"],
            ["jeprof.1.#.i#-170000000#.heap", "jeprof.1.1#.i1#-170000001#.heap"],
            ["jemalloc_clickhouse.7.#.heap", "jemalloc_clickhouse.7.1#.heap"],
            ["00000#.heap", "00001#.heap"],
            ["heap.11.5#.heap", "heap.12.0#.heap"],
            ["heap.2026.10.2#.heap", "heap.2026.11.1#.heap"],
            ["heap.170000000#.12#.heap", "heap.170000001#.12#.heap"],
        ] {
            assert_eq!(series(&patterns), [8], "{patterns:?}");
        }
    }

    #[test]
    fn processes_stay_apart() {
        for patterns in [
            ["17000000#0-heap.1.#.i#.heap", "17000000#1-heap.2.1#.i1#.heap"],
            ["17000000#0-shop-0.1.#.i#.heap", "17000000#1-shop-1.1.1#.i1#.heap"],
            ["shop-7d9f-x2k4p.1.#.i#.heap", "shop-7d9f-b8wq5.1.1#.i1#.heap"],
            ["17000000#0-heap.1.#.i#.heap", "17000001#0-heap.1.#.i#.heap"],
            ["a/jeprof.1.#.i#.heap", "b/jeprof.1.#.i#.heap"],
            ["jemalloc_clickhouse.7.#.heap", "jemalloc_clickhouse.8.1#.heap"],
        ] {
            assert_eq!(series(&patterns), [4, 4], "{patterns:?}");
        }
    }

    #[test]
    fn a_dump_that_was_collected_twice_is_no_restart() {
        let files =
            ["1700000000-h.1.5.i5.heap", "1700000060-h.1.5.i5.heap"].map(|name| (Path::new(name), 64));
        assert_eq!(places(&files), [Some(SeriesPosition { process: 1, serial: 5 }); 2]);
    }
}
