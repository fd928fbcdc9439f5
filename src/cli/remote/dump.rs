//! Takes the agent out of a dump. It has no file that anything could read names from, and its frames are
//! all the allocator's, so every reader of the dump is better off without them.

use std::ops::Range;

use memchr::memmem;

use super::preload::AGENT_NAME;
use crate::format::maps;

/// Works in place, because a dump can be large.
pub(super) fn without_agent(mut dump: Vec<u8>) -> Vec<u8> {
    let maps_start = memmem::rfind(&dump, b"\nMAPPED_LIBRARIES:\n").unwrap_or(dump.len());
    let (agent, others) = split_maps(&dump[maps_start..]);
    let code: Vec<Range<u64>> = maps::loads(&String::from_utf8_lossy(&agent))
        .into_iter()
        .flat_map(|load| load.code)
        .map(|mapping| mapping.start.0..mapping.end.0)
        .collect();

    let (mut read, mut written, mut is_stack) = (0, 0, false);
    while read < maps_start {
        is_stack = if read == 0 || dump[read] == b'\n' { dump[read..].starts_with(b"\n@") } else { is_stack };
        // A word, with the space or line break before it.
        let end =
            memchr::memchr2(b' ', b'\n', &dump[read + 1..maps_start]).map_or(maps_start, |at| read + 1 + at);
        let is_agent = |address: u64| code.iter().any(|range| range.contains(&address));
        if !(is_stack && address_in(&dump[read..end]).is_some_and(is_agent)) {
            dump.copy_within(read..end, written);
            written += end - read;
        }
        read = end;
    }
    dump.truncate(written);
    dump.extend(others);
    dump
}

/// The agent's lines, and the others.
pub(super) fn split_maps(maps: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let path = format!("/memfd:{}", AGENT_NAME.to_string_lossy());
    let lines = maps.split_inclusive(|&byte| byte == b'\n');
    let (agent, others): (Vec<_>, Vec<_>) =
        lines.partition(|line| memmem::find(line, path.as_bytes()).is_some());
    (agent.concat(), others.concat())
}

fn address_in(word: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word.strip_prefix(b" 0x")?).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_agents_frames_and_mappings_go() {
        let dump = "heap_v2/524288\n  t0: 1: 64 [0: 0] 0x7010\n\
                    @ 0x7010 0x7fff 0x1010 0x7020 0x8000\n  t*: 1: 64 [0: 0]\n\n\
                    MAPPED_LIBRARIES:\n\
                    1000-2000 r-xp 00000000 fe:00 7 /bin/app\n\
                    6000-7000 r--p 00000000 00:01 9 /memfd:heaplens-agent (deleted)\n\
                    7000-8000 r-xp 00001000 00:01 9 /memfd:heaplens-agent (deleted)\n";
        let expected = "heap_v2/524288\n  t0: 1: 64 [0: 0] 0x7010\n\
                        @ 0x1010 0x8000\n  t*: 1: 64 [0: 0]\n\n\
                        MAPPED_LIBRARIES:\n\
                        1000-2000 r-xp 00000000 fe:00 7 /bin/app\n";
        assert_eq!(String::from_utf8(without_agent(dump.into())).unwrap(), expected);
        assert_eq!(without_agent(b"heap_v2/1".into()), b"heap_v2/1");
    }
}
