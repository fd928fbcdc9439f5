//! jemalloc's heap dump.
//!
//! ```text
//! heap_v2/524288                     the mean sampling interval
//!   t*: 3: 192 [0: 0]                the whole heap
//! @ 0x5601 0x5702                    a stack of return addresses, innermost first
//!   t*: 3: 192 [0: 0]                sampled live objects: bytes [ever allocated objects: bytes]
//! MAPPED_LIBRARIES:                  then /proc/PID/maps
//! # time 1767225600.000              our trailer, which jeprof skips
//! # build-id 5600 0a1b2c             a mapping's start, and its file's build ID
//! ```

use std::io::Write;
use std::time::{Duration, SystemTime};

use super::maps;
use crate::error::{Error, Result};
use crate::profile::{AddressBook, LocationId, Mapping, Metric, Period, Profile, sampling};

const MAGIC: &[u8] = b"heap_v2/";
const MAPS_HEADING: &[u8] = b"MAPPED_LIBRARIES:";

pub(crate) fn read(dump: &[u8]) -> Result<Profile> {
    let mut rest = dump;
    let interval = next_line(&mut rest)
        .and_then(|line| std::str::from_utf8(line.strip_prefix(MAGIC)?).ok()?.parse::<u64>().ok())
        .ok_or_else(|| {
            Error::invalid_data("this is not a jemalloc dump: it must start with heap_v2/INTERVAL")
        })?;

    let mut profile = Profile::new(Metric::live_heap());
    let mut addresses = AddressBook::default();
    let mut stack: Vec<LocationId> = Vec::new();
    let mut awaits_counts = false;
    let mut line_number = 1;
    while let Some(line) = next_line(&mut rest) {
        line_number += 1;
        let damaged =
            || Error::invalid_data(format!("line {line_number} is damaged; take or copy the dump again"));
        if let Some(words) = line.strip_prefix(b"@") {
            stack.clear();
            for word in words.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
                stack.push(addresses.caller(&mut profile, parse_hex(word).ok_or_else(damaged)?));
            }
            awaits_counts = true;
        } else if let Some(counts) = line.strip_prefix(b"t*:") {
            let [objects, bytes, all_objects, all_bytes] = parse_counts(counts).ok_or_else(damaged)?;
            if std::mem::take(&mut awaits_counts) {
                // Scaled before stacks merge, because the chance of a sample depends on the block size.
                let (live, ever) = (
                    sampling::scale(objects, bytes, interval),
                    sampling::scale(all_objects, all_bytes, interval),
                );
                let values = [ever.0, ever.1, live.0, live.1];
                let values = &values[values.len() - profile.metrics.len()..];
                if values.iter().any(|value| *value != 0) {
                    profile.samples.add(&stack, &[], values);
                }
            } else if all_objects > 0 && profile.locations.is_empty() {
                // The whole heap's line shows that the dump was taken with `prof_accum`.
                profile = Profile::new(Metric::whole_heap());
            }
        } else if line == MAPS_HEADING {
            read_maps_and_trailer(&String::from_utf8_lossy(rest), &mut profile);
            break;
        }
    }
    profile.period = Some(Period::bytes(interval));
    Ok(profile)
}

/// Appends what jemalloc leaves out: when the dump was taken, and which builds were loaded.
pub(crate) fn append_trailer(dump: &mut Vec<u8>, time: SystemTime, mappings: &[Mapping]) {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let _ = writeln!(dump, "# time {:.3}", since_epoch.as_secs_f64());
    for mapping in mappings {
        if let Some(build_id) = &mapping.build_id {
            let _ = writeln!(dump, "# build-id {:x} {build_id}", mapping.start);
        }
    }
}

fn read_maps_and_trailer(text: &str, profile: &mut Profile) {
    let mut mappings = maps::read(text);
    for line in text.lines().filter_map(|line| line.trim().strip_prefix('#')) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["time", seconds] => {
                let since_epoch =
                    seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                profile.time =
                    since_epoch.and_then(|since_epoch| SystemTime::UNIX_EPOCH.checked_add(since_epoch));
            }
            ["build-id", start, build_id] if build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                let start = parse_hex(start.as_bytes());
                if let Some(mapping) = mappings.iter_mut().find(|mapping| Some(mapping.start) == start) {
                    mapping.build_id = Some(build_id.to_ascii_lowercase());
                }
            }
            _ => {}
        }
    }
    profile.set_mappings(mappings);
}

fn next_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
    let (line, tail) = rest.split_at(end);
    *rest = tail;
    (!line.is_empty()).then(|| line.trim_ascii())
}

pub(crate) fn parse_hex(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").unwrap_or(word);
    if digits.is_empty() || digits.len() > 16 {
        return None;
    }
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

/// Reads `3: 192 [0: 0]`.
fn parse_counts(text: &[u8]) -> Option<[u64; 4]> {
    let text = std::str::from_utf8(text).ok()?;
    let mut numbers =
        text.split([':', '[', ']', ' ', '\t']).filter(|word| !word.is_empty()).map(|word| word.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    const DUMP: &str = "heap_v2/524288\n  t*: 2: 8388672 [0: 0]\n  t0: 2: 8388672 [0: 0] pool: 1\n\
        @ 0x2011 0x2021\n  t*: 1: 64 [0: 0]\n  t0: 1: 64 [0: 0]\n\
        @ 0x2011 0x2021\n  t*: 1: 8388608 [0: 0]\n\
        @ 0x2031\n  t*: 0: 0 [0: 0]\n\n\
        MAPPED_LIBRARIES:\n2000-3000 r-xp 00001000 fe:00 7 /bin/app\n";

    #[test]
    fn each_stack_is_scaled_before_it_merges() {
        let profile = read(DUMP.as_bytes()).unwrap();
        assert_eq!(profile.to_stacks(1), [("app+0x1020;app+0x1010".to_owned(), 524_320 + 8_388_609)]);
        assert_eq!(profile.total(0), 8_193 + 1);
    }

    #[test]
    fn a_cumulative_dump_has_all_four_metrics() {
        let profile = read(b"heap_v2/1\n t*: 0: 0 [2: 32]\n@ 0x10\n t*: 0: 0 [2: 32]\n").unwrap();
        assert_eq!(profile.metrics, Metric::whole_heap());
        assert_eq!(profile.samples.get(0).values, [2, 32, 0, 0]);
    }

    #[test]
    fn the_trailer_reads_back() {
        let mut dump = DUMP.as_bytes().to_vec();
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        append_trailer(
            &mut dump,
            time,
            &[Mapping { start: 0x2000, build_id: Some("0a1b".into()), ..Mapping::default() }],
        );
        let profile = read(&dump).unwrap();
        assert_eq!((profile.time, profile.mappings[0].build_id.as_deref()), (Some(time), Some("0a1b")));
    }
}
