//! The end of a dump: the process's maps, then our own lines, which jeprof skips.

use std::io::{BufRead, Write};
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

use super::{check_not_another_dump, parse_hex};
use crate::error::Result;
use crate::format::lines::Lines;
use crate::format::{build_id, limits, maps};
use crate::profile::{Mapping, Profile};

/// In hex digits, for the hashes that linkers offer.
const BUILD_ID_LENGTHS: [usize; 4] = [16, 32, 40, 64];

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

pub(super) fn read_maps_and_trailer(lines: &mut Lines<impl BufRead>, profile: &mut Profile) -> Result<()> {
    let (mut mappings, mut build_ids) = (Vec::new(), HashMap::new());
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
            ["#", "build-id", start, id] if line.is_ended || BUILD_ID_LENGTHS.contains(&id.len()) => {
                build_ids.extend(parse_hex(start.as_bytes()).zip(build_id(id)));
            }
            ["#", ..] => is_cut = !line.is_ended,
            ref words => {
                has_data |= words.get(1) == Some(&"rw-p");
                has_end |= text.ends_with("[stack]");
                mappings.extend(maps::read_line(&text));
            }
        }
        limits::check_mappings(mappings.len().max(build_ids.len()))?;
    }
    for mapping in &mut mappings {
        mapping.build_id = build_ids.remove(&mapping.start);
    }
    profile.set_mappings(mappings);

    // Linux lists the main thread's stack after every file; maps from elsewhere list only code.
    let lacks_code = profile.mappings.is_empty() && !profile.locations.is_empty();
    if is_cut || !has_end && (has_data || lacks_code) {
        profile.note(
            "The dump seems cut off in MAPPED_LIBRARIES. Its totals are whole, but names may be missing.",
        );
    }
    Ok(())
}
