//! What a first flamegraph costs with hundreds of megabytes of DWARF, and 32 MiB left under the limit.

use std::path::Path;
use std::process::Command;

use crate::meter::{self, Cost};
use crate::{common, library};

const UNITS: usize = 400;

pub fn compare() {
    let dir = tempfile::tempdir().unwrap();
    let plain = library::build(dir.path(), UNITS);
    let joined = dir.path().join("libjoined.so");
    std::fs::copy(&plain, &joined).unwrap();
    library::join_units(&joined);

    println!("{} MiB of DWARF\n", library::dwarf_bytes(&plain) >> 20);
    println!("| DWARF | Functions | First, ms | Warm, ms | Peak, MiB | Kept, MiB | With lines |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (shape, source, change) in [
        ("400 units", &plain, None),
        ("No `.debug_aranges`", &plain, Some("--remove-section=.debug_aranges")),
        ("zlib", &plain, Some("--compress-debug-sections=zlib")),
        ("zstd", &plain, Some("--compress-debug-sections=zstd")),
        ("One unit", &joined, None),
        ("One unit, zlib", &joined, Some("--compress-debug-sections=zlib")),
    ] {
        let library = dir.path().join("libchanged.so");
        common::output_of(Command::new("objcopy").args(change).arg(source).arg(&library));
        for functions in ["20", "2000"] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.arg("large").arg(&library).arg(functions).env("_RJEM_MALLOC_CONF", "lg_prof_sample:0");
            print!("| {shape} | {functions} | {}", common::output_of(&mut child));
        }
    }
}

pub fn measure(library: &Path, functions: i64) {
    library::leak_through::<64>(library, functions);
    meter::control(c"prof.active", Some(false));
    let cost = Cost::begin();
    let limit = ((cost.resident_before + 32.0) * f64::from(1 << 20)) as u64;
    let config = heaplens::Config::new().snapshot_interval(std::time::Duration::ZERO).memory_limit(limit);
    let address = config.serve("127.0.0.1:0").unwrap().local_addr();

    let take = || common::get(address, "/flamegraph").ok().body.len();
    let (first, _) = meter::cpu_milliseconds(take);
    let (warm, _) = meter::cpu_milliseconds(take);
    let (peak, kept) = (cost.peak_mebibytes(), cost.kept_mebibytes());
    let located = library::located_calls(&common::get(address, "/debug/pprof/heap").ok().body);
    println!("{first:.0} | {warm:.0} | {peak:.1} | {kept:.1} | {located} |");
}
