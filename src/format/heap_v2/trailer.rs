//! The end of a dump: the process's maps, then our own lines, which jeprof skips.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::time::{Duration, SystemTime};

use super::heading::check_not_another_dump;
use crate::error::Result;
use crate::format::hex::{parse_address, parse_build_id, parse_hex};
use crate::format::lines::Lines;
use crate::format::{limits, maps};
use crate::profile::{Identity, Mapping, ProcessId, Profile};

/// In hex digits, for the hashes that linkers offer.
const BUILD_ID_LENGTHS: [usize; 4] = [16, 32, 40, 64];

/// Appends what jemalloc leaves out: the time, the process, the build IDs, and the libraries that were
/// unloaded.
pub(crate) fn append_trailer(
    dump: &mut Vec<u8>,
    time: SystemTime,
    identity: Identity,
    mappings: &[Mapping],
    unloaded: &[Mapping],
) {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let _ = writeln!(dump, "# time {:.3}", since_epoch.as_secs_f64());
    let Identity { process: ProcessId { pid, random }, generation } = identity;
    let _ = writeln!(dump, "# process {pid} {random:016x} {generation}");
    for mapping in mappings {
        if let Some(build_id) = &mapping.build_id {
            let _ = writeln!(dump, "# build-id {:x} {build_id}", mapping.start);
        }
    }
    for library in unloaded {
        // jeprof would take a line with a range and a path for one of the maps.
        let name = library.file_name().replace(|c: char| c.is_whitespace() || c.is_control(), "_");
        let _ = writeln!(dump, "# unloaded {:x} {:x} {name}", library.start, library.end);
    }
}

pub(super) fn read_maps_and_trailer(lines: &mut Lines<impl BufRead>, profile: &mut Profile) -> Result<()> {
    let (mut reader, mut build_ids, mut unloaded) =
        (maps::MapsReader::default(), BTreeMap::new(), Vec::new());
    let (mut has_data, mut has_end, mut is_cut) = (false, false, false);
    while let Some(line) = lines.next()? {
        check_not_another_dump(line.text)?;
        let text = String::from_utf8_lossy(line.text);
        match text.split_whitespace().take(5).collect::<Vec<_>>()[..] {
            ["#", "time", seconds] if seconds.contains('.') => {
                let since_epoch =
                    seconds.parse().ok().and_then(|time| Duration::try_from_secs_f64(time).ok());
                profile.time = since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
                has_end = true;
            }
            ["#", "process", pid, random, generation] => {
                let process = pid.parse().ok().zip(parse_hex(random.as_bytes()));
                profile.identity = process.zip(generation.parse().ok()).map(|((pid, random), generation)| {
                    Identity { process: ProcessId { pid, random }, generation }
                });
            }
            ["#", "build-id", start, id] if line.is_ended || BUILD_ID_LENGTHS.contains(&id.len()) => {
                build_ids.extend(parse_address(start).zip(parse_build_id(id)));
            }
            ["#", "unloaded", start, end, name] => {
                let range = parse_address(start).zip(parse_address(end));
                unloaded.extend(range.map(|(start, end)| Mapping {
                    start,
                    end,
                    path: name.to_owned(),
                    ..Mapping::default()
                }));
            }
            ["#", ..] => is_cut = !line.is_ended,
            ref words => {
                has_data |= words.get(1) == Some(&"rw-p");
                has_end |= text.ends_with("[stack]");
                reader.add(&text);
            }
        }
        limits::check_mappings(reader.count().max(build_ids.len()).max(unloaded.len()))?;
    }
    let mut mappings: Vec<Mapping> = reader.finish().into_iter().flat_map(|load| load.code).collect();
    for mapping in &mut mappings {
        // The mapping of moved code starts before the code does.
        let first = build_ids.range(mapping.start..).next().filter(|(start, _)| **start < mapping.end);
        mapping.build_id = first.map(|(_, id)| id.clone());
    }
    profile.set_mappings(mappings);
    maps::forget_unloaded(profile, &unloaded, |_| false);

    // Linux lists the main thread's stack after every file; maps from elsewhere list only code.
    let lacks_code = profile.mappings.is_empty() && !profile.locations.is_empty();
    if is_cut || !has_end && (has_data || lacks_code) {
        profile.note(
            "The dump seems cut off in MAPPED_LIBRARIES. Its totals are whole, but names may be missing.",
        );
    }
    Ok(())
}
