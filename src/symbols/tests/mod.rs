//! Compares the readers with independent ones, on this test program and on programs that the tests build.

mod damage;
mod function_names;
mod hop_names;
mod main_frame;
mod oracle;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolKind};

use super::lookup_budget::LookupBudget;
use super::resolve::{self, StringPool};
use super::{Elf, ModuleFiles, ProcessFiles, Symbolizer, Urgency};
use crate::profile::{Frame, LinkAddress, Location, ProcessAddress, Profile};

/// Two units with inlined calls, a header that they share, and a large function that nothing calls.
const SOURCES: [(&str, &str); 3] = [
    ("table.h", include_str!("programs/table.h")),
    ("store.c", include_str!("programs/store.c")),
    ("main.c", include_str!("programs/main.c")),
];

struct BuildDir(tempfile::TempDir);

impl BuildDir {
    fn with(sources: &[(&str, &str)]) -> Self {
        let build_dir = Self(tempfile::tempdir().unwrap());
        for (name, text) in sources {
            std::fs::create_dir_all(build_dir.path(name).parent().unwrap()).unwrap();
            std::fs::write(build_dir.path(name), text).unwrap();
        }
        build_dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn files_of(path: &Path) -> ModuleFiles {
    ModuleFiles::with_debug_file(Elf::open(path).unwrap(), path, Path::new("/"))
}

/// About `count` addresses, evenly spread over the functions' code.
fn addresses_in(path: &Path, count: usize) -> Vec<LinkAddress> {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let functions: Vec<_> = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).collect();
    let step = functions.iter().map(|symbol| symbol.size() as usize).sum::<usize>().div_ceil(count);
    let all = functions.iter().flat_map(|symbol| symbol.address()..symbol.address() + symbol.size());
    let mut addresses: Vec<LinkAddress> = all.step_by(step).map(LinkAddress).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// Of the first function whose symbol contains `name`.
fn addresses_of(path: &Path, name: &str) -> Vec<LinkAddress> {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let mut functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let symbol = functions
        .find(|symbol| symbol.name().is_ok_and(|it| it.contains(name) && !it.contains(".cold")))
        .unwrap();
    (symbol.address()..symbol.address() + symbol.size().max(1)).map(LinkAddress).collect()
}

#[track_caller]
fn frames_at(path: &Path, addresses: &[LinkAddress], max_bytes: Option<u64>) -> Vec<Arc<[Frame]>> {
    let budget = LookupBudget::new(max_bytes);
    let frames = resolve::resolve(&files_of(path), addresses, &budget, &mut StringPool::default()).unwrap();
    assert_eq!(budget.limit_hit(), None);
    frames
}

#[inline(never)]
fn landmark() -> u32 {
    line!()
}

fn profile_of_landmark() -> Profile {
    let mut profile = Profile::default();
    profile.add_location(Location {
        address: ProcessAddress(landmark as *const () as u64),
        ..Location::default()
    });
    profile.set_mappings(crate::format::maps::read(&std::fs::read_to_string("/proc/self/maps").unwrap()));
    profile
}

#[test]
fn after_much_reading_only_a_last_chance_gets_lines() {
    let mut symbolizer = Symbolizer::new(Box::new(ProcessFiles::new(Path::new("/proc/self"))));
    symbolizer.rate_limit.charge(1 << 40);
    for (urgency, has_line) in [(Urgency::CanWait, false), (Urgency::LastChance, true)] {
        let mut profile = profile_of_landmark();
        symbolizer.symbolize_until(&mut profile, None, urgency, || false);
        assert_eq!((profile.locations[0].frames[0].line > 0, profile.notes.is_empty()), (has_line, has_line));
    }
}

#[test]
fn lines_wait_for_memory_and_are_then_read_once() {
    let mut symbolizer = Symbolizer::new(Box::new(ProcessFiles::new(Path::new("/proc/self"))));
    let (mut small_budget, mut out_of_memory) = (profile_of_landmark(), profile_of_landmark());
    symbolizer.symbolize(&mut small_budget, Some(1 << 20));
    symbolizer.symbolize_until(&mut out_of_memory, Some(1 << 30), Urgency::LastChance, || true);
    for profile in [small_budget, out_of_memory] {
        assert_eq!(*profile.locations[0].frames, [Frame::named("heaplens::symbols::tests::landmark")]);
        assert!(profile.notes[0].contains("symbol table, without lines"));
    }

    for _ in 0..2 {
        let mut profile = profile_of_landmark();
        symbolizer.symbolize(&mut profile, Some(2 << 20));
        let frame = &profile.locations[0].frames[0];
        assert!(frame.file.ends_with(file!()) && frame.line.abs_diff(landmark()) <= 1, "{frame:?}");
        assert_eq!((symbolizer.dwarf_loads(), profile.notes.len()), (2, 0));
    }
}
