//! A library with hundreds of megabytes of DWARF and a million symbols, and a heap that comes through it.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection};
use prost::Message;

use crate::common::output_of;

#[allow(dead_code)]
#[path = "../../src/format/pprof/proto.rs"]
mod proto;

const HOPS: &str = include_str!("hops.c");

pub fn build(dir: &Path, units: usize) -> PathBuf {
    std::fs::write(dir.join("hops.c"), HOPS).unwrap();
    std::fs::write(dir.join("registry.c"), include_str!("registry.c")).unwrap();
    let cc = || {
        let mut cc = Command::new("cc");
        cc.current_dir(dir).args(["-O1", "-gdwarf-5", "-fPIC"]);
        cc
    };
    output_of(cc().args(["-c", "hops.c", "registry.c"]));
    output_of(cc().args(["-shared", "-o", "liblarge.so", "registry.o"]).args(vec!["hops.o"; units]));
    dir.join("liblarge.so")
}

pub fn dwarf_bytes(library: &Path) -> u64 {
    let cache = object::ReadCache::new(std::fs::File::open(library).unwrap());
    let file = object::File::parse(&cache).unwrap();
    file.sections().filter(|it| it.name().unwrap().starts_with(".debug_")).map(|it| it.size()).sum()
}

/// How many of a gzipped pprof profile's locations are the inlined call that every stack passes, at its line.
pub fn located_calls(profile: &[u8]) -> usize {
    let line = HOPS.lines().position(|line| line.contains("the row's line")).unwrap() as i64 + 1;
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(profile).read_to_end(&mut plain).unwrap();
    let profile = proto::Profile::decode(&plain[..]).unwrap();
    let is_the_call = |location: &&proto::Location| {
        let [inlined, _] = &location.line[..] else { return false };
        let function = &profile.function[inlined.function_id as usize - 1];
        let [name, file] = [function.name, function.filename].map(|at| &profile.string_table[at as usize]);
        name[..] == *b"keep_row" && file.ends_with(b"/hops.c") && inlined.line == line
    };
    profile.location.iter().filter(is_the_call).count()
}

/// Leaks a block of `BYTES` through each of `count` functions.
pub fn leak_through<const BYTES: usize>(library: &Path, count: i64) {
    extern "C" fn allocate<const BYTES: usize>() {
        std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(BYTES)));
    }
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: the library's constructors only fill its own table, and `run_hops` has this type.
    let run = unsafe {
        let run = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"run_hops".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(i64, extern "C" fn())>>(run)
    };
    run.unwrap()(count, allocate::<BYTES>);
}

/// Joins the copies of `hops.c` into one unit with one line program, which a compiler would take an hour
/// to write. They share their layout, so only the headers between them have to become padding.
pub fn join_units(library: &Path) {
    const SET_BASIC_BLOCK: u8 = 7;
    let mut bytes = std::fs::read(library).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let [info, line, aranges] = [".debug_info", ".debug_line", ".debug_aranges"].map(|name| {
        let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + size) as usize
    });
    let word = |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    // Where each unit begins, after that of `registry.c`.
    let starts = |section: &[u8]| -> Vec<usize> {
        let next = |&at: &usize| Some(at + 4 + word(section, at)).filter(|&next| next < section.len());
        std::iter::successors(Some(0), next).skip(1).collect()
    };
    let join = |section: &mut [u8], padding: u8, has_tables: bool| {
        let starts = starts(section);
        for &at in &starts[1..] {
            let size = 12 + if has_tables { word(section, at + 8) } else { 0 };
            section[at..at + size].fill(padding);
        }
        let length = (section.len() - starts[0] - 4) as u32;
        section[starts[0]..][..4].copy_from_slice(&length.to_le_bytes());
        starts[0] as u32
    };
    let unit = join(&mut bytes[info], 0, false);
    join(&mut bytes[line], SET_BASIC_BLOCK, true);
    for at in starts(&bytes[aranges.clone()]) {
        bytes[aranges.start + at + 6..][..4].copy_from_slice(&unit.to_le_bytes());
    }
    std::fs::write(library, bytes).unwrap();
}
