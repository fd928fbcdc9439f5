//! Functions that have no linkage name, or no entry in a plain symbol table, still get their whole names.

use std::collections::{BTreeMap, BTreeSet};

use super::damage::damage_and_read;
use super::{BuildDir, SOURCES, addresses_in, frames_at};

const JOBS: &str = include_str!("programs/jobs.cc");

/// The names of the innermost functions at each line of `file`.
fn names_by_line(build_dir: &BuildDir, file: &str) -> BTreeMap<usize, BTreeSet<String>> {
    let (app, mut names) = (build_dir.path("app"), BTreeMap::<_, BTreeSet<_>>::new());
    for frames in frames_at(&app, &addresses_in(&app, 20_000), None) {
        if frames[0].file.ends_with(file) {
            names.entry(frames[0].line as usize).or_default().insert(frames[0].function.to_string());
        }
    }
    names
}

fn marked_lines() -> impl Iterator<Item = (usize, &'static str)> {
    JOBS.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once("  // ")?.1)))
}

#[test]
#[ignore = "needs g++ and dwz"]
fn cpp_functions_have_their_scopes_and_lambdas_their_numbers() {
    let build_dir = BuildDir::with(&[("jobs.cc", JOBS)]);
    for build in [
        "g++ -g -O2 jobs.cc -o app; cp app plain",
        "g++ -g -O0 jobs.cc -o app",
        "g++ -g -O2 -flto -rdynamic jobs.cc -o app",
        "g++ -gdwarf-4 -O2 -gsplit-dwarf jobs.cc -o app",
        "cp plain app; cp app twin; dwz -m common -M $PWD/common app twin",
    ] {
        build_dir.run(build);
        let names = names_by_line(&build_dir, "jobs.cc");
        for (line, name) in marked_lines() {
            assert!(names[&line].contains(name), "{build}: {name} is not in {:?}", names[&line]);
        }
    }
    assert!(damage_and_read(&build_dir, "plain", &addresses_in(&build_dir.path("plain"), 100)) > 30);
}

#[test]
#[ignore = "needs g++ and dwz"]
fn a_missing_part_of_the_dwarf_costs_detail_and_makes_nothing_up() {
    let build_dir = BuildDir::with(&[("jobs.cc", JOBS)]);
    build_dir.run("g++ -g -O2 -gsplit-dwarf jobs.cc -o app; rm *.dwo");
    assert_eq!(names_by_line(&build_dir, "jobs.cc"), BTreeMap::new());

    let source = "#include <cstdlib>\nvoid *volatile kept;\n\
                  namespace warehouse { namespace { inline void restock() { kept = malloc(8); } } }\n\
                  int main() { warehouse::restock(); }";
    let build_dir = BuildDir::with(&[("a.cc", source)]);
    build_dir.run("g++ -g -O2 a.cc -o app; cp app twin; dwz -m common -M $PWD/common app twin; rm common");
    let names = format!("{:?}", names_by_line(&build_dir, "a.cc"));
    assert!(names.contains("main") && !names.contains("namespace)::(anonymous"), "{names}");
}

#[test]
fn merged_rust_functions_have_the_name_that_goes_with_the_line() {
    // The alias is what merging leaves of `apple`: a symbol at the code that DWARF describes as `zebra`.
    // With line tables only, DWARF names just the functions that have an inlined call.
    let source = r#"#[inline(never)] fn zebra(n: usize) -> usize { n.wrapping_mul(n) }
        std::arch::global_asm!(
            ".globl _ZN4shop5appleE",
            ".type _ZN4shop5appleE, %function",
            ".set _ZN4shop5appleE, {}",
            sym zebra
        );
        fn main() { std::hint::black_box(zebra(std::process::id() as usize)); }"#;
    let build_dir = BuildDir::with(&[("src/main.rs", source)]);
    build_dir.run("rustc -O -Cdebuginfo=line-tables-only --crate-name shop src/main.rs -o app");
    let app = build_dir.path("app");
    let start = super::addresses_of(&app, "apple")[0];
    assert_eq!(start, super::addresses_of(&app, "zebra")[0]);
    let frames = frames_at(&app, &[start], None);
    let frame = frames[0].last().unwrap();
    assert!(frame.function.ends_with("zebra") && frame.line == 1, "{frame:?}");
}

#[test]
#[ignore = "needs clang"]
fn clangs_lambdas_are_told_apart_too() {
    let build_dir = BuildDir::with(&[("jobs.cc", JOBS)]);
    build_dir.run("clang++ -g -O2 jobs.cc -o app");
    let (names, mut lambdas) = (names_by_line(&build_dir, "jobs.cc"), BTreeSet::new());
    for (line, name) in marked_lines() {
        // clang numbers them in its own way.
        let Some((scope, _)) = name.split_once("::{lambda#") else {
            assert!(names[&line].contains(name), "{name} is not in {:?}", names[&line]);
            continue;
        };
        let lambda = names[&line].iter().rfind(|it| it.starts_with(scope) && it.ends_with('}'));
        assert!(lambda.is_some_and(|it| lambdas.insert(it)), "{name}: {:?}", names[&line]);
    }
}

#[test]
fn inlined_rust_functions_have_whole_names_with_more_than_line_tables() {
    let source = "mod cart { pub struct Cart; impl Cart { #[inline(always)] pub fn add(&self) {\n\
                  std::hint::black_box(std::process::id());\n\
                  } } } fn main() { cart::Cart.add() }";
    let build_dir = BuildDir::with(&[("src/main.rs", source)]);
    for (flags, name) in [
        ("-Cdebuginfo=line-tables-only", "add"),
        ("-Cdebuginfo=limited", "shop::cart::Cart::add"),
        ("-Cdebuginfo=full -Csymbol-mangling-version=v0", "<shop::cart::Cart>::add"),
    ] {
        build_dir.run(&format!("rustc -O {flags} --crate-name shop src/main.rs -o app"));
        let app = build_dir.path("app");
        let main = super::addresses_of(&app, "4shop4main");
        let frames = frames_at(&app, &main, None);
        assert!(frames.iter().any(|at| &*at[0].function == name && at[0].line == 2), "{flags}: {frames:?}");
    }
}

#[test]
#[ignore = "needs binutils and xz"]
fn packed_symbols_are_read_beside_the_exported_ones() {
    let build_dir = BuildDir::with(&SOURCES);
    // As Fedora does it: what is exported is left out of the packed table.
    build_dir.run(
        "cc -O2 -rdynamic *.c -o whole; strip whole -o app
         objcopy --only-keep-debug whole mini; objcopy -S --keep-symbol fill_one mini; xz mini
         objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    let addresses =
        ["fill_one", "fill_store"].map(|name| super::addresses_of(&build_dir.path("whole"), name)[0]);
    let frames = frames_at(&build_dir.path("app"), &addresses, Some(1 << 20));
    assert_eq!(frames.iter().map(|at| &*at[0].function).collect::<Vec<_>>(), ["fill_one", "fill_store"]);
    assert!(damage_and_read(&build_dir, "app", &addresses) > 30);

    // A few kilobytes that unpack to more than the budget cost only their own names.
    build_dir
        .run("head -c 20M /dev/zero | xz -1 >mini.xz; objcopy --update-section .gnu_debugdata=mini.xz app");
    let (files, budget) = (super::files_of(&build_dir.path("app")), super::LookupBudget::new(Some(4 << 20)));
    let frames = super::resolve::resolve(&files, &addresses, &budget, &mut Default::default()).unwrap();
    assert!(budget.limit_hit().is_some() && frames[0].is_empty() && &*frames[1][0].function == "fill_store");
}
