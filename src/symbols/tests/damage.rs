//! A damaged file costs names, and nothing else.

use std::cell::Cell;
use std::fs;

use object::{Object, ObjectSection};

use super::{BuildDir, SOURCES, addresses_in, files_of, frames_at};
use crate::profile::LinkAddress;
use crate::symbols::lookup_budget::LookupBudget;
use crate::symbols::resolve::{StringPool, resolve};
use crate::symbols::{Elf, ModuleFiles};

/// Damages each of `program`'s headers and tables in turn. Gives how often that changed the answer.
pub(super) fn damage_and_read(build_dir: &BuildDir, program: &str, addresses: &[LinkAddress]) -> usize {
    let (path, whole) = (build_dir.path("damaged"), fs::read(build_dir.path(program)).unwrap());
    let expected = frames_at(&build_dir.path(program), addresses, None);
    let file = object::File::parse(&whole[..]).unwrap();
    let tables = file.sections().filter(|section| section.address() == 0).filter_map(|it| it.file_range());
    let headers = [(0, 1024), (whole.len() as u64 - 2048, 2048)];
    let ranges: Vec<(u64, u64)> = tables.chain(headers).filter(|range| range.1 > 0).collect();
    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let (mut random, mut changed) = (fastrand::Rng::with_seed(1), 0);
    for &(start, size) in ranges.iter().cycle().take(rounds) {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..8) {
            // What the rest depends on is at the start.
            let reach = if random.bool() { size.min(64) } else { size };
            let (at, any) = ((start + random.u64(..reach)) as usize, random.u8(..));
            let end = (at + random.usize(1..10)).min(bytes.len());
            bytes[at..end].fill(random.choice([0, 0x7f, 0x80, 0xff, any]).unwrap());
        }
        fs::write(&path, bytes).unwrap();
        let Ok(binary) = Elf::open(&path) else { continue };
        let files = ModuleFiles::with_debug_file(binary, &path, build_dir.0.path());
        let frames =
            resolve(&files, addresses, &LookupBudget::new(Some(8 << 20)), &mut StringPool::default());
        changed += usize::from(frames.unwrap() != expected);
        files.main_frame();
    }
    changed
}

#[test]
fn damage_anywhere_ends_without_a_panic() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-g -gz"] {
        let build_dir = BuildDir::with(&SOURCES);
        build_dir.run(&format!("cc -O2 {flags} -ffunction-sections -Wl,--gc-sections *.c -o app"));
        assert!(damage_and_read(&build_dir, "app", &addresses_in(&build_dir.path("app"), 100)) > 30);
    }
}

#[test]
fn a_damaged_unit_leaves_the_others_their_lines() {
    let build_dir = BuildDir::with(&SOURCES);
    build_dir.run("cc -O2 -g main.c store.c -o app");
    let (app, mut bytes) = (build_dir.path("app"), fs::read(build_dir.path("app")).unwrap());
    let info = object::File::parse(&bytes[..]).unwrap().section_by_name(".debug_info").unwrap().file_range();
    bytes[info.unwrap().0 as usize + 12..][..40].fill(0xff);
    fs::write(&app, bytes).unwrap();
    let frames = frames_at(&app, &addresses_in(&app, 2_000), None);
    let has_lines = |name: &str| {
        frames.iter().filter_map(|frames| frames.last()).any(|it| &*it.function == name && it.line > 0)
    };
    assert!(has_lines("fill_one") && !has_lines("main"));
}

#[test]
fn a_file_that_is_truncated_or_replaced_meanwhile_gives_no_names() {
    let build_dir = BuildDir::with(&SOURCES);
    build_dir.run("cc -O2 -g *.c -o app; cc -O0 -g *.c -o other; cp app same");
    let (app, addresses) = (build_dir.path("app"), addresses_in(&build_dir.path("app"), 100));
    let refusal =
        |files, budget| resolve(&files, &addresses, &budget, &mut StringPool::default()).unwrap_err();

    let files = files_of(&app);
    build_dir.run("mv other app");
    assert!(refusal(files, LookupBudget::new(None)).to_string().contains("changed while it was read"));

    build_dir.run("mv same app");
    let (files, reads) = (files_of(&app), Cell::new(0));
    let truncating = LookupBudget::watched(None, move || {
        if reads.replace(reads.get() + 1) == 2 {
            fs::write(&app, "").unwrap();
        }
        false
    });
    assert!(refusal(files, truncating).to_string().contains("changed while it was read"));
}
