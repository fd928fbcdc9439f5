//! jemalloc's heap dump.
//!
//! ```text
//! heap_v2/524288                     the mean sampling interval
//!   t*: 3: 192 [0: 0]                the whole heap
//! @ 0x5601 0x5702                    a stack of return addresses, innermost first
//!   t*: 3: 192 [0: 0]                sampled live objects: bytes [ever allocated objects: bytes]
//! MAPPED_LIBRARIES:                  then /proc/PID/maps
//! # time 1767225600.000              our trailer, which jeprof skips
//! # process 7 5f3c09a1d2e4b687 0     the PID, a random number, and the generation of the samples
//! # build-id 5600 0a1b2c             a mapping's start, and its file's build ID
//! # unloaded 7f00 7f40 plugin.so     where a library had been
//! ```

pub(crate) mod heading;
mod stacks;
mod trailer;
mod write;

use std::io::BufRead;

use self::heading::{MAPS_HEADING, check_not_another_dump, read_interval};
use self::stacks::Stacks;
pub(crate) use self::trailer::append_trailer;
pub(crate) use self::write::write;
use super::limits;
use super::lines::Lines;
use crate::error::{Error, Result};
use crate::profile::Profile;

/// A dump that is cut off gives what it has, with a note.
pub(crate) fn read(dump: &[u8]) -> Result<Profile> {
    read_lines(&mut Lines::new(dump), false)
}

pub(crate) fn has_stacks(dump: &[u8]) -> bool {
    memchr::memmem::find(dump, b"\n@").is_some()
}

/// `by_thread` splits each stack by thread, and labels the parts.
pub(crate) fn read_lines(lines: &mut Lines<impl BufRead>, by_thread: bool) -> Result<Profile> {
    let mut stacks = Stacks::new(read_interval(lines)?, by_thread);
    // A bad line is where the dump was cut, unless more of the dump follows it.
    let mut bad_line = None;
    let mut has_maps = false;
    while !has_maps && let Some(line) = lines.next()? {
        check_not_another_dump(line.text)?;
        has_maps = line.text == MAPS_HEADING;
        match bad_line {
            Some(number) if has_maps || line.text.starts_with(b"@") || line.text.starts_with(b"t*:") => {
                return Err(Error::invalid_data(format!("line {number} is damaged"))
                    .with_fix("take or copy the dump again"));
            }
            None if !stacks.read_line(line.text)? || has_maps && stacks.awaits_counts() => {
                bad_line = Some(line.number);
            }
            _ => {}
        }
    }

    let truncation_note = stacks.truncation_note(bad_line.is_some(), has_maps);
    let mut profile = stacks.finish();
    truncation_note.into_iter().for_each(|note| profile.note(note));
    if has_maps {
        trailer::read_maps_and_trailer(lines, &mut profile)?;
    }
    limits::check_totals(&profile)?;
    Ok(profile)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::profile::ProcessAddress;
    use crate::profile::{Identity, Mapping, Metric, ProcessId, THREAD_LABEL};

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
        let identity = Identity { process: ProcessId { pid: 7, random: 0x0abc }, generation: 2 };
        append_trailer(
            &mut dump,
            time,
            identity,
            &[Mapping { start: ProcessAddress(0x2000), build_id: Some("0a1b".into()), ..Mapping::default() }],
            &[Mapping {
                start: ProcessAddress(0x2020),
                end: ProcessAddress(0x2028),
                path: "/old one.so".into(),
                ..Mapping::default()
            }],
        );
        let profile = read(&dump).unwrap();
        assert_eq!((profile.time, profile.mappings[0].build_id.as_deref()), (Some(time), Some("0a1b")));
        assert_eq!(profile.to_stacks(1)[0].0, "0x2020;app+0x1010");
        assert_eq!(profile.identity, Some(identity));
        assert!(profile.notes[0].contains("unloaded (old_one.so)"));
    }

    #[test]
    fn bare_stacks_foreign_lines_and_wrapped_lines_are_read() {
        let dump = b"heap_v2/1\n t*: 3: 7 [0: 0]\n@\n t*: 1: 1 [0: 0]\n f: 12 8 0 0\n\
            @ 0x11\n0x21\n t*: 2: 6 [0: 0]\nfrag_util: 0 8 512\n";
        let profile = read(dump).unwrap();
        assert_eq!(profile.to_stacks(1), [(String::new(), 1), ("0x20;0x10".to_owned(), 6)]);
        assert!(!profile.notes.concat().contains("cut off"));
    }

    #[test]
    fn a_dump_cut_anywhere_in_its_stacks_gives_whole_stacks_and_says_so() {
        for length in "heap_v2/524288\n".len()..DUMP.find("@ 0x2031").unwrap() - 2 {
            let profile = read(&DUMP.as_bytes()[..length]).unwrap();
            assert!([0, 524_320].contains(&profile.total(1)), "{length}");
            assert!(profile.notes[0].contains("cut off"), "{length}");
        }
    }

    #[test]
    fn damage_before_the_end_is_refused_by_line() {
        for (good, bad, line) in [("0x2011 0x2021", "0x2011 0x2z21", 4), ("  t*: 1: 64 [0: 0]\n", "", 6)] {
            let error = read(DUMP.replacen(good, bad, 1).as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("line {line} is damaged")), "{error}");
        }
        assert!(read(DUMP.repeat(2).as_bytes()).unwrap_err().to_string().contains("several dumps"));
    }

    #[test]
    fn threads_share_a_stack_without_changing_its_total() {
        let dump = b"heap_v2/1\n t*: 3: 30 [0: 0]\n t1: 1: 10 [0: 0] pool: 1\n\
            @ 0x11\n t*: 3: 30 [0: 0]\n t1: 1: 10 [0: 0]\n t2: 2: 20 [0: 0]\n";
        let profile = read_lines(&mut Lines::new(&dump[..]), true).unwrap();
        let shares: Vec<_> =
            profile.samples.iter().map(|row| (row.label(THREAD_LABEL), row.values[1])).collect();
        assert_eq!(shares, [(Some("pool: 1"), 10), (Some("t2"), 20)]);
    }
}
