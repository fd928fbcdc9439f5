//! The program's own entry function is told from its dependencies'.

use super::{SOURCES, Workshop, files_of};

#[track_caller]
fn assert_main(workshop: &Workshop, build: &str, function: &str, file: &str) {
    workshop.run(build);
    let frame = files_of(&workshop.path("app")).main_frame().unwrap();
    let file = if file.is_empty() { file.into() } else { workshop.path(file) };
    assert_eq!((&*frame.function, frame.file.as_ref().as_ref()), (function, file.as_path()), "{build}");
}

#[test]
fn a_c_program_has_main_and_a_library_has_none() {
    let workshop = Workshop::with(&SOURCES);
    assert_main(&workshop, "cc -O2 -g *.c -o app", "main", "main.c");
    assert_main(&workshop, "cc -O2 *.c -o app", "main", "");
    workshop.run("cc -g -shared -fPIC store.c -o library");
    assert_eq!(files_of(&workshop.path("library")).main_frame(), None);
}

#[test]
fn a_rust_program_has_its_own_crates_main() {
    let workshop = Workshop::with(&[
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
        assert_main(&workshop, &build, "shop::main", file);
    }
}
