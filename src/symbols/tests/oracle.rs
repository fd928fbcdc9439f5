//! The same lines and inlined calls as addr2line's `Loader` and binutils find, however DWARF is stored.

use std::path::Path;

use super::{BuildDir, SOURCES, addresses_in, files_of, frames_at};
use crate::profile::{Frame, LinkAddress};
use crate::symbols::{names, paths};

/// Innermost first. The outermost function's name is left out: ours is the symbol table's.
fn expected(loader: &addr2line::Loader, address: u64) -> Vec<Frame> {
    let (mut found, mut frames) = (loader.find_frames(address).unwrap(), Vec::new());
    while let Some(frame) = found.next().unwrap() {
        let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        let file = paths::join(file);
        let name =
            frame.function.map(|function| function.raw_name().unwrap().into_owned()).unwrap_or_default();
        let name =
            if names::is_mangled(&name) { names::demangle(&name) } else { names::qualify(&name, &file) };
        frames.push(Frame { function: name.into(), file: file.into(), line: line.unwrap_or(0) });
    }
    frames
}

#[track_caller]
fn assert_agrees_with_loader(path: &Path, count: usize, max_bytes: Option<u64>) {
    let supplement = files_of(path).supplement.map(|file| file.path);
    let loader = addr2line::Loader::new_with_sup(path, supplement).unwrap();
    let (addresses, mut inlined) = (addresses_in(path, count), 0);
    for (&LinkAddress(address), frames) in addresses.iter().zip(frames_at(path, &addresses, max_bytes)) {
        let mut expected = expected(&loader, address);
        expected.resize(expected.len().max(1), Frame::default());
        expected.last_mut().unwrap().function = frames.last().unwrap().function.clone();
        assert_eq!(*frames, expected, "at {address:#x}");
        inlined += usize::from(frames.len() > 1);
    }
    assert!(inlined > 20, "only {inlined} addresses are in inlined calls");
}

#[track_caller]
fn assert_builds_agree(builds: &[&str]) {
    for build in builds {
        let build_dir = BuildDir::with(&SOURCES);
        build_dir.run(build);
        println!("{build}");
        assert_agrees_with_loader(&build_dir.path("app"), 2_000, Some(4 << 20));
    }
}

#[test]
fn this_program_reads_as_addr2line_reads_it() {
    assert_agrees_with_loader(&std::env::current_exe().unwrap(), 10_000, Some(16 << 20));
}

#[test]
#[ignore = "needs libc6-dbg"]
fn so_does_debians_debug_file_for_libc() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
    assert_agrees_with_loader(&files_of(Path::new(libc)).debug.unwrap().path, 2_000, Some(16 << 20));
}

/// Across crates, an inlined call refers to an entry in another unit.
#[test]
fn so_does_one_that_was_built_with_fat_lto() {
    let build_dir = BuildDir::with(&[("app.rs", "fn main() { println!(\"{:?}\", std::env::args()) }")]);
    build_dir.run("rustc -O -g -Cdwarf-version=5 -Clto=fat -Ccodegen-units=1 app.rs");
    assert_agrees_with_loader(&build_dir.path("app"), 3_000, Some(16 << 20));
}

#[test]
fn so_does_every_form_of_dwarf() {
    assert_builds_agree(&[
        "cc -O2 -gdwarf-5 *.c -o app",
        "cc -O2 -gdwarf-4 *.c -o app",
        "cc -O2 -gdwarf-2 *.c -o app",
        "cc -O2 -g -gz *.c -o app",
        "cc -O2 -g -gsplit-dwarf *.c -o app",
        "cc -O2 -gdwarf-4 -gsplit-dwarf *.c -o app",
    ]);
}

#[test]
#[ignore = "needs binutils, gcc, clang, llvm and dwz"]
fn so_does_what_other_tools_make_of_it() {
    assert_builds_agree(&[
        "gcc -O2 -g -flto *.c -o app",
        "gcc -O2 -g -gdwarf64 *.c -o app",
        "gcc -O2 -g *.c -o app; objcopy --remove-section .debug_aranges app",
        "gcc -O2 -g *.c -o app; objcopy --compress-debug-sections=zstd app",
        "gcc -O2 -g *.c -o app; objcopy --compress-debug-sections=zlib-gnu app",
        "gcc -O2 -g *.c -o app; cp app twin; dwz -m common -M $PWD/common app twin; test -s common",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf *.c -o app; dwp -e app; rm *.dwo",
        "clang -O2 -gdwarf-5 *.c -o app",
        "clang -O2 -gdwarf-5 -ffunction-sections -c main.c; gcc -O2 -g main.o store.c -o app",
        "clang -O2 -gdwarf-5 -gsplit-dwarf -c *.c; clang *.o -o app; llvm-dwp *.dwo -o app.dwp; rm *.dwo",
    ]);
}

#[test]
#[ignore = "needs binutils"]
fn binutils_finds_the_same_functions_and_lines() {
    let build_dir = BuildDir::with(&SOURCES);
    build_dir.run("cc -O2 -gdwarf-4 -ffunction-sections -fno-reorder-blocks-and-partition *.c -o app");
    let addresses = addresses_in(&build_dir.path("app"), 500);
    let (mut ours, mut asked) = (String::new(), String::new());
    for (LinkAddress(address), frames) in
        addresses.iter().zip(frames_at(&build_dir.path("app"), &addresses, None))
    {
        if &*frames[0].function != "_start" {
            asked += &format!(" {address:#x}");
            ours.extend(
                frames.iter().map(|frame| format!("{}\n{}:{}\n", frame.function, frame.file, frame.line)),
            );
        }
    }
    let theirs = build_dir.run(&format!("addr2line -fie app {asked} | sed 's/ (discriminator.*//'"));
    assert!(ours.contains("add_cell\n"));
    assert_eq!(ours, theirs);
}

#[test]
#[ignore = "needs binutils"]
fn compressed_sections_that_are_larger_than_the_budget_are_read_too() {
    let (build_dir, plain) = (BuildDir::with(&[]), std::env::current_exe().unwrap());
    let addresses = addresses_in(&plain, 300);
    let expected = frames_at(&plain, &addresses, None);
    for (compression, max_bytes) in [("zlib", 4 << 20), ("zstd", 12 << 20)] {
        build_dir.run(&format!("objcopy --compress-debug-sections={compression} {} app", plain.display()));
        assert!(frames_at(&build_dir.path("app"), &addresses, Some(max_bytes)) == expected, "{compression}");
    }
}

#[test]
fn a_function_that_the_linker_dropped_lends_nothing_to_others() {
    for version in [4, 5] {
        let build_dir = BuildDir::with(&SOURCES);
        build_dir.run(&format!(
            "cc -O2 -gdwarf-{version} -ffunction-sections -Wl,--gc-sections store.c main.c -o app"
        ));
        let (app, line) =
            (build_dir.path("app"), SOURCES[1].1.lines().position(|line| line.contains("never_called")));
        for frames in frames_at(&app, &addresses_in(&app, 2_000), None) {
            let outermost = frames.last().unwrap();
            let file = match &*outermost.function {
                "main" => "main.c",
                "fill_one" | "fill_store" => "store.c",
                _ => {
                    assert!(frames.len() == 1 && outermost.file.is_empty(), "{frames:?}");
                    continue;
                }
            };
            assert!(outermost.file.ends_with(file) || outermost.file.ends_with("table.h"), "{frames:?}");
            assert!(!outermost.file.ends_with("store.c") || outermost.line != line.unwrap() as u32 + 1);
        }
    }
}
