//! A process near its limit gets lines and inlined calls, however much DWARF it has.
#![cfg(jemalloc)]

#[path = "../common/mod.rs"]
mod common;
mod library;

use std::path::Path;

use self::common::{get, in_own_process};

heaplens::allocator!();

const MIB: u64 = 1 << 20;

fn resident(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kibibytes.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn assert_has_lines_with_32_mib_left(library: &Path) {
    // At this size every block is sampled.
    library::leak_through::<{ 32 << 20 }>(library, 20);
    let limit = resident("VmRSS:") + 32 * MIB;
    // Resets the kernel's record of this process's peak.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let address = heaplens::Config::new().memory_limit(limit).serve("127.0.0.1:0").unwrap().local_addr();

    let svg = get(address, "/flamegraph").text();
    assert!(svg.contains("keep_row") && !svg.contains("without lines"));
    assert_eq!(library::located_calls(&get(address, "/debug/pprof/heap").ok().body), 20);
    assert!(resident("VmHWM:") < limit, "{} MiB over", (resident("VmHWM:") - limit) / MIB);
}

#[test]
fn hundreds_of_megabytes_of_dwarf_and_a_million_symbols_fit() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let library = library::build(dir.path(), 300);
        assert!(library::dwarf_bytes(&library) > 200 * MIB, "{}", library::dwarf_bytes(&library));
        assert_has_lines_with_32_mib_left(&library);
    });
}

#[test]
fn so_does_one_unit_that_is_larger_than_what_is_left() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let library = library::build(dir.path(), 80);
        library::join_units(&library);
        assert!(library::dwarf_bytes(&library) > 50 * MIB);
        assert_has_lines_with_32_mib_left(&library);
    });
}
