//! The profiles without names that each version of jemalloc_pprof writes.

use object::{Object, ObjectSegment};
use pprof_util::{BuildId, Mapping, StackProfile, WeightedStack};
use prost::encoding::{bytes, uint64};

use crate::desk::Desk;
use crate::program::{CC, SHIFTED};

/// Where the program and its library are said to be. No process has code there, so pprof_util finds no names.
const BASES: [(&str, usize); 2] = [("shop", 1 << 58), ("libcache.so", 1 << 59)];

/// The shop's dump as jemalloc_pprof holds it: a mapping for each segment, and stacks from the root.
fn shop(flags: &str) -> (Desk, StackProfile) {
    let desk = Desk::with_sources();
    desk.output(&format!(
        "{CC} -Wl,--build-id {SHIFTED} -shared -fPIC cache.c -o libcache.so
         {CC} -Wl,--build-id {SHIFTED} {flags} shop.c -rdynamic -L. -lcache -o shop; LD_LIBRARY_PATH=. ./shop >dump"
    ));
    let dump = desk.read("dump");
    let (mut profile, mut moves) = (StackProfile::default(), Vec::new());
    for (name, base) in BASES {
        let bytes = std::fs::read(desk.path(name)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let line = dump.lines().find(|line| line.ends_with(&format!("/{name}"))).unwrap();
        let first_page = usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
        let bias = first_page - file.segments().next().unwrap().address() as usize;
        for segment in file.segments() {
            let (start, size) = (segment.address() as usize, segment.size() as usize);
            moves.push((bias + start..bias + start + size, base - bias));
            profile.mappings.push(Mapping {
                memory_start: base + start,
                memory_end: base + start + size,
                memory_offset: start,
                file_offset: segment.file_range().0,
                pathname: desk.path(name),
                build_id: Some(BuildId(file.build_id().unwrap().unwrap().to_vec())),
            });
        }
    }
    let moved = |at: &usize| Some(at + moves.iter().find(|(range, _)| range.contains(at))?.1);
    for (stack, _) in pprof_util::parse_jeheap(dump.as_bytes(), None).unwrap().stacks {
        let addrs = stack.addrs.iter().filter_map(moved).collect();
        profile.stacks.push((WeightedStack { addrs, ..stack }, None));
    }
    (desk, profile)
}

#[track_caller]
fn assert_named(desk: &Desk, flags: &str) {
    let folded = desk.run(&format!("heaplens convert dump --to folded {flags}")).quiet();
    for stack in ["main;load_table;add_row 1000\n", "main;open_session 300\n", "main;fill_cache 50\n"] {
        assert!(folded.contains(stack), "{folded}");
    }
}

#[test]
fn the_current_version_gives_link_addresses() {
    for flags in ["-fPIE -pie", "-fno-pie -no-pie"] {
        let (desk, profile) = shop(flags);
        desk.write("dump", profile.to_pprof(("inuse_space", "bytes"), ("space", "bytes"), None));
        assert_named(&desk, "");
        desk.output("objcopy --only-keep-debug shop shop.debug; rm shop");
        assert_named(&desk, "--binary shop.debug");
    }
}

/// Encodes `profile`, with the start, limit and offset that `range` gives each mapping, and with each
/// address as far from `origin` as it is from its mapping's start.
fn encode(profile: &StackProfile, range: fn(&Mapping) -> [u64; 3], origin: fn(&Mapping) -> u64) -> Vec<u8> {
    let (mut out, mut strings) = (Vec::new(), ["", "inuse_space", "bytes"].map(String::from).to_vec());
    let mut record = |tag: u32, fields: &[(u32, u64)]| {
        let mut body = Vec::new();
        fields.iter().for_each(|(tag, value)| uint64::encode(*tag, value, &mut body));
        bytes::encode(tag, &body, &mut out);
    };
    record(1, &[(1, 1), (2, 2)]);
    for (mapping, id) in profile.mappings.iter().zip(1..) {
        let ([start, limit, offset], path) = (range(mapping), strings.len() as u64);
        strings
            .extend([mapping.pathname.display().to_string(), mapping.build_id.as_ref().unwrap().to_string()]);
        record(3, &[(1, id), (2, start), (3, limit), (4, offset), (5, path), (6, path + 1)]);
    }
    let mut ids = 1..;
    for (stack, _) in &profile.stacks {
        let mut sample = vec![(2, stack.weight as u64)];
        for (address, id) in stack.addrs.iter().rev().zip(&mut ids) {
            let holds = |(at, _): &(&Mapping, u64)| (at.memory_start..at.memory_end).contains(address);
            let (mapping, mapping_id) = profile.mappings.iter().zip(1..).find(holds).unwrap();
            record(
                4,
                &[
                    (1, id),
                    (2, mapping_id),
                    (3, origin(mapping) + (address - 1 - mapping.memory_start) as u64),
                ],
            );
            sample.push((1, id));
        }
        record(2, &sample);
    }
    strings.into_iter().for_each(|text| bytes::encode(6, &text.into_bytes(), &mut out));
    out
}

#[test]
fn older_versions_give_run_time_addresses_file_offsets_or_link_addresses() {
    let (desk, profile) = shop("-fPIE -pie");
    let exact = |at: &Mapping| [at.memory_start as u64, at.memory_end as u64, at.file_offset];
    let up_to_0_7 = encode(&profile, exact, |at| at.memory_start as u64);
    let in_0_8_0 = encode(&profile, |_| [0; 3], |at| at.file_offset);
    let in_0_8_1 = encode(&profile, |_| [0; 3], |at| at.memory_offset as u64);
    for bytes in [&in_0_8_0, &in_0_8_1, &up_to_0_7] {
        desk.write("dump", bytes);
        assert_named(&desk, "");
    }
    desk.output("objcopy --only-keep-debug shop shop.debug; rm shop");
    assert_named(&desk, "--binary shop.debug");
    desk.write("dump", in_0_8_0);
    desk.run("heaplens top dump --binary shop.debug").warns("addresses or file offsets");
}
