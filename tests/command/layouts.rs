//! Maps that do not simply show each file once: moved code, unloaded libraries, and very many mappings.

use std::fmt::Write;

use crate::desk::{Desk, site};
use crate::program::{CC, SHIFTED};

#[test]
fn code_on_anonymous_pages_is_named_however_it_was_linked() {
    for flags in ["-fPIE -pie", "-fno-pie -no-pie", "-fPIE -pie -Wl,-z,noseparate-code", SHIFTED] {
        let desk = Desk::with_shop(&format!("-DMOVED {flags}"));
        desk.output("grep -E 'r-xp 0+ 00:00 0 *$' dump");
        desk.assert_named("", "");
        desk.output("objcopy --only-keep-debug bin/shop shop.debug; mv bin/shop hidden");
        desk.assert_named("", "--binary shop.debug");
        desk.build_another_shop("other");
        let folded = desk.run("heaplens convert dump --to folded --binary other").warns("does not match");
        assert!(!folded.contains(";main;"), "{folded}");
        desk.output("heaplens convert dump --to pprof -o saved; mv saved dump");
        desk.assert_named("", "--binary hidden");
    }
}

#[test]
fn a_fixed_address_program_is_named_when_the_maps_do_not_show_it_at_all() {
    let desk = Desk::with_shop("-fno-pie -no-pie");
    desk.output("sed -i 's| /.*/shop$| /anon_hugepage (deleted)|' dump");
    desk.assert_named("", "--binary bin/shop");
}

/// Has `libcache.so`, and gives the offset of the return address in it.
fn with_library() -> (Desk, u64) {
    let desk = Desk::with_sources();
    desk.output(&format!(
        "{CC} -shared -fPIC cache.c -o libcache.so; {CC} shop.c -rdynamic -L. -lcache -o shop; LD_LIBRARY_PATH=. ./shop >dump"
    ));
    let dump = desk.read("dump");
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let base = dump.lines().find(|line| line.ends_with("/libcache.so")).unwrap().split('-').next().unwrap();
    let address = dump.lines().rfind(|line| line.starts_with('@')).unwrap().split(' ').nth(1).unwrap();
    let offset = hex(address) - hex(base);
    (desk, offset)
}

#[test]
fn an_address_that_follows_no_call_in_a_library_gets_no_name_from_it() {
    let (desk, _) = with_library();
    let dump = desk.read("dump");
    let address = dump.lines().rfind(|line| line.starts_with('@')).unwrap().split(' ').nth(1).unwrap();
    let stranger = u64::from_str_radix(&address[2..], 16).unwrap() + 1;
    desk.write("dump", dump.replace("\nMAPPED", &format!("@ {stranger:#x}\n  t*: 1: 7 [0: 0]\n\nMAPPED")));
    let folded = desk.run("heaplens convert dump --to folded").warns("unloaded");
    assert!(folded.contains(";fill_cache 50\n") && folded.contains("libcache.so+0x"), "{folded}");
}

/// One stack of one byte in each of `count` loads of a file.
fn many_loads(count: u64, offset: u64, path: impl Fn(u64) -> String) -> String {
    let (mut stacks, mut maps) = (String::new(), String::new());
    for nth in 1..=count {
        let (start, page) = (nth << 20, offset & !0xfff);
        writeln!(stacks, "@ {:#x}\n  t*: 1: 1 [0: 0]", start + offset - page).unwrap();
        writeln!(maps, "{start:x}-{:x} r-xp {page:08x} fe:00 0 {}", start + 0x1000, path(nth)).unwrap();
    }
    format!("heap_v2/1\n{stacks}\nMAPPED_LIBRARIES:\n{maps}")
}

#[test]
fn each_of_many_loads_of_one_file_is_named() {
    let (desk, offset) = with_library();
    desk.write("dump", many_loads(300, offset, |_| desk.path("libcache.so").display().to_string()));
    assert_eq!(site(&desk.json("heaplens top dump"), "fill_cache")["bytes"], 300);
}

#[test]
fn many_missing_files_take_a_few_warnings() {
    let desk = Desk::with(&[("dump", &many_loads(3_000, 0x1010, |nth| format!("/no/lib{nth}.so")))]);
    let outcome = desk.run("heaplens top dump");
    assert!(outcome.stderr.len() < 2_000, "{}", outcome.stderr);
    outcome.warns("2,995 more files give no names");
}
