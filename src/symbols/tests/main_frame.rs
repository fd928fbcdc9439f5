//! The program's own entry function is told from its dependencies'.

use super::{BuildDir, SOURCES, files_of};

#[track_caller]
fn assert_main(build_dir: &BuildDir, build: &str, function: &str, file: &str) {
    build_dir.run(build);
    let frame = files_of(&build_dir.path("app")).main_frame().unwrap();
    let file = if file.is_empty() { file.into() } else { build_dir.path(file) };
    assert_eq!((&*frame.function, frame.file.as_ref().as_ref()), (function, file.as_path()), "{build}");
}

#[test]
fn a_c_program_has_main_and_a_library_has_none() {
    let build_dir = BuildDir::with(&SOURCES);
    assert_main(&build_dir, "cc -O2 -g *.c -o app", "main", "main.c");
    assert_main(&build_dir, "cc -O2 *.c -o app", "main", "");
    build_dir.run("cc -g -shared -fPIC store.c -o library");
    assert_eq!(files_of(&build_dir.path("library")).main_frame(), None);
}

#[test]
fn a_rust_program_has_its_own_crates_main() {
    let build_dir = BuildDir::with(&[
        ("tool/lib.rs", "#[inline(never)] pub fn main() { println!(\"tool\") }"),
        ("src/main.rs", "fn main() { tool::main(); println!(\"shop\") }"),
    ]);
    for (flags, file) in [
        ("-Cdebuginfo=line-tables-only -O", "src/main.rs"),
        ("-Cdebuginfo=line-tables-only -O -Clto=fat -Ccodegen-units=1", "src/main.rs"),
        ("-Cdebuginfo=2 -Csymbol-mangling-version=v0", "src/main.rs"),
        ("-Cstrip=debuginfo", ""),
    ] {
        let build = format!(
            "rustc {flags} --crate-type rlib --crate-name tool tool/lib.rs
             rustc {flags} --edition 2021 --crate-name shop --extern tool=libtool.rlib src/main.rs -o app"
        );
        assert_main(&build_dir, &build, "shop::main", file);
    }
}
